// Clocks, threads, fork and affinity.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include <bit>
#include <thread>

#include "base/os.h"

namespace qops::os {
namespace {

// Capacity for 8,192 CPUs, Linux's maximum. The kernel rejects a mask smaller than its own.
struct AffinityMask {
  cpu_set_t sets[8] = {};
};

// Empty if both system calls fail.
AffinityMask get_process_affinity() {
  AffinityMask mask, caller_mask;
  sched_getaffinity(getpid(), sizeof mask, mask.sets);
  sched_getaffinity(0, sizeof mask, caller_mask.sets);
  CPU_OR_S(sizeof mask, mask.sets, mask.sets, caller_mask.sets);
  return mask;
}

}  // namespace

double get_coarse_monotonic_seconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

std::optional<ThreadHandle> start_background_thread(const char* name,
                                                    std::function<void()> body) noexcept {
  // The new thread inherits this thread's signal mask.
  sigset_t all_signals, previous_signals;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_SETMASK, &all_signals, &previous_signals);
  std::optional<ThreadHandle> handle;
  try {
    std::thread thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name);
    handle = std::bit_cast<ThreadHandle>(thread.native_handle());
    thread.detach();
  } catch (const std::exception&) {
    // The empty handle reports the failure.
  }
  pthread_sigmask(SIG_SETMASK, &previous_signals, nullptr);
  return handle;
}

void yield_thread() { std::this_thread::yield(); }

void sleep_for_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

void sleep_forever() {
  while (true) pause();
}

void register_fork_handlers(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

int count_process_cpus() {
  const AffinityMask mask = get_process_affinity();
  const int cpu_count = CPU_COUNT_S(sizeof mask, mask.sets);
  return cpu_count ? cpu_count : static_cast<int>(std::thread::hardware_concurrency());
}

void apply_process_affinity(ThreadHandle thread) {
  const AffinityMask mask = get_process_affinity();
  pthread_setaffinity_np(std::bit_cast<pthread_t>(thread), sizeof mask, mask.sets);
}

}  // namespace qops::os
