// Block-quantized weights, and the key-value cache.
#include "digest.h"
#include "ops/movement/copy.h"
#include "qops/layers.h"

namespace qops::test {
namespace {

AttributeList make_block_weight_attributes(const BlockQTensor& weight) {
  const AttributeList attributes = {{"weight", weight.data},
                                    {"block_scales", weight.scales},
                                    {"depth", static_cast<int>(weight.column_count)},
                                    {"bits", static_cast<int>(weight.bits)},
                                    {"block_size", static_cast<int>(weight.block_size)}};
  if (!weight.zero_points) return attributes;
  return attributes + AttributeList{{"block_zero_points", weight.zero_points}};
}

const Case kBlockFormats("block_formats", [](Digest& digest) {
  for (int64_t bits : {2, 4, 8}) {
    for (int64_t block_size : {16, 32, 64, 256}) {
      for (bool symmetric : {true, false}) {
        const int64_t depth = block_size + 21;
        BlockQTensor weight =
            quantize_blocks(make_floats({35, depth}), {bits, block_size, symmetric});
        // Seven rows are one tile and one single row on most targets.
        const Tensor x = make_floats({symmetric ? 7 : 5, depth}, 1);
        digest.add(dequantize_blocks(weight));
        digest.add(Linear(weight, make_floats({35}))(x));
        if (!symmetric && block_size == 64) weight.zero_points = make_floats(weight.scales.shape());
        digest.run_node("Linear", {x}, make_block_weight_attributes(weight));
        digest.run_node("GatherBlocks", {make_int64_list({34, 0, -2, 35})},
                        make_block_weight_attributes(weight));
      }
    }
  }
});

const Case kBlockTails("block_tails", [](Digest& digest) {
  for (int64_t column_count : {1, 9, 16, 17, 32, 65}) {
    const BlockQTensor weight = quantize_blocks(make_floats({column_count, 40}));
    for (int64_t row_count : {1, 2, 3, 10, 12}) {
      const Tensor x = make_floats_with_specials({row_count, 40}, 200);
      digest.add(Linear(weight)(x, {.clamp = Clamp::relu()}));
      digest.run_node("Linear", {x}, make_block_weight_attributes(weight));
    }
  }
  digest.add(Linear(quantize_blocks(make_floats({130, 128})))(make_floats({101, 128})));
});

const Case kAppendToCache("AppendToCache", [](Digest& digest) {
  digest.run_node("AppendToCache", {make_floats({2, 3, 2, 5}), make_int64_list({4, 1}),
                                    make_int64_list({6}), make_floats({2, 3, 4, 5}, 1)});
});

}  // namespace
}  // namespace qops::test
