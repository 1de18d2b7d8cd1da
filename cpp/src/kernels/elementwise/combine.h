// The associative operations that elementwise kernels and reductions share.
#pragma once

#include "simd/double_double.h"

QOPS_TARGET_BEGIN

struct AddOp {
  template <class V>
  QOPS_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

struct MulOp {
  template <class V>
  QOPS_INLINE V operator()(V a, V b) const {
    return a * b;
  }
};

// MinOp and MaxOp return NaN if either operand is NaN.
struct MinOp {
  template <class V>
  QOPS_INLINE V operator()(V a, V b) const {
    return a < b ? a : b;
  }
  QOPS_INLINE F32 operator()(F32 a, F32 b) const { return a == a ? min(a, b) : a; }
  QOPS_INLINE F64 operator()(F64 a, F64 b) const { return a == a ? min(a, b) : a; }
};

struct MaxOp {
  template <class V>
  QOPS_INLINE V operator()(V a, V b) const {
    return a > b ? a : b;
  }
  QOPS_INLINE F32 operator()(F32 a, F32 b) const { return a == a ? max(a, b) : a; }
  QOPS_INLINE F64 operator()(F64 a, F64 b) const { return a == a ? max(a, b) : a; }
};

QOPS_TARGET_END
