// Isolates results from the caller's floating-point environment.
#pragma once

#include <cfenv>
#include <cstdint>

namespace qops {

// In its scope, the thread rounds to nearest, keeps subnormals and never traps. Every public
// entry point and every worker holds one, since a library built with -ffast-math, or PyTorch's
// set_flush_denormal, changes the mode for all later code on the thread.
class StandardFloatMode {
 public:
  StandardFloatMode() : saved_mode_(read_mode()) {
    if (saved_mode_ != kStandard) write_mode(kStandard);
  }
  ~StandardFloatMode() {
    if (saved_mode_ != kStandard) write_mode(saved_mode_);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kStandard = 0x1f80, kStatusFlags = 0x3f;
  static Mode read_mode() { return __builtin_ia32_stmxcsr() & ~kStatusFlags; }
  static void write_mode(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode kStandard = 0;
  static Mode read_mode() {
    Mode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = int;
  static constexpr Mode kStandard = FE_TONEAREST;
  static Mode read_mode() { return std::fegetround(); }
  static void write_mode(Mode mode) { std::fesetround(mode); }
#endif

  Mode saved_mode_;
};

}  // namespace qops
