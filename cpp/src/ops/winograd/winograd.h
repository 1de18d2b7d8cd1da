// 3 x 3 convolutions with a quarter of the multiplications.
#pragma once

#include "ops/layer/algorithm.h"

namespace qops {

// `direct` holds the weights of `source`, packed for the GEMM, and outlives the result. Returns
// null if Winograd's method does not apply. 8-bit results are exact. Float results are rounded
// unlike the GEMM's, so a float layer's choice depends on `geometry` and the weights only.
std::unique_ptr<const AlternativeAlgorithm> pack_winograd(RhsSource source,
                                                          const ConvGeometry& geometry,
                                                          const PackedMatrix& direct);

}  // namespace qops
