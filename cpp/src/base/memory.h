// Memory for tensors, scratch space and packed weights.
//
//   allocate()       the one allocation function
//   Arena            reuses memory within and between a model's runs (base/arena.h)
//   BlockCache       keeps recently freed heap blocks of 1 MiB or more (base/memory.cpp)
//   AllocationLimit  a scoped upper bound on the size of a block
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace qops {

constexpr int64_t kCacheLineBytes = 64;

// Returns uninitialized memory aligned to a cache line, from this thread's Arena if it has one and
// otherwise from the heap. Throws std::bad_alloc if releasing all cached memory does not suffice.
std::shared_ptr<void> allocate(int64_t bytes);

// As os::map_pages, but on failure releases all cached memory, retries, and then throws
// std::bad_alloc.
std::byte* allocate_pages(int64_t bytes);

// Whether a cache may keep `bytes` mapped while idle. Other libraries' allocations cannot release
// it, so under an address-space limit it gets only a small fraction of that limit.
bool can_retain_bytes(int64_t bytes);

// In its scope, this thread's allocate() throws std::bad_alloc for a block over `max_bytes`.
class AllocationLimit {
 public:
  explicit AllocationLimit(int64_t max_bytes);
  ~AllocationLimit();
  AllocationLimit(const AllocationLimit&) = delete;

 private:
  int64_t previous_max_bytes_;
};

}  // namespace qops
