// ONNX Runtime's QLinearAdd. It differs from qops::add only in adding the output's zero point
// before rounding and not after.
#pragma once

#include "kernels/elementwise/add.h"
#include "qops/quantization.h"

namespace qops {

// The rounded sum is the output value itself: `offset` includes y's zero point.
AddParams make_qlinear_add_params(const QParams& a, const QParams& b, const QParams& y);

BinaryFormat make_qlinear_add_format(DType a, DType b, const QParams& y, Clamp clamp);

// The operands broadcast. `out` may be one of them.
Tensor qlinear_add(const QTensor& a, const QTensor& b, const QParams& y, Clamp clamp = {},
                   const Tensor& out = {});

}  // namespace qops
