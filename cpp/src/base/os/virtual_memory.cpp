#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/assert.h"
#include "base/os.h"

namespace qops::os {

std::byte* map_pages(int64_t bytes) {
  QOPS_ASSERT(bytes > 0 && bytes % kMaxPageBytes == 0);
  void* mapping = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const int64_t padding_bytes = -reinterpret_cast<uintptr_t>(mapping) & (kHugePageBytes - 1);
  std::byte* address = static_cast<std::byte*>(mapping) + padding_bytes;
  if (padding_bytes) munmap(mapping, padding_bytes);
  munmap(address + bytes, kHugePageBytes - padding_bytes);
#ifdef MADV_HUGEPAGE
  madvise(address, bytes, MADV_HUGEPAGE);
#endif
#ifdef MADV_POPULATE_WRITE
  // One call is faster than a fault for each small page after the last huge page.
  if (const int64_t tail_bytes = bytes % kHugePageBytes) {
    madvise(address + bytes - tail_bytes, tail_bytes, MADV_POPULATE_WRITE);
  }
#endif
  return address;
}

void unmap_pages(std::byte* address, int64_t bytes) { munmap(address, bytes); }

void discard_pages(std::byte* address, int64_t bytes) { madvise(address, bytes, MADV_DONTNEED); }

void discard_pages_lazily(std::byte* address, int64_t bytes) { madvise(address, bytes, MADV_FREE); }

int64_t get_address_space_limit() {
  rlim_t limit_bytes = std::numeric_limits<int64_t>::max();
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit;
    if (getrlimit(resource, &limit) == 0) limit_bytes = std::min(limit_bytes, limit.rlim_cur);
  }
  return static_cast<int64_t>(limit_bytes);
}

}  // namespace qops::os
