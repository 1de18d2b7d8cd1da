// The adjoint of extracting sliding blocks from an image.
#pragma once

#include "ops/pool/pool.h"

namespace qops {

// `columns` is [N, C * block size, block count], and geometry.kernel is a block's shape. Returns
// [N, C, image_shape...], in which overlapping blocks add up.
Tensor col2im(const Tensor& columns, const Dims& image_shape, const PoolGeometry& geometry);

}  // namespace qops
