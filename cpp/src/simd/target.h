// Compiles one source file for one row of base/targets.h.
//
// CMake builds each kernel file once per target, with QOPS_TARGET naming it. Code between
// QOPS_TARGET_BEGIN and QOPS_TARGET_END is in that target's namespace and may use its
// instructions. Include headers outside that region, or those instructions leak into inline
// functions that other targets share.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/targets.h"

#ifndef QOPS_TARGET
#error "only kernel files, which CMake compiles for each target, may include simd/"
#endif

#define QOPS_ARCHITECTURE QOPS_GET_COLUMN(QOPS_TARGET, ARCHITECTURE)
#define QOPS_VECTOR_BYTES QOPS_GET_COLUMN(QOPS_TARGET, VECTOR_BYTES)
#if QOPS_GET_COLUMN(QOPS_TARGET, HAS_BYTE_DOT)
#define QOPS_BYTE_DOT 1
#endif

#if QOPS_ARCHITECTURE == QOPS_ARCHITECTURE_x86_64 || \
    (QOPS_ARCHITECTURE == QOPS_ARCHITECTURE_aarch64 && defined(__clang__))
#define QOPS_FEATURES QOPS_GET_COLUMN(QOPS_TARGET, FEATURES)
#elif QOPS_ARCHITECTURE == QOPS_ARCHITECTURE_aarch64 && !defined(__ARM_FEATURE_DOTPROD)
#define QOPS_FEATURES "arch=armv8.2-a+" QOPS_GET_COLUMN(QOPS_TARGET, FEATURES)
#endif

#if defined(__x86_64__)
#include <immintrin.h>
#elif QOPS_ARCHITECTURE == QOPS_ARCHITECTURE_aarch64
#include <arm_neon.h>
#endif

#define QOPS_PRAGMA(text) _Pragma(#text)
#define QOPS_EXPANDED_PRAGMA(text) QOPS_PRAGMA(text)

#if !defined(QOPS_FEATURES)
#define QOPS_PUSH_FEATURES
#define QOPS_POP_FEATURES
#elif defined(__clang__)
#define QOPS_PUSH_FEATURES \
  QOPS_EXPANDED_PRAGMA(    \
      clang attribute push(__attribute__((target(QOPS_FEATURES))), apply_to = function))
#define QOPS_POP_FEATURES QOPS_PRAGMA(clang attribute pop)
#else
#define QOPS_PUSH_FEATURES \
  QOPS_PRAGMA(GCC push_options) QOPS_EXPANDED_PRAGMA(GCC target(QOPS_FEATURES))
#define QOPS_POP_FEATURES QOPS_PRAGMA(GCC pop_options)
#endif

#define QOPS_TARGET_BEGIN QOPS_PUSH_FEATURES namespace qops::QOPS_TARGET {
#define QOPS_TARGET_END \
  }                     \
  QOPS_POP_FEATURES

// Forced inlining is most of the compile time, so builds that only check results omit it.
#ifdef QOPS_QUICK_BUILD
#define QOPS_INLINE inline
#define QOPS_LAMBDA
#define QOPS_UNROLL
#else
#define QOPS_INLINE inline __attribute__((always_inline))
// Forces a lambda inline. It follows the parameter list.
#define QOPS_LAMBDA __attribute__((always_inline))
#define QOPS_UNROLL QOPS_PRAGMA(GCC unroll 32)
#endif
#define QOPS_NO_UNROLL QOPS_PRAGMA(GCC unroll 1)
