#include "runtime/execution_context.h"

#include "base/os.h"

namespace qops {
namespace {

constexpr int64_t kPollIntervalMilliseconds = 50;

int64_t read_coarse_clock_milliseconds() {
  return static_cast<int64_t>(1000 * os::get_coarse_monotonic_seconds());
}

}  // namespace

ExecutionContext::ExecutionContext(const RunOptions& options, Arena* arena)
    : options_(options),
      arena_(arena),
      last_poll_milliseconds_(read_coarse_clock_milliseconds()),
      start_seconds_(is_profiling() ? os::get_monotonic_seconds() : 0) {}

void ExecutionContext::poll() {
  if (options_.cancellation_flag && *options_.cancellation_flag) throw RunCanceled();
  if (options_.poll_callback &&
      read_coarse_clock_milliseconds() - last_poll_milliseconds_ >= kPollIntervalMilliseconds) {
    options_.poll_callback();
    last_poll_milliseconds_ = read_coarse_clock_milliseconds();
  }
}

void ExecutionContext::profile_step(int profile_index, FunctionRef<StepProfile()> run_step) {
  const double previous_profiled_seconds = profiled_seconds_, start = os::get_monotonic_seconds();
  StepProfile step_profile = run_step();
  const double duration =
      os::get_monotonic_seconds() - start - (profiled_seconds_ - previous_profiled_seconds);
  StepProfile& entry = (*options_.profile)[profile_index];
  if (entry.kernel.empty()) entry.start_seconds = start - start_seconds_;
  entry.kernel = std::move(step_profile.kernel);
  entry.duration_seconds += duration;
  entry.multiply_adds += step_profile.multiply_adds;
  profiled_seconds_ += duration;
}

}  // namespace qops
