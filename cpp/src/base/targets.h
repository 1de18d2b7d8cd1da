// The target table: every instruction set that kernels are compiled for. cmake/targets.cmake,
// simd/target.h, kernels/dispatch.h and base/isa.cpp all read it.
//
// QOPS_TARGET_ROW_<name> has these columns, and each architecture's rows run from slow to fast:
//
//   architecture  x86_64, aarch64, any, or model for a test-only software model of another target
//   base          the target whose kernels it shares outside the integer_*.cpp files, or itself
//   vector_bytes  the vector width
//   has_byte_dot  1 if it has dot_quads of simd/primitives.h
//   features      the compiler's names of the CPU features that it uses; see os::has_cpu_feature
#pragma once

// CMake parses one row per line.
// clang-format off
#define QOPS_TARGET_ROW_portable          any,     portable,     16, 0, ""
#define QOPS_TARGET_ROW_avx2              x86_64,  avx2,         32, 0, "prfchw,avx2,fma,f16c"
#define QOPS_TARGET_ROW_avx2_vnni         x86_64,  avx2,         32, 1, "prfchw,avx2,fma,f16c,avxvnni"
#define QOPS_TARGET_ROW_avx512            x86_64,  avx512,       64, 0, "prfchw,avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"
#define QOPS_TARGET_ROW_avx512_vnni       x86_64,  avx512,       64, 1, "prfchw,avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#define QOPS_TARGET_ROW_neon_dot          aarch64, neon_dot,     16, 1, "dotprod"
#define QOPS_TARGET_ROW_avx512_model      model,   avx512_model, 64, 0, ""
#define QOPS_TARGET_ROW_avx512_vnni_model model,   avx512_model, 64, 1, ""
// clang-format on

// The values of the architecture column.
#define QOPS_ARCHITECTURE_any 1
#define QOPS_ARCHITECTURE_x86_64 2
#define QOPS_ARCHITECTURE_aarch64 3
#define QOPS_ARCHITECTURE_model 4

// One column of `target`'s row, as in QOPS_GET_COLUMN(avx2, VECTOR_BYTES).
#define QOPS_GET_COLUMN(target, column) QOPS_APPLY(QOPS_COLUMN_##column, QOPS_GET_ROW(target))
#define QOPS_GET_ROW(target) QOPS_TARGET_ROW_##target
#define QOPS_APPLY(macro, ...) macro(__VA_ARGS__)
#define QOPS_COLUMN_ARCHITECTURE(architecture, ...) QOPS_ARCHITECTURE_##architecture
#define QOPS_COLUMN_BASE(architecture, base, ...) base
#define QOPS_COLUMN_VECTOR_BYTES(architecture, base, vector_bytes, ...) vector_bytes
#define QOPS_COLUMN_HAS_BYTE_DOT(architecture, base, vector_bytes, has_byte_dot, ...) has_byte_dot
#define QOPS_COLUMN_FEATURES(architecture, base, vector_bytes, has_byte_dot, features) features

// CMake defines this as the comma-separated targets that QOPS_TARGETS selects, in table order.
// Kernel files are compiled without it, so their object files serve any selection.
#ifndef QOPS_COMPILED_TARGETS
#define QOPS_COMPILED_TARGETS portable
#endif

// Expands to macro(target, argument) for each compiled target. Each rescan expands one more.
#define QOPS_FOR_EACH_TARGET(macro, argument) \
  QOPS_RESCAN_16(QOPS_MAP_LIST(macro, argument, QOPS_COMPILED_TARGETS))
#define QOPS_MAP_LIST(...) QOPS_MAP(__VA_ARGS__)
#define QOPS_MAP(macro, argument, target, ...) \
  macro(target, argument) __VA_OPT__(QOPS_DEFER_MAP QOPS_PARENTHESES(macro, argument, __VA_ARGS__))
#define QOPS_DEFER_MAP() QOPS_MAP
#define QOPS_PARENTHESES ()
#define QOPS_RESCAN_16(...) QOPS_RESCAN_4(QOPS_RESCAN_4(QOPS_RESCAN_4(QOPS_RESCAN_4(__VA_ARGS__))))
#define QOPS_RESCAN_4(...) QOPS_RESCAN(QOPS_RESCAN(QOPS_RESCAN(QOPS_RESCAN(__VA_ARGS__))))
#define QOPS_RESCAN(...) __VA_ARGS__
