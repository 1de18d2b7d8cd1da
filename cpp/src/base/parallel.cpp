// The thread pool.
//
//   Job           one parallel call; its tasks are claimed in batches of grain_size
//   WorkQueue     one thread's unclaimed batches
//   WorkerEvent   the condition variable that an idle worker waits on
//   Pool          the threads, which run one job at a time
//   SerialWorker  the Worker of a call that does not use the pool
#include "base/parallel.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "base/arena.h"
#include "base/assert.h"
#include "base/float_mode.h"
#include "base/os.h"
#include "base/thread_count.h"

namespace qops {
namespace {

using Body = FunctionRef<void(Worker&)>;

constexpr double kNanosecondsPerThread = 2500;
constexpr double kSpinSeconds = 300e-6;
// The wait before stealing from a started worker: a stolen task's inputs are in that worker's
// cache.
constexpr double kStealTimeoutSeconds = 4e-6;
constexpr int64_t kMaxBatches = (1 << 24) - 1;

// Spins until is_done(), yielding periodically. Returns false after `timeout_seconds`.
template <class Predicate>
bool spin_until(const Predicate& is_done, double timeout_seconds) {
  if (is_done()) return true;
  const double deadline_seconds = os::get_monotonic_seconds() + timeout_seconds;
  do {
    for (int i = 0; i < 64; ++i) {
      if (is_done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    os::yield_thread();
  } while (os::get_monotonic_seconds() < deadline_seconds);
  return false;
}

// Returns thread-local scratch memory, which stays in its core's cache between calls.
std::shared_ptr<void> get_thread_scratch(int64_t bytes) {
  constexpr int64_t kMaxRetainedBytes = 4 << 20;
  thread_local std::shared_ptr<void> retained_block;
  thread_local int64_t retained_bytes = 0;
  if (bytes > kMaxRetainedBytes || retained_block.use_count() > 1) return allocate(bytes);
  if (bytes > retained_bytes) {
    const Arena::Scope heap_scope(nullptr);
    retained_block = allocate(bytes);
    retained_bytes = bytes;
  }
  return retained_block;
}

struct Job {
  Body body;
  int64_t count, scratch_bytes;
  // Tasks per batch, chosen so that there are at most kMaxBatches.
  int64_t grain_size;
  int thread_count;
};

// One thread's unclaimed batches and its job pointer, on one cache line because a transfer between
// cores can take hundreds of nanoseconds. state_ packs the job's thread count (bits 48 and up) with
// the range's begin (24 to 47) and end (0 to 23), so a delayed worker can claim only from
// a job that is still running and whose thread count exceeds that worker's index.
class alignas(2 * kCacheLineBytes) WorkQueue {
 public:
  void assign(const Job* job, uint64_t begin, uint64_t end) {
    job_ = job;
    state_ = uint64_t(job->thread_count) << 48 | begin << 24 | end;
  }

  bool is_empty() const { return is_empty(state_); }
  // Valid once a batch is claimed.
  const Job* job() const { return job_; }

  // The owner claims from the front and other threads from the back. Returns the batch, or -1.
  int64_t claim_batch(int thread_index, bool is_owner) {
    for (uint64_t state = state_.load(std::memory_order_relaxed);;) {
      if (is_empty(state) || thread_index >= static_cast<int>(state >> 48 & ~kStarted)) return -1;
      if (state_.compare_exchange_weak(state,
                                       is_owner ? (state + (1 << 24)) | kStarted << 48 : state - 1,
                                       std::memory_order_acquire, std::memory_order_relaxed)) {
        return is_owner ? state >> 24 & kMaxBatches : (state & kMaxBatches) - 1;
      }
    }
  }

  bool has_started() const { return state_.load(std::memory_order_relaxed) >> 48 & kStarted; }

 private:
  static constexpr uint64_t kStarted = 1 << 15;
  static bool is_empty(uint64_t state) {
    return (state >> 24 & kMaxBatches) == (state & kMaxBatches);
  }

  std::atomic<uint64_t> state_ = 0;
  const Job* job_ = nullptr;
};

// A job wakes its workers even if it may end before they start, since more jobs usually follow.
class alignas(2 * kCacheLineBytes) WorkerEvent {
 public:
  template <class Predicate>
  void wait_unless(const Predicate& has_work) {
    std::unique_lock lock(mutex_);
    is_waiting_ = true;
    if (!has_work()) condition_.wait(lock, [&] { return !is_waiting_; });
    is_waiting_ = false;
  }

  void notify() {
    if (!is_waiting_) return;
    std::lock_guard lock(mutex_);
    is_waiting_ = false;
    condition_.notify_one();
  }

 private:
  std::atomic<bool> is_waiting_ = false;
  std::mutex mutex_;
  std::condition_variable condition_;
};

class SerialWorker final : public Worker {
 public:
  explicit SerialWorker(int64_t count) : count_(count) {}
  bool claim_task(int64_t& task) override { return (task = next_task_++) < count_; }

 private:
  int64_t count_, next_task_ = 0;
};

class Pool {
 public:
  // Returns false if another job is running.
  bool try_run(Job job) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) return false;
    job.thread_count = std::min(job.thread_count, spawn_workers(job.thread_count - 1) + 1);
    const int64_t batch_count = ceil_div(job.count, job.grain_size);
    for (int t = job.thread_count - 1; t >= 0; --t) {
      queues_[t].assign(&job, batch_count * t / job.thread_count,
                        batch_count * (t + 1) / job.thread_count);
    }
    for (int t = 1; t < job.thread_count; ++t) events_[t].notify();
    expected_batch_count_ += batch_count - run_tasks(0);
    const auto is_finished = [&] {
      return completed_batch_count_.load(std::memory_order_acquire) == expected_batch_count_;
    };
    while (!spin_until(is_finished, kSpinSeconds)) os::sleep_for_seconds(kSpinSeconds / 8);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    is_busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  class PoolWorker final : public Worker {
   public:
    PoolWorker(WorkQueue* queues, int thread_index) : queues_(queues) { index = thread_index; }

    // Claims the first batch, which keeps the job alive. Returns null if there is none.
    const Job* join_job() {
      int64_t batch = queues_[index].claim_batch(index, true);
      // Worker 0 must finish the job even if all its batches were stolen.
      if (batch < 0 && index != 0) return nullptr;
      job_ = queues_[index].job();
      // The body's captures are next to the job on the caller's stack, so prefetch them together.
      for (int line = 0; line < 24 && index != 0; ++line) {
        __builtin_prefetch(reinterpret_cast<const char*>(job_) + line * kCacheLineBytes);
      }
      if (batch >= 0) start_batch(batch);
      return job_;
    }

    bool claim_task(int64_t& task) override {
      for (; next_task_ == end_task_; ++queue_offset_) {
        if (queue_offset_ == job_->thread_count) return false;
        WorkQueue& queue = queues_[(index + queue_offset_) % job_->thread_count];
        if (queue_offset_ > 0 && !has_timed_out_ && !queue.is_empty() && queue.has_started()) {
          has_timed_out_ = !spin_until([&] { return queue.is_empty(); }, kStealTimeoutSeconds);
        }
        if (const int64_t batch = queue.claim_batch(index, queue_offset_ == 0); batch >= 0) {
          start_batch(batch);
          break;
        }
      }
      task = next_task_++;
      return true;
    }

    int64_t claimed_batch_count() const { return claimed_batch_count_; }

   private:
    void start_batch(int64_t batch) {
      ++claimed_batch_count_;
      next_task_ = batch * job_->grain_size;
      end_task_ = std::min(job_->count, next_task_ + job_->grain_size);
    }

    WorkQueue* queues_;
    const Job* job_ = nullptr;
    int64_t next_task_ = 0, end_task_ = 0, claimed_batch_count_ = 0;
    int queue_offset_ = 0;
    bool has_timed_out_ = false;
  };

  // Returns the worker count, which is below `requested_count` if thread creation fails.
  int spawn_workers(int requested_count) noexcept {
    const int previous_count = worker_count_;
    while (worker_count_ < requested_count) {
      const auto handle = os::start_background_thread(
          "qops", [this, thread_index = worker_count_ + 1] { run_worker_loop(thread_index); });
      if (!handle) break;
      handles_[worker_count_++] = *handle;
    }
    // Earlier workers are included because the pool also grows when the affinity mask widens.
    if (worker_count_ > previous_count) {
      for (int i = 0; i < worker_count_; ++i) os::apply_process_affinity(handles_[i]);
    }
    return worker_count_;
  }

  void run_worker_loop(int thread_index) {
    const StandardFloatMode float_mode;
    const auto has_work = [&] { return !queues_[thread_index].is_empty(); };
    while (true) {
      if (!spin_until(has_work, kSpinSeconds)) events_[thread_index].wait_unless(has_work);
      if (const int64_t batch_count = run_tasks(thread_index))
        completed_batch_count_.fetch_add(batch_count, std::memory_order_release);
    }
  }

  // Returns the number of batches that this thread claimed.
  int64_t run_tasks(int thread_index) {
    PoolWorker worker(queues_, thread_index);
    const Job* job = worker.join_job();
    if (!job) return 0;
    try {
      const std::shared_ptr<void> scratch =
          job->scratch_bytes ? get_thread_scratch(job->scratch_bytes) : nullptr;
      worker.scratch = static_cast<std::byte*>(scratch.get());
      job->body(worker);
    } catch (...) {
      std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
    // After an error the remaining tasks are dropped.
    for (int64_t task; worker.claim_task(task);) continue;
    return worker.claimed_batch_count();
  }

  WorkQueue queues_[kMaxThreads];
  WorkerEvent events_[kMaxThreads];
  alignas(2 * kCacheLineBytes) std::atomic<int64_t> completed_batch_count_ = 0;
  alignas(2 * kCacheLineBytes) std::atomic<bool> is_busy_ = false;
  int64_t expected_batch_count_ = 0;

  int worker_count_ = 0;
  os::ThreadHandle handles_[kMaxThreads];

  std::mutex mutex_;  // guards error_
  std::exception_ptr error_;
};

// Never destroyed: its workers outlive static destructors. A forked child has none of those
// workers and may hold their locks, so it starts a pool of its own.
std::atomic<Pool*> current_pool = nullptr;
[[maybe_unused]] const bool has_fork_handler =
    (os::register_fork_handlers(nullptr, nullptr, [] { current_pool = nullptr; }), true);

Pool& get_pool() {
  Pool* existing_pool = current_pool.load(std::memory_order_acquire);
  if (existing_pool) return *existing_pool;
  auto new_pool = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing_pool, new_pool.get()) ? *new_pool.release()
                                                                             : *existing_pool;
}

}  // namespace

int choose_thread_count(double nanoseconds) {
  if (nanoseconds < 2 * kNanosecondsPerThread) return 1;
  return static_cast<int>(
      std::min<double>(get_thread_limit(), nanoseconds / kNanosecondsPerThread));
}

void run_parallel_workers(int64_t count, int thread_count, int64_t scratch_bytes, Body body) {
  QOPS_ASSERT(thread_count <= kMaxThreads && scratch_bytes >= 0);
  if (count <= 0) return;
  thread_count = static_cast<int>(std::min<int64_t>(thread_count, count));
  if (thread_count > 1 &&
      get_pool().try_run({body, count, scratch_bytes, ceil_div(count, kMaxBatches), thread_count}))
    return;
  const std::shared_ptr<void> scratch = scratch_bytes ? allocate(scratch_bytes) : nullptr;
  SerialWorker worker(count);
  worker.scratch = static_cast<std::byte*>(scratch.get());
  body(worker);
}

}  // namespace qops
