#include "base/isa.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/check.h"
#include "base/os.h"
#include "base/targets.h"
#include "qops/cpu.h"

namespace qops {
namespace {

struct Target {
  const char* name;
  std::string_view features;
  bool is_model;
};

#define QOPS_DESCRIBE_TARGET(target, unused)   \
  {#target, QOPS_GET_COLUMN(target, FEATURES), \
   QOPS_GET_COLUMN(target, ARCHITECTURE) == QOPS_ARCHITECTURE_model},
// Indexed by Isa.
constexpr Target kTargets[] = {QOPS_FOR_EACH_TARGET(QOPS_DESCRIBE_TARGET, )};
constexpr int kTargetCount = std::size(kTargets);

constexpr int kUnset = -1;
std::atomic<int> current_index = kUnset;

bool is_supported(const Target& target) {
  for (std::string_view features = target.features; !features.empty();) {
    const std::string_view feature = features.substr(0, features.find(','));
    if (!os::has_cpu_feature(feature)) return false;
    features.remove_prefix(std::min(feature.size() + 1, features.size()));
  }
  return true;
}

// Cached, because a hypervisor traps every CPUID instruction.
bool is_available(int index) {
  // Bit i is set if kTargets[i] is supported. Portable always is, so 0 means not yet detected.
  static std::atomic<uint32_t> supported_mask = 0;
  if (supported_mask == 0) {
    uint32_t mask = 0;
    for (int i = 0; i < kTargetCount; ++i) mask |= uint32_t{is_supported(kTargets[i])} << i;
    supported_mask = mask;
  }
  return supported_mask >> index & 1;
}

int find_fastest_target() {
  int index = kTargetCount - 1;
  while (kTargets[index].is_model || !is_available(index)) --index;
  return index;
}

int find_target(const std::string& name, const char* parameter_name) {
  std::string available_names;
  const char* reason = "' is not a target of this build";
  for (int index = 0; index < kTargetCount; ++index) {
    if (name == kTargets[index].name) {
      if (is_available(index)) return index;
      reason = "' is not a target that this CPU can run";
    }
    if (!is_available(index)) continue;
    available_names.append(available_names.empty() ? "" : ", ").append(kTargets[index].name);
  }
  fail(parameter_name, " '", name, reason, "; the available targets are ", available_names);
}

}  // namespace

const char* get_isa_name(Isa isa) { return kTargets[static_cast<int>(isa)].name; }

Isa get_current_isa() {
  if (int expected = kUnset; current_index.load(std::memory_order_relaxed) == expected) {
    const char* name = std::getenv("QOPS_ISA");
    current_index.compare_exchange_strong(
        expected, name && *name ? find_target(name, "QOPS_ISA") : find_fastest_target());
  }
  return static_cast<Isa>(current_index.load(std::memory_order_relaxed));
}

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (int index = 0; index < kTargetCount; ++index) {
    if (is_available(index)) names.push_back(kTargets[index].name);
  }
  return names;
}

std::string get_isa() { return get_isa_name(get_current_isa()); }

void set_isa(const std::string& name) { current_index = find_target(name, "isa"); }

}  // namespace qops
