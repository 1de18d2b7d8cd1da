// Runs every case on every target that this CPU can run, and prints "case target digest" lines.
//
//   digests [LISTING]
//
// It fails if a case's digests differ from each other, or from those in another build's LISTING.
// Each case runs twice: on one thread, then on three with the float mode changed.
#include <cfenv>
#include <cinttypes>
#include <cstdio>
#include <fstream>

#include "digest.h"
#include "qops/cpu.h"
#include "runtime/operator.h"

#ifdef NDEBUG
#error "the digests also check QOPS_ASSERT, so NDEBUG must be undefined"
#endif

namespace qops::test {
namespace {

int failure_count = 0;

void expect(bool condition, const std::string& message) {
  if (!condition) std::fprintf(stderr, "FAILED: %s\n", message.c_str());
  failure_count += !condition;
}

// Rounds upward, and flushes subnormals to zero.
void set_nonstandard_float_mode() {
  std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  uint64_t mode;
  asm volatile("mrs %0, fpcr; orr %0, %0, 1 << 24; msr fpcr, %0" : "=r"(mode));
#endif
}

bool is_float_mode_nonstandard() {
  volatile float one = 1, min_normal = 0x1p-126f;
  volatile float sum = one + min_normal, subnormal = min_normal * 0.5f;
  return sum > 1 && subnormal == 0;
}

uint64_t compute_digest(const Case::Run& run, int thread_count) {
  set_num_threads(thread_count);
  Digest digest;
  run(digest);
  return digest.value();
}

void check_case(const std::string& name, const Case::Run& run, std::optional<uint64_t> expected) {
  expect(name.find(' ') == std::string::npos, name + " has a space, which LISTING cannot hold");
  for (const std::string& isa : available_isas()) {
    const std::string label = name + " on " + isa;
    set_isa(isa);
    const uint64_t digest = compute_digest(run, 1);
    std::printf("%s %s %016" PRIx64 "\n", name.c_str(), isa.c_str(), digest);
    if (!expected) expected = digest;
    expect(digest == *expected, label + " gives a different digest");

    std::fenv_t saved_environment;
    std::fegetenv(&saved_environment);
    set_nonstandard_float_mode();
    expect(compute_digest(run, 3) == digest,
           label + " depends on the thread count or the float mode");
    expect(is_float_mode_nonstandard(), label + " does not restore the float mode");
    std::fesetenv(&saved_environment);
  }
}

std::map<std::string, uint64_t> read_listing(const char* path) {
  std::map<std::string, uint64_t> listing;
  std::ifstream file(path);
  for (std::string name, isa; file >> name >> isa;) file >> std::hex >> listing[name];
  for (const auto& [name, run] : Case::get_registry())
    expect(listing.count(name), name + " is missing from LISTING");
  return listing;
}

}  // namespace
}  // namespace qops::test

int main(int argc, char** argv) {
  using namespace qops::test;
  std::map<std::string, uint64_t> listing;
  if (argc > 1) listing = read_listing(argv[1]);
  for (const auto& [name, run] : Case::get_registry()) {
    try {
      check_case(name, run, listing.count(name) ? std::optional(listing[name]) : std::nullopt);
    } catch (const std::exception& error) {
      expect(false, name + ": " + error.what());
    }
  }
  for (const qops::OpSchema* schema : qops::list_operator_schemas()) {
    const std::string name = schema->name;
    expect(Digest::executed_names.count(name), "no case in cpp/tests runs the node " + name);
  }
  for (const std::string kernel : {"int8 winograd", "float winograd"})
    expect(Digest::executed_names.count(kernel), "no case in cpp/tests runs the kernel " + kernel);
  std::string target_names;
  for (const std::string& isa : qops::available_isas()) target_names += " " + isa;
  std::fprintf(stderr, "%zu cases, %d failures, on%s\n", Case::get_registry().size(), failure_count,
               target_names.c_str());
  return failure_count != 0;
}
