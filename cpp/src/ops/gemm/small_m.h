// The int32 product of a few rows with a matrix that is used only once.
#pragma once

#include "qops/quantization.h"

namespace qops {

// `a` is [..., K] with parameters for all rows or, if it is a matrix, for each. `b` is [K, N] with
// parameters for all columns or for each. `out` is dense. Returns false, with nothing written, if
// packing `b` is faster or a sum might overflow.
bool try_small_m_product(const Tensor& out, const Tensor& a, const QParams& a_params,
                         const Tensor& b, const QParams& b_params);

}  // namespace qops
