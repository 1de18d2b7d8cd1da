#include "base/check.h"
#include "base/os.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace qops::os {

#if defined(__x86_64__)

// This reads CPUID directly, because GCC 12's __builtin_cpu_supports reports no features for
// vendors other than Intel and AMD.
namespace {

enum Register { kEax, kEbx, kEcx, kEdx };

struct CpuidBit {
  unsigned leaf, subleaf;
  Register output;
  int bit;
};

bool is_set(CpuidBit location) {
  unsigned outputs[4] = {};
  // The subleaves of leaf 7 that a CPU lacks read as zero.
  __get_cpuid_count(location.leaf, location.subleaf, &outputs[kEax], &outputs[kEbx], &outputs[kEcx],
                    &outputs[kEdx]);
  return outputs[location.output] >> location.bit & 1;
}

// XCR0, whose bits are the register states that the operating system saves.
uint32_t read_saved_states() {
  constexpr CpuidBit kOsxsave = {1, 0, kEcx, 27};
  if (!is_set(kOsxsave)) return 0;
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

constexpr uint32_t kYmmStates = 0x06, kZmmStates = 0xe6;

constexpr struct {
  std::string_view name;
  CpuidBit location;
  uint32_t required_states;
} kFeatures[] = {
    {"fma", {1, 0, kEcx, 12}, kYmmStates},        {"f16c", {1, 0, kEcx, 29}, kYmmStates},
    {"avx2", {7, 0, kEbx, 5}, kYmmStates},        {"avxvnni", {7, 1, kEax, 4}, kYmmStates},
    {"avx512f", {7, 0, kEbx, 16}, kZmmStates},    {"avx512dq", {7, 0, kEbx, 17}, kZmmStates},
    {"avx512bw", {7, 0, kEbx, 30}, kZmmStates},   {"avx512vl", {7, 0, kEbx, 31}, kZmmStates},
    {"avx512vnni", {7, 0, kEcx, 11}, kZmmStates},
};

}  // namespace

#endif

bool has_cpu_feature(std::string_view name) {
#if defined(__x86_64__)
  // Haswell does not report PREFETCHW, but executes it as a no-op.
  if (name == "prfchw") return true;
  for (const auto& [feature_name, location, required_states] : kFeatures) {
    if (name != feature_name) continue;
    return is_set(location) && (read_saved_states() & required_states) == required_states;
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (name == "dotprod") return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
  fail<std::logic_error>("has_cpu_feature has no test for the feature '", name, "'");
}

}  // namespace qops::os
