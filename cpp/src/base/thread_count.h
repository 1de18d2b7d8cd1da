// The number of threads that a call may use.
#pragma once

namespace qops {

constexpr int kMaxThreads = 256;

// The count of this thread's innermost ThreadLimit, or else get_num_threads().
int get_thread_limit();

// In its scope, overrides get_num_threads() for this thread's calls. A `thread_count` of 0 removes
// the override.
class ThreadLimit {
 public:
  explicit ThreadLimit(int thread_count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;

 private:
  int previous_thread_count_;
};

}  // namespace qops
