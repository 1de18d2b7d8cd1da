// The options, state and profile of one run of an Executable.
#pragma once

#include <atomic>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/arena.h"
#include "base/parallel.h"
#include "qops/tensor.h"

namespace qops {

// Thrown by a run whose RunOptions::cancellation_flag is set.
struct RunCanceled : std::runtime_error {
  RunCanceled() : std::runtime_error("the run was canceled") {}
};

// The state that stateful nodes retain between executions. One run at a time may use it.
class ExecutionState {
 public:
  // The node's value-initialized `State`. A node must always request the same type.
  template <class State>
  State& get_or_create(uint64_t node_id) {
    std::shared_ptr<void>& entry = entries_[node_id];
    if (!entry) entry = std::make_shared<State>();
    return *static_cast<State*>(entry.get());
  }

 private:
  std::map<uint64_t, std::shared_ptr<void>> entries_;
};

// Totals over all executions of one step, without the time of its subprograms' steps.
struct StepProfile {
  // Empty if the step did not run.
  std::string kernel;
  double start_seconds = 0, duration_seconds = 0;
  int64_t multiply_adds = 0;
};

struct RunOptions {
  // 0 means get_num_threads().
  int thread_count = 0;
  // A larger allocation throws std::bad_alloc.
  int64_t max_allocation_bytes = std::numeric_limits<int64_t>::max();
  // Called between steps, about every 50 ms. An exception from it ends the run.
  std::function<void()> poll_callback;
  // Read between steps.
  const std::atomic<bool>* cancellation_flag = nullptr;
  // Receives one entry for each step. A step is followed by the steps of its subprograms, which are
  // in the order of their attribute names.
  std::vector<StepProfile>* profile = nullptr;
  // If null, stateful nodes start from their initial state in every run.
  ExecutionState* state = nullptr;
  // Destinations, by position among the requested outputs. An undefined entry is not bound.
  std::vector<Tensor> bound_outputs;
  // Whether results may have any strides, and may share memory with inputs and constants.
  bool allows_views = false;
};

// Shared by a run's nested programs.
class ExecutionContext {
 public:
  // Intermediate values come from `arena`, or from the heap if that is null.
  ExecutionContext(const RunOptions& options, Arena* arena);
  ExecutionContext(const ExecutionContext&) = delete;

  Arena* arena() const { return arena_; }
  ExecutionState& state() { return options_.state ? *options_.state : default_state_; }

  // Throws if the run is canceled or interrupted. The interpreter calls it after every step, and a
  // node with an unbounded loop of its own calls it on every iteration.
  void poll();

  bool is_profiling() const { return options_.profile != nullptr; }
  // Calls run_step(), which returns its kernel and multiply-adds, and adds to the profile's entry.
  void profile_step(int profile_index, FunctionRef<StepProfile()> run_step);

 private:
  const RunOptions& options_;
  Arena* arena_;
  ExecutionState default_state_;
  int64_t last_poll_milliseconds_;
  // The clock at the start of the run, and the sum of the profile's durations.
  double start_seconds_, profiled_seconds_ = 0;
};

}  // namespace qops
