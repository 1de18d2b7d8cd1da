// The interface to the operating system: no other file of the library makes a system call. base/os/
// implements it for Linux.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace qops::os {

// Virtual memory.

constexpr int64_t kHugePageBytes = 2 << 20;
// A multiple of the page size on every supported system.
constexpr int64_t kMaxPageBytes = 64 << 10;

// Maps `bytes`, a multiple of kMaxPageBytes, at an address aligned to kHugePageBytes. Every whole
// huge page in the range is requested as one. Returns null on failure.
std::byte* map_pages(int64_t bytes);
// Takes one whole range from map_pages().
void unmap_pages(std::byte* address, int64_t bytes);
// Frees the physical pages now. The range stays mapped, with unspecified contents.
void discard_pages(std::byte* address, int64_t bytes);
// As discard_pages(), but only under memory pressure before the next write.
void discard_pages_lazily(std::byte* address, int64_t bytes);
// The process's limit on mapped bytes, or INT64_MAX.
int64_t get_address_space_limit();

// Monotonic clocks, in seconds from an unspecified origin.

inline double get_monotonic_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
// For polling: a call takes a few nanoseconds, and the resolution is a few milliseconds.
double get_coarse_monotonic_seconds();

// Threads and processes.

enum class ThreadHandle : uintptr_t {};

// Runs `body`, which must never return, on a new thread with all signals blocked, which leaves
// signals to the application's threads. Returns nothing if thread creation fails.
std::optional<ThreadHandle> start_background_thread(const char* name,
                                                    std::function<void()> body) noexcept;
void yield_thread();
void sleep_for_seconds(double seconds);
[[noreturn]] void sleep_forever();

// Registers functions that run before fork(), and after it in each process. Any may be null.
void register_fork_handlers(void (*before)(), void (*in_parent)(), void (*in_child)());

// CPUs.

// The size of the process's affinity mask: the union of the main thread's and the calling thread's.
int count_process_cpus();
// Gives `thread` the process's affinity mask, in place of the one inherited from its creator.
void apply_process_affinity(ThreadHandle thread);

constexpr int kNoCpuQuota = std::numeric_limits<int>::max();

// The lowest CPU quota of the process's cgroup and its ancestors, rounded down to whole CPUs and at
// least 1, or kNoCpuQuota. `root_directory` is prefixed to every path, for tests.
int read_cpu_quota(const std::string& root_directory = "");

// Whether the CPU has the feature `name` of base/targets.h, and the system saves its registers.
bool has_cpu_feature(std::string_view name);

}  // namespace qops::os
