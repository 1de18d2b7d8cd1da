// The attributes with which Linear and GatherBlocks describe a block-quantized `weight`.
#pragma once

#include "ops/block_quant/block_matrix.h"
#include "runtime/attributes.h"

namespace qops {

// `weight`, block_scales, block_zero_points, depth, bits and block_size are the fields of a
// BlockQTensor. A weight is block-quantized if block_scales is present.
AttributeSchemas make_block_attributes();

// Nodes with the same attributes share the result, as a tied embedding and output layer do.
std::shared_ptr<const BlockMatrix> read_block_matrix(const Attributes& attributes);

}  // namespace qops
