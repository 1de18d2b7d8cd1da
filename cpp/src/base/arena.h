// Memory that is reused within and between a model's runs.
#pragma once

#include <mutex>
#include <vector>

#include "base/memory.h"

namespace qops {

// A first-fit allocator over chunks of huge pages, so that freed memory is reused while it is still
// in cache. Each block holds a reference to its arena.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  // Routes this thread's allocate() to `arena`, or to the heap if `arena` is null.
  class Scope {
   public:
    explicit Scope(Arena* arena);
    ~Scope();
    Scope(const Scope&) = delete;

   private:
    Arena* previous_arena_;
  };

  // The arena of this thread's innermost Scope, or null.
  static Arena* get_current();

  static std::shared_ptr<Arena> create() { return std::shared_ptr<Arena>(new Arena); }
  ~Arena();
  Arena(const Arena&) = delete;

  std::shared_ptr<void> allocate(int64_t bytes);
  bool contains(const void* address) const;

  // Call between runs. Releases the free pages if the run since the last call used only a small
  // fraction of the resident pages, or if can_retain_bytes() rejects the mapped ones.
  void trim();

  // Returns every free page to the operating system.
  void release_free_pages();

  // Calls release_free_pages() on every arena of the process that is not locked.
  static void release_all_free_pages();

 private:
  // Byte offsets in a chunk.
  struct Range {
    int64_t begin, end;
  };
  struct Chunk {
    std::byte* base;
    int64_t size;
    std::vector<Range> free_ranges;  // sorted, and never adjacent
    int64_t block_count = 0;
    int64_t high_water_mark = 0;      // the highest block end since pages were last released
    int64_t run_high_water_mark = 0;  // the highest block end since the last trim()

    bool contains(const void* address) const;
  };

  Arena();
  std::byte* allocate_block(int64_t bytes);
  static std::byte* allocate_in_chunk(Chunk& chunk, int64_t bytes);
  void free_block(std::byte* block, int64_t bytes) noexcept;
  void release_free_pages_locked();

  // Contended only by release_all_free_pages().
  mutable std::mutex mutex_;
  // Sorted by size, so that small blocks do not keep large chunks mapped.
  std::vector<Chunk> chunks_;
};

}  // namespace qops
