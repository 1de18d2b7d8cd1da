#include <cstring>

#include "kernels/depthwise/float_depthwise.h"
#include "ops/depthwise/depthwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// Longer rows are divided, so that threads can share a one-dimensional image.
constexpr int64_t kMaxBlockWidth = 32 * DepthwiseRow::kGroupPixels;

// A block is TaskPlan::block_width pixels of one output row.
class FloatDepthwiseAlgorithm final : public Algorithm {
 public:
  FloatDepthwiseAlgorithm(const Tensor& weight, const ConvGeometry& geometry)
      : kernels_(get_kernels<FloatDepthwise>()),
        geometry_(geometry),
        weights_(clone(
            reshape(weight, {geometry.output_channels, geometry.tap_count()}).swapped(0, 1))) {}

  const char* name() const override { return "float depthwise"; }

  TaskPlan make_plan(const LayerArguments& arguments) const override {
    const int64_t channel_count = geometry_.output_channels;
    const double element_count = double(arguments.pixel_count()) * double(channel_count);
    return {
        .thread_count = choose_thread_count(estimate_nanoseconds(
            get_kernels<FloatGemm>().layout, element_count * double(geometry_.tap_count() + 12))),
        .block_count = arguments.image_count * arguments.output_height *
                       ceil_div(arguments.output_width, kMaxBlockWidth),
        .block_height = 1,
        .block_width = kMaxBlockWidth,
        .group_width = channel_count,
        .chunk_width = channel_count,
        .workspace_bytes = kStateBytes<DepthwiseRow> + table_bytes() + 4 * channel_count};
  }

  void initialize_workspace(const LayerArguments& arguments, const TaskPlan&,
                            std::byte* workspace) const override {
    std::byte* const table = workspace + kStateBytes<DepthwiseRow>;
    std::byte* const padding_pixel = table + table_bytes();
    std::memset(padding_pixel, 0, 4 * geometry_.output_channels);
    new (workspace) DepthwiseRow{.image = arguments.image,
                                 .vertical = geometry_.axes[0],
                                 .horizontal = geometry_.axes[1],
                                 .channel_count = geometry_.output_channels,
                                 .weights = weights_.data<float>(),
                                 .padding_pixel = reinterpret_cast<const float*>(padding_pixel),
                                 .pixel_table = reinterpret_cast<const float**>(table)};
  }

  void run_rows(const LayerArguments& arguments, const TaskPlan&, int64_t block, IndexRange columns,
                std::byte* workspace) const override {
    DepthwiseRow& row = get_state<DepthwiseRow>(workspace);
    const int64_t horizontal_block_count = ceil_div(arguments.output_width, kMaxBlockWidth);
    const int64_t row_index = block / horizontal_block_count,
                  x = block % horizontal_block_count * kMaxBlockWidth;
    const int64_t image_index = row_index / arguments.output_height;
    row.image.data = arguments.image.data + image_index * arguments.image_stride_bytes;
    row.top = row_index % arguments.output_height * row.vertical.stride - arguments.pad_top;
    row.left = x * row.horizontal.stride - arguments.pad_left;
    row.width = std::min(kMaxBlockWidth, arguments.output_width - x);
    const int64_t first_pixel = row_index * arguments.output_width + x;
    kernels_.convolve_row(row, arguments.epilogue, arguments.output.skip_rows(first_pixel));
    arguments.apply_post_ops({first_pixel, row.width}, columns);
  }

 private:
  int64_t table_bytes() const {
    return geometry_.tap_count() * DepthwiseRow::kGroupPixels * sizeof(const float*);
  }

  const FloatDepthwise& kernels_;
  ConvGeometry geometry_;
  // [tap][channel].
  Tensor weights_;
};

}  // namespace

PackedDepthwise pack_float_depthwise(const Tensor& weight, const ConvGeometry& geometry) {
  return {std::make_unique<FloatDepthwiseAlgorithm>(weight, geometry),
          {},
          get_kernels<FloatGemm>().layout};
}

}  // namespace qops
