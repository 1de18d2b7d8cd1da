// Stress tests of the thread pool and the allocators, and tests of the cgroup parser. Tasks write
// non-atomic memory, so that ThreadSanitizer reports any missing synchronization.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "base/os.h"
#include "base/parallel.h"
#include "base/thread_count.h"
#include "qops/cpu.h"
#include "runtime/arena_pool.h"

namespace qops::test {
namespace {

using namespace std::chrono_literals;

void expect(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "FAILED: %s\n", message);
  std::_Exit(1);
}

void run_on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
}

void run_job(int64_t count, int thread_count) {
  std::vector<int> run_counts(count);
  std::vector<int64_t> tasks_per_thread(thread_count);
  parallel_for(count, thread_count, [&](int64_t index, int thread) {
    expect(thread >= 0 && thread < thread_count, "thread_index is out of range");
    ++run_counts[index];
    ++tasks_per_thread[thread];
    if (index % 16 == 0) std::this_thread::yield();
  });
  for (int run_count : run_counts) expect(run_count == 1, "a task did not run exactly once");
  for (int64_t task_count : tasks_per_thread) count -= task_count;
  expect(count == 0, "two threads had the same index");
}

void test_varying_job_sizes(int caller_index) {
  for (int iteration = 0; iteration < 1500; ++iteration) {
    run_job((iteration * 7 + caller_index) % 41, 1 + (iteration + caller_index) % 5);
    // Long enough for the workers to stop spinning and sleep.
    if (iteration % 100 == 0) std::this_thread::sleep_for(3ms);
  }
}

// Each task waits for all the others, so this ends only if every worker is woken.
void test_sleeping_workers_wake() {
  for (int thread_count : {4, 2, 3, 4}) {
    std::this_thread::sleep_for(3ms);
    std::atomic<int> started_count = 0;
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    parallel_for(thread_count, thread_count, [&](int64_t, int) {
      for (++started_count; started_count < thread_count; std::this_thread::sleep_for(1ms)) {
        expect(std::chrono::steady_clock::now() < deadline, "a worker was not woken within 60 s");
      }
    });
  }
}

void test_exception_propagation(int) {
  for (int iteration = 0; iteration < 200; ++iteration) {
    int caught = -1;
    try {
      parallel_for(24, 3, [&](int64_t index, int) {
        if (index % 8 == iteration % 8) throw iteration;
      });
    } catch (int thrown) {
      caught = thrown;
    }
    expect(caught == iteration, "an exception was lost, or reached another call");
  }
}

void test_nested_jobs() {
  parallel_for(12, 3, [](int64_t index, int) { run_job(index, 3); });
}

// Sessions share arenas, and all threads share the cache of large blocks.
void test_concurrent_allocation() {
  ArenaPool arenas;
  run_on_threads(4, [&](int caller_index) {
    for (int iteration = 0; iteration < 200; ++iteration) {
      set_num_threads(1 + iteration % 4);
      const ArenaPool::Lease lease(iteration % 2 ? &arenas : nullptr);
      const Arena::Scope scope(lease.get_arena());
      const std::shared_ptr<void> block = allocate(iteration % 3 ? 1 << 20 : 4096);
      int* values = static_cast<int*>(block.get());
      parallel_for_ranges(1024, 100, [&](int64_t i, int64_t end) {
        std::fill(values + i, values + end, caller_index);
      });
      expect(std::count(values, values + 1024, caller_index) == 1024, "two calls shared a block");
      if (iteration % 16 == caller_index) Arena::release_all_free_pages();
    }
  });
}

// `files` maps paths under a temporary root directory to their contents.
int read_quota_from_files(const std::string& cgroups, const std::string& mounts,
                          std::map<std::string, std::string> files) {
  std::string root = std::filesystem::temp_directory_path() / "qops-cgroup-XXXXXX";
  expect(mkdtemp(root.data()), "cannot create a temporary directory");
  files.insert({{"proc/self/cgroup", cgroups}, {"proc/self/mountinfo", mounts}});
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  const int cpu_quota = os::read_cpu_quota(root);
  std::filesystem::remove_all(root);
  return cpu_quota;
}

void test_cgroup_v2_quotas() {
  const std::string mount = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw";
  const auto read_root_quota = [&](const char* text) {
    return read_quota_from_files("0::/", mount, {{"cg/cpu.max", text}});
  };
  expect(read_quota_from_files("", "", {}) == os::kNoCpuQuota, "no cgroup must give no quota");
  expect(read_root_quota("max 100000") == os::kNoCpuQuota, "max must give no quota");
  expect(read_root_quota("250000 100000") == 2, "2.5 CPUs must give 2");
  expect(read_root_quota("10000 100000") == 1, "0.1 CPUs must give 1");
  const std::map<std::string, std::string> files = {{"cg/pod/cpu.max", "300000 100000"},
                                                    {"cg/pod/app/cpu.max", "800000 100000"}};
  expect(read_quota_from_files("0::/pod/app", mount, files) == 3,
         "the parent cgroup's quota was not applied");
  expect(read_quota_from_files("0::/host/pod", "30 24 0:26 /host /cg rw - cgroup2 none rw",
                               files) == 3,
         "a quota under a mounted subtree was not applied");
}

// In a v1 container, /proc/self/cgroup has the host's path, but only that subtree is mounted.
void test_cgroup_v1_quotas() {
  const std::string mounts =
      "31 24 0:27 /docker/1f /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
      "32 24 0:28 /docker/1f /cg/cpu\\040time ro master:9 - cgroup cgroup rw,cpu,cpuacct";
  const auto read_cgroup_quota = [&](const std::string& path) {
    return read_quota_from_files("5:cpuset:/other\n4:cpu,cpuacct:" + path + "\n0::/", mounts,
                                 {{"cg/cpu time/cpu.cfs_quota_us", "200000"},
                                  {"cg/cpu time/cpu.cfs_period_us", "50000"},
                                  {"cg/cpu time/child/cpu.cfs_quota_us", "100000"},
                                  {"cg/cpu time/child/cpu.cfs_period_us", "50000"},
                                  {"cg/cpu time/unlimited/cpu.cfs_quota_us", "-1"},
                                  {"cg/cpu time/unlimited/cpu.cfs_period_us", "50000"}});
  };
  expect(read_cgroup_quota("/docker/1f") == 4, "the container's quota was not applied");
  expect(read_cgroup_quota("/docker/1f/child") == 2, "a child's quota was not applied");
  expect(read_cgroup_quota("/docker/1f/unlimited") == 4,
         "the parent cgroup's quota was not applied");
  expect(read_cgroup_quota("/docker/1f0") == os::kNoCpuQuota, "another cgroup's quota was used");
}

}  // namespace
}  // namespace qops::test

int main() {
  using namespace qops::test;
  run_on_threads(4, test_varying_job_sizes);
  test_varying_job_sizes(0);
  test_sleeping_workers_wake();
  run_on_threads(3, test_exception_propagation);
  test_nested_jobs();
  test_concurrent_allocation();
  test_cgroup_v2_quotas();
  test_cgroup_v1_quotas();
  std::puts("pool_test passed");
}
