// Parallel loops on the process-wide thread pool.
//
//   Worker       one thread's handle in a parallel call: it claims tasks and has scratch memory
//   Scratch      per-thread scratch memory that the caller allocates
//   FunctionRef  a non-owning reference to a loop body
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/check.h"
#include "base/memory.h"

namespace qops {

// A non-owning reference to a callable.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
  FunctionRef(const F& f)
      : object_(&f), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(args)...);
        }) {}
  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

// The thread count for work that takes about `nanoseconds` on one thread.
int choose_thread_count(double nanoseconds);

class Worker {
 public:
  // Claims a task and stores its index in `task`. Returns false if none remains.
  virtual bool claim_task(int64_t& task) = 0;

  // In [0, thread_count).
  int index = 0;
  // `scratch_bytes` of thread-private memory, aligned to a cache line.
  std::byte* scratch = nullptr;

 protected:
  ~Worker() = default;
};

// Calls body(worker) on up to `thread_count` threads, which together claim each task in [0, count)
// once. Each starts on its own contiguous range, which keeps its data in its cache across calls,
// and then steals from the others. The calling thread is worker 0, and runs every task if the pool
// is busy. Rethrows the first exception.
void run_parallel_workers(int64_t count, int thread_count, int64_t scratch_bytes,
                          FunctionRef<void(Worker&)> body);

// Calls task(index, thread_index) for each index in [0, count), on up to `thread_count` threads.
template <class Task>
void parallel_for(int64_t count, int thread_count, const Task& task) {
  run_parallel_workers(count, thread_count, 0, [&](Worker& worker) {
    for (int64_t index; worker.claim_task(index);) task(index, worker.index);
  });
}

// Calls body(begin, end) on ranges that cover [0, count), split at multiples of `multiple`.
template <class Body>
void parallel_for_ranges(int64_t count, double nanoseconds_per_item, const Body& body,
                         int64_t multiple = 1) {
  if (count <= 0) return;
  const int thread_count = choose_thread_count(static_cast<double>(count) * nanoseconds_per_item);
  if (thread_count == 1) return static_cast<void>(body(int64_t{0}, count));
  const int64_t range_size = round_up(ceil_div(count, thread_count * 4), multiple);
  parallel_for(ceil_div(count, range_size), thread_count, [&](int64_t i, int) {
    body(i * range_size, std::min(count, (i + 1) * range_size));
  });
}

// Scratch memory for one call: a separate, aligned block for each thread.
class Scratch {
 public:
  Scratch(int thread_count, int64_t bytes_per_thread)
      : stride_bytes_(round_up(bytes_per_thread, 2 * kCacheLineBytes)),
        memory_(stride_bytes_ ? allocate(multiply_sizes(stride_bytes_, thread_count)) : nullptr) {}

  template <class T = std::byte>
  T* get(int thread_index) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(memory_.get()) +
                                thread_index * stride_bytes_);
  }

 private:
  int64_t stride_bytes_;
  std::shared_ptr<void> memory_;
};

}  // namespace qops
