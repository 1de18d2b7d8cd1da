// The arenas that concurrent runs of one Executable lease.
#pragma once

#include <atomic>
#include <memory>

#include "base/arena.h"

namespace qops {

// Lock-free, so after a fork during another thread's run, the child loses only that run's arena.
class ArenaPool {
  struct Entry {
    std::atomic<bool> is_leased = false;
    // The number of the last run that used the arena, from 1, or 0 once it was trimmed as idle.
    std::atomic<int64_t> last_run_number = 0;
    std::shared_ptr<Arena> arena;
  };

 public:
  // Exclusive use of one arena, which is trimmed when the lease ends.
  class Lease {
   public:
    // The lease has no arena if `pool` is null or exhausted.
    explicit Lease(ArenaPool* pool) : pool_(pool) {
      for (int i = 0; pool && !entry_ && i < kMaxArenaCount; ++i) {
        Entry& entry = pool->entries_[i];
        if (!entry.is_leased.exchange(true, std::memory_order_acquire)) entry_ = &entry;
      }
    }
    ~Lease() {
      if (!entry_) return;
      if (entry_->arena) entry_->arena->trim();
      const int64_t run_number = entry_->last_run_number = ++pool_->run_count_;
      entry_->is_leased.store(false, std::memory_order_release);
      if (run_number % kIdleRunCount == 0) pool_->trim_idle_arenas(run_number - kIdleRunCount);
    }
    Lease(const Lease&) = delete;

    Arena* get_arena() const {
      if (entry_ && !entry_->arena) entry_->arena = Arena::create();
      return entry_ ? entry_->arena.get() : nullptr;
    }

   private:
    ArenaPool* pool_;
    Entry* entry_ = nullptr;
  };

 private:
  static constexpr int kMaxArenaCount = 128, kIdleRunCount = 32;

  // Only overlapping runs lease the later entries, so without this one of them could retain a large
  // run's pages indefinitely.
  void trim_idle_arenas(int64_t max_run_number) {
    for (Entry& entry : entries_) {
      const int64_t run_number = entry.last_run_number;
      if (run_number == 0 || run_number > max_run_number) continue;
      if (entry.is_leased.exchange(true, std::memory_order_acquire)) continue;
      if (entry.arena) entry.arena->trim();
      entry.last_run_number = 0;
      entry.is_leased.store(false, std::memory_order_release);
    }
  }

  Entry entries_[kMaxArenaCount];
  std::atomic<int64_t> run_count_ = 0;
};

}  // namespace qops
