// The product of float32 LayerArguments::matrix and a BlockMatrix, as an Algorithm.
#pragma once

#include "ops/block_quant/block_matrix.h"
#include "ops/layer/algorithm.h"

namespace qops {

// With `quantizes_input`, each block of a row is quantized to int8, which float32 zero points do
// not allow. Otherwise the weights are dequantized and the product is float32.
std::unique_ptr<const Algorithm> make_block_algorithm(std::shared_ptr<const BlockMatrix> matrix,
                                                      bool quantizes_input);

}  // namespace qops
