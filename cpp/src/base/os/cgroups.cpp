// CPU quotas of cgroup v1 and v2. proc(5) and cgroups(7) give the file formats.
#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/os.h"

namespace qops::os {
namespace {

bool has_cpu_controller(const std::string& comma_separated_names) {
  return (',' + comma_separated_names + ',').find(",cpu,") != std::string::npos;
}

// Decodes the octal escapes of a path in mountinfo, such as \040 for a space.
std::string unescape_path(std::string path) {
  for (size_t i = 0; i + 3 < path.size(); ++i) {
    if (path[i] != '\\') continue;
    const int code = (path[i + 1] - '0') * 64 + (path[i + 2] - '0') * 8 + (path[i + 3] - '0');
    path.replace(i, 4, 1, static_cast<char>(code));
  }
  return path;
}

// The path of this process's cgroup in the v2 hierarchy, or in the v1 hierarchy of the cpu
// controller. Empty if it has none.
std::string read_cgroup_path(const std::string& root_directory, bool is_v2) {
  std::ifstream file(root_directory + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(file, id, ':') && getline(file, controllers, ':') && getline(file, path);) {
    if (is_v2 ? controllers.empty() : has_cpu_controller(controllers)) return path;
  }
  return "";
}

int read_directory_quota(const std::string& directory, bool is_v2) {
  int64_t quota_us = 0, period_us = 0;
  if (is_v2) {
    std::ifstream(directory + "/cpu.max") >> quota_us >> period_us;
  } else {
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota_us;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period_us;
  }
  if (quota_us <= 0 || period_us <= 0) return kNoCpuQuota;
  return static_cast<int>(std::clamp<int64_t>(quota_us / period_us, 1, kNoCpuQuota));
}

}  // namespace

int read_cpu_quota(const std::string& root_directory) {
  int cpu_quota = kNoCpuQuota;
  std::ifstream mounts(root_directory + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    std::istringstream fields(line);
    std::string ignored_field, mount_root, mount_point, file_system, options;
    fields >> ignored_field >> ignored_field >> ignored_field >> mount_root >> mount_point;
    while (fields >> ignored_field && ignored_field != "-") continue;
    fields >> file_system >> ignored_field >> options;
    const bool is_v2 = file_system == "cgroup2";
    if (!is_v2 && !(file_system == "cgroup" && has_cpu_controller(options))) continue;

    // A container mounts only the subtree at mount_root, but may see its path from the host's root.
    mount_root = mount_root == "/" ? "" : unescape_path(mount_root);
    std::string path = read_cgroup_path(root_directory, is_v2);
    if (!(path + '/').starts_with(mount_root + '/')) continue;
    const std::string mount_directory = root_directory + unescape_path(mount_point);
    for (path.erase(0, mount_root.size());; path.erase(path.rfind('/'))) {
      cpu_quota = std::min(cpu_quota, read_directory_quota(mount_directory + path, is_v2));
      if (path.empty()) break;
    }
  }
  return cpu_quota;
}

}  // namespace qops::os
