#include "base/thread_count.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/check.h"
#include "base/os.h"
#include "qops/cpu.h"

namespace qops {
namespace {

// The count from set_num_threads() or QOPS_NUM_THREADS, or 0.
std::atomic<int> configured_thread_count = 0;
thread_local int thread_count_override = 0;

// The maximum CPU count that the affinity mask has allowed, within the cgroup quota. It is a
// maximum over time because the main thread may be pinned temporarily, or later by an OpenMP
// runtime.
class DefaultThreadCount {
 public:
  bool is_initialized() const { return thread_count_ != 0; }

  // Reads the affinity mask again if the last reading is at least `max_age_seconds` old.
  int get(double max_age_seconds) {
    const double now_seconds = os::get_coarse_monotonic_seconds();
    int thread_count = thread_count_;
    if (thread_count != 0 && now_seconds - read_seconds_ < max_age_seconds) return thread_count;
    if (thread_count == 0) max_thread_count_ = std::min(os::read_cpu_quota(), kMaxThreads);
    read_seconds_ = now_seconds;
    const int cpu_count = std::clamp<int>(os::count_process_cpus(), 1, max_thread_count_);
    while (thread_count < cpu_count) thread_count_.compare_exchange_weak(thread_count, cpu_count);
    return thread_count;
  }

  // A forked child may pin itself before its first call.
  void reset() { thread_count_ = 0; }

 private:
  std::atomic<int> thread_count_ = 0, max_thread_count_ = kMaxThreads;
  std::atomic<double> read_seconds_ = 0;
} default_thread_count;

[[maybe_unused]] const bool has_fork_handler =
    (os::register_fork_handlers(nullptr, nullptr, [] { default_thread_count.reset(); }), true);

// QOPS_NUM_THREADS, or 0 if it is unset or empty.
int read_environment_thread_count() {
  const char* text = std::getenv("QOPS_NUM_THREADS");
  if (!text || !*text) return 0;
  int count = 0;
  const char* end = text + std::strlen(text);
  require(std::from_chars(text, end, count).ptr == end && count >= 1 && count <= kMaxThreads,
          "QOPS_NUM_THREADS must be from 1 to ", kMaxThreads, ", not '", text, "'");
  return count;
}

int get_process_thread_count(double max_age_seconds) {
  if (int expected = 0; configured_thread_count == 0 && !default_thread_count.is_initialized()) {
    configured_thread_count.compare_exchange_strong(expected, read_environment_thread_count());
  }
  const int thread_count = configured_thread_count;
  return thread_count ? thread_count : default_thread_count.get(max_age_seconds);
}

void validate_thread_count(int thread_count) {
  require(thread_count >= 1 && thread_count <= kMaxThreads,
          "the number of threads must be from 1 to ", kMaxThreads, ", not ", thread_count);
}

}  // namespace

int get_num_threads() { return get_process_thread_count(0); }

void set_num_threads(int count) {
  validate_thread_count(count);
  configured_thread_count = count;
}

int get_thread_limit() {
  // Every parallel loop calls this, and reading the affinity mask takes three system calls.
  constexpr double kAffinityMaxAgeSeconds = 0.1;
  if (thread_count_override) return thread_count_override;
  return get_process_thread_count(kAffinityMaxAgeSeconds);
}

ThreadLimit::ThreadLimit(int thread_count) {
  if (thread_count != 0) validate_thread_count(thread_count);
  previous_thread_count_ = std::exchange(thread_count_override, thread_count);
}

ThreadLimit::~ThreadLimit() { thread_count_override = previous_thread_count_; }

}  // namespace qops
