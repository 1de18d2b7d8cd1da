#include "base/arena.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/os.h"

namespace qops {
namespace {

// A new chunk has this much free capacity after its first block. Pages use no physical memory until
// they are written.
constexpr int64_t kChunkHeadroomBytes = 30 << 20;
// trim() keeps up to this many bytes resident, or four times the last run's high-water mark.
constexpr int64_t kRetainedBytes = 64 << 20;

thread_local Arena* current_arena = nullptr;

// Every live arena. The list is never destroyed, because an arena may outlive static destructors.
std::mutex registry_mutex;
std::vector<Arena*>* registry = nullptr;

void lock_registry() { registry_mutex.lock(); }
void unlock_registry() { registry_mutex.unlock(); }
[[maybe_unused]] const bool has_fork_handlers =
    (os::register_fork_handlers(lock_registry, unlock_registry, unlock_registry), true);

}  // namespace

Arena* Arena::get_current() { return current_arena; }

Arena::Scope::Scope(Arena* arena) : previous_arena_(std::exchange(current_arena, arena)) {}

Arena::Scope::~Scope() { current_arena = previous_arena_; }

Arena::Arena() {
  const std::lock_guard lock(registry_mutex);
  if (!registry) registry = new std::vector<Arena*>;
  registry->push_back(this);
}

Arena::~Arena() {
  {
    const std::lock_guard lock(registry_mutex);
    std::erase(*registry, this);
  }
  for (const Chunk& chunk : chunks_) os::unmap_pages(chunk.base, chunk.size);
}

std::shared_ptr<void> Arena::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kCacheLineBytes);
  return {allocate_block(bytes), [arena = shared_from_this(), bytes](std::byte* block) {
            arena->free_block(block, bytes);
          }};
}

std::byte* Arena::allocate_block(int64_t bytes) {
  std::unique_lock lock(mutex_);
  for (Chunk& chunk : chunks_) {
    if (std::byte* block = allocate_in_chunk(chunk, bytes)) return block;
  }
  // Every free range is too small. Keeping them would make a run whose blocks grow use the sum of
  // their sizes. Once the chunks fit a model's run, this point is no longer reached.
  release_free_pages_locked();
  const int64_t size = round_up(bytes + kChunkHeadroomBytes, os::kHugePageBytes);
  Chunk chunk = {nullptr, size, {{0, size}}};
  chunks_.reserve(chunks_.size() + 1);
  // On failure, allocate_pages() locks every arena.
  lock.unlock();
  chunk.base = allocate_pages(size);
  lock.lock();
  const auto position = std::ranges::upper_bound(chunks_, size, {}, &Chunk::size);
  return allocate_in_chunk(*chunks_.insert(position, std::move(chunk)), bytes);
}

std::byte* Arena::allocate_in_chunk(Chunk& chunk, int64_t bytes) {
  std::vector<Range>& ranges = chunk.free_ranges;
  // With capacity for a free range beside every block, free_block() never allocates.
  if (ranges.capacity() < size_t(chunk.block_count + 2)) ranges.reserve(2 * chunk.block_count + 16);
  const auto range =
      std::ranges::find_if(ranges, [&](Range r) { return r.end - r.begin >= bytes; });
  if (range == ranges.end()) return nullptr;
  const int64_t begin = range->begin, end = begin + bytes;
  range->begin = end;
  if (range->begin == range->end) ranges.erase(range);
  ++chunk.block_count;
  chunk.run_high_water_mark = std::max(chunk.run_high_water_mark, end);
  chunk.high_water_mark = std::max(chunk.high_water_mark, end);
  return chunk.base + begin;
}

bool Arena::Chunk::contains(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base) <
         static_cast<uintptr_t>(size);
}

bool Arena::contains(const void* address) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(chunks_, [&](const Chunk& chunk) { return chunk.contains(address); });
}

void Arena::free_block(std::byte* block, int64_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  Chunk& chunk = *std::ranges::find_if(chunks_, [&](const Chunk& c) { return c.contains(block); });
  --chunk.block_count;
  Range range = {block - chunk.base, block - chunk.base + bytes};
  std::vector<Range>& ranges = chunk.free_ranges;
  auto next = std::ranges::find_if(ranges, [&](Range r) { return r.begin >= range.end; });
  if (next != ranges.end() && next->begin == range.end) {
    range.end = next->end;
    next = ranges.erase(next);
  }
  if (next != ranges.begin() && next[-1].end == range.begin) {
    next[-1].end = range.end;
  } else {
    ranges.insert(next, range);
  }
}

void Arena::trim() {
  const std::lock_guard lock(mutex_);
  int64_t mapped_bytes = 0, resident_bytes = 0, run_bytes = 0;
  for (Chunk& chunk : chunks_) {
    mapped_bytes += chunk.size;
    resident_bytes += chunk.high_water_mark;
    run_bytes += std::exchange(chunk.run_high_water_mark, 0);
  }
  if (resident_bytes > std::max(kRetainedBytes, 4 * run_bytes) || !can_retain_bytes(mapped_bytes)) {
    release_free_pages_locked();
  }
}

void Arena::release_free_pages() {
  const std::lock_guard lock(mutex_);
  release_free_pages_locked();
}

void Arena::release_all_free_pages() {
  const std::lock_guard registry_lock(registry_mutex);
  if (!registry) return;
  for (Arena* arena : *registry) {
    // In a forked child, a thread that no longer exists may hold an arena's mutex.
    if (const std::unique_lock lock(arena->mutex_, std::try_to_lock); lock) {
      arena->release_free_pages_locked();
    }
  }
}

void Arena::release_free_pages_locked() {
  std::erase_if(chunks_, [](const Chunk& chunk) {
    if (chunk.block_count == 0) os::unmap_pages(chunk.base, chunk.size);
    return chunk.block_count == 0;
  });
  for (Chunk& chunk : chunks_) {
    for (const Range range : chunk.free_ranges) {
      const int64_t begin = round_up(range.begin, os::kHugePageBytes);
      const int64_t end = range.end / os::kHugePageBytes * os::kHugePageBytes;
      if (begin < std::min(end, chunk.high_water_mark)) {
        os::discard_pages(chunk.base + begin, end - begin);
      }
      if (range.end == chunk.size) chunk.high_water_mark = range.begin;
    }
  }
}

}  // namespace qops
