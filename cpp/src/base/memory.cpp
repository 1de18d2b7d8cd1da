#include "base/memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/arena.h"
#include "base/check.h"
#include "base/os.h"

#if defined(__SANITIZE_ADDRESS__)
#define QOPS_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#define QOPS_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#else
#define QOPS_ADDRESS_SANITIZER 0
#endif

namespace qops {
namespace {

constexpr int64_t kMaxBlockBytes = int64_t{1} << 46;
// Smaller blocks come from operator new.
constexpr int64_t kMinMappedBytes = 1 << 20;
// Larger blocks are cached only as pages that the system may reclaim.
constexpr int64_t kMaxResidentBlockBytes = 16 << 20;

thread_local int64_t max_block_bytes = kMaxBlockBytes;

// Recently freed mappings. Page faults cost more than most operators do, and a loop requests the
// same sizes again. Lock-free, so that a fork cannot leave it locked.
template <int kSlotCount, int64_t kCapacityBytes>
class BlockCache {
 public:
  // Returns null if no cached block has exactly `bytes`.
  std::byte* acquire_block(int64_t bytes) {
    for (auto& slot : slots_) {
      uintptr_t entry = slot.load();
      if (get_size(entry) == bytes && slot.compare_exchange_strong(entry, 0)) {
        return get_address(entry);
      }
    }
    return nullptr;
  }

  void release_block(std::byte* block, int64_t bytes) {
    if (bytes > kCapacityBytes / 4) return os::unmap_pages(block, bytes);
    if (bytes > kMaxResidentBlockBytes) os::discard_pages_lazily(block, bytes);
    insert_entry(reinterpret_cast<uintptr_t>(block) | bytes / os::kMaxPageBytes);
    for (int i = 0; i < kSlotCount && is_over_capacity(); ++i) replace_victim(0);
  }

  void clear() {
    for (auto& slot : slots_) unmap_entry(slot.exchange(0));
  }

 private:
  // An entry is 0, or a block's address with its size in units of kMaxPageBytes in the low bits.
  static constexpr uintptr_t kSizeMask = os::kHugePageBytes - 1;
  static std::byte* get_address(uintptr_t entry) {
    return reinterpret_cast<std::byte*>(entry & ~kSizeMask);
  }
  static int64_t get_size(uintptr_t entry) { return (entry & kSizeMask) * os::kMaxPageBytes; }
  static void unmap_entry(uintptr_t entry) {
    if (entry) os::unmap_pages(get_address(entry), get_size(entry));
  }

  void insert_entry(uintptr_t entry) {
    for (auto& slot : slots_) {
      if (uintptr_t expected = 0; slot.compare_exchange_strong(expected, entry)) return;
    }
    replace_victim(entry);
  }

  void replace_victim(uintptr_t entry) {
    unmap_entry(slots_[next_victim_++ % kSlotCount].exchange(entry));
  }

  bool is_over_capacity() const {
    int64_t cached_bytes = 0;
    for (const auto& slot : slots_) cached_bytes += get_size(slot.load());
    return cached_bytes > kCapacityBytes || !can_retain_bytes(cached_bytes);
  }

  std::atomic<uintptr_t> slots_[kSlotCount] = {};
  std::atomic<unsigned> next_victim_ = 0;
};

BlockCache<16, 4 * kMaxResidentBlockBytes> small_block_cache;
BlockCache<4, int64_t{4} << 30> large_block_cache;

// Returns try_allocate()'s block. If that is null, releases all cached memory and retries once.
template <class TryAllocate>
std::byte* allocate_with_retry(const TryAllocate& try_allocate) {
  if (void* block = try_allocate()) return static_cast<std::byte*>(block);
  small_block_cache.clear();
  large_block_cache.clear();
  Arena::release_all_free_pages();
  if (void* block = try_allocate()) return static_cast<std::byte*>(block);
  throw std::bad_alloc();
}

// Eight size classes per power of two let similar sizes share a block, and waste at most 1/8.
int64_t round_to_size_class(int64_t bytes) {
  const auto class_spacing = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(bytes, std::min(class_spacing, os::kHugePageBytes));
}

template <class Cache>
std::shared_ptr<void> allocate_from_cache(Cache& cache, int64_t bytes) {
  std::byte* cached_block = cache.acquire_block(bytes);
  return {cached_block ? cached_block : allocate_pages(bytes),
          [&cache, bytes](std::byte* block) { cache.release_block(block, bytes); }};
}

std::shared_ptr<void> allocate_on_heap(int64_t bytes) {
  if (QOPS_ADDRESS_SANITIZER) {
    constexpr std::align_val_t kAlignment{kCacheLineBytes};
    void* block = ::operator new(bytes, kAlignment, std::nothrow);
    if (!block) throw std::bad_alloc();
    return {block, [](void* address) { ::operator delete(address, kAlignment); }};
  }
  if (bytes >= kMinMappedBytes) {
    bytes = round_to_size_class(bytes);
    return bytes > kMaxResidentBlockBytes ? allocate_from_cache(large_block_cache, bytes)
                                          : allocate_from_cache(small_block_cache, bytes);
  }
  // Manual alignment stays on malloc's fast path.
  std::byte* block =
      allocate_with_retry([&] { return ::operator new(bytes + kCacheLineBytes, std::nothrow); });
  return {block + (-reinterpret_cast<uintptr_t>(block) & (kCacheLineBytes - 1)),
          [block](void*) { ::operator delete(block); }};
}

}  // namespace

std::byte* allocate_pages(int64_t bytes) {
  return allocate_with_retry([&] { return os::map_pages(bytes); });
}

bool can_retain_bytes(int64_t bytes) {
  // Sizes up to this skip the limit query, which takes two system calls.
  constexpr int64_t kAlwaysRetainedBytes = 64 << 20;
  return bytes <= kAlwaysRetainedBytes || bytes <= os::get_address_space_limit() / 16;
}

std::shared_ptr<void> allocate(int64_t bytes) {
  if (bytes < 0 || bytes > max_block_bytes) throw std::bad_alloc();
  // AddressSanitizer detects overruns only of blocks that it allocated.
  Arena* arena = QOPS_ADDRESS_SANITIZER ? nullptr : Arena::get_current();
  return arena ? arena->allocate(bytes) : allocate_on_heap(bytes);
}

AllocationLimit::AllocationLimit(int64_t max_bytes)
    : previous_max_bytes_(std::exchange(max_block_bytes, std::min(max_bytes, max_block_bytes))) {}

AllocationLimit::~AllocationLimit() { max_block_bytes = previous_max_bytes_; }

}  // namespace qops
