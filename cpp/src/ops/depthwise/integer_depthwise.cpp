#include <cstring>

#include "kernels/depthwise/integer_depthwise.h"
#include "ops/depthwise/depthwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// The packed input and the accumulators of one column block should stay in L1.
constexpr int64_t kL1WorkspaceBytes = 20 << 10;
// Beyond this horizontal stride or dilation, the input columns that no tap reads are not packed.
constexpr int64_t kMaxPackedGap = 32;

// Returns the weights minus their zero points, as [channel][tap].
std::vector<int32_t> widen_weights(const RhsSource& source) {
  const Tensor weights = make_contiguous(source.values);

  std::vector<int32_t> values(weights.size());
  const int64_t tap_count = source.tap_count();
  for (int64_t channel = 0; channel < weights.dim(0); ++channel) {
    const int zero_point = 128 + (source.zero_points ? source.zero_points[channel] : 0);
    for (int64_t i = channel * tap_count; i < (channel + 1) * tap_count; ++i)
      values[i] = (weights.data<uint8_t>()[i] ^ get_sign_xor_mask(weights.dtype())) - zero_point;
  }
  return values;
}

class IntegerDepthwiseAlgorithm final : public Algorithm {
 public:
  IntegerDepthwiseAlgorithm(const ConvGeometry& geometry, const std::vector<int32_t>& weights,
                            const DepthwiseKernel& kernel)
      : kernel_(kernel),
        channel_count_(geometry.output_channels),
        vertical_(geometry.axes[0]),
        horizontal_(geometry.axes[1]),
        window_row_groups_(ceil_div(vertical_.kernel, kernel.layout.kr)) {
    const int kr = kernel.layout.kr;
    std::vector<int64_t> shifts;
    const bool rows_share_input = vertical_.dilation == 1 && vertical_.stride < vertical_.kernel;
    for (; tile_.row_count < (rows_share_input ? DepthwiseTile::kMaxRows : 1); ++tile_.row_count) {
      const int64_t top = tile_.row_count * vertical_.stride, shift = top % kr;
      if (shift + vertical_.kernel > window_row_groups_ * kr) break;
      const int64_t index = std::ranges::find(shifts, shift) - shifts.begin();
      if (index == std::ssize(shifts)) shifts.push_back(shift);
      tile_.rows[tile_.row_count] = {top / kr, index};
    }
    tile_.shift_count = std::ssize(shifts);
    tile_.tap_count = window_row_groups_ * horizontal_.kernel;
    tile_.row_dilation = vertical_.dilation;
    tile_.span_count = has_span_per_tap() ? horizontal_.kernel : 1;
    tile_.span_stride = horizontal_.dilation;
    tile_.packed_pixel_stride = horizontal_.stride * kernel.block_columns;
    pack_weights(weights, shifts);
  }

  const char* name() const override { return "int8 depthwise"; }

  TaskPlan make_plan(const LayerArguments& arguments) const override {
    const int64_t packed_rows = get_row_group_count(tile_.row_count) * tile_.span_count;
    const int64_t max_width =
        (kL1WorkspaceBytes / (4 * kernel_.block_columns) - packed_rows * get_span_width(0)) /
        (packed_rows * horizontal_.stride + accumulator_rows());
    const int64_t width = arguments.output_width;
    const int64_t horizontal_block_count = ceil_div(width, std::max<int64_t>(max_width, 12));
    TaskPlan plan = {.block_height = tile_.row_count,
                     .group_width = channel_count_,
                     .chunk_width = channel_count_};
    plan.block_width = horizontal_.stride > kMaxPackedGap
                           ? 1
                           : std::min(width, round_up(ceil_div(width, horizontal_block_count), 4));
    plan.block_count = arguments.image_count *
                       ceil_div(arguments.output_height, plan.block_height) *
                       ceil_div(width, plan.block_width);
    plan.thread_count = choose_thread_count(estimate_nanoseconds(
        kernel_.layout,
        double(arguments.pixel_count()) *
            double(channel_count_ * (2 * vertical_.kernel * horizontal_.kernel + 20))));
    const int64_t pixel_count = multiply_sizes(packed_rows, get_span_width(plan.block_width)) +
                                accumulator_rows() * plan.block_width;
    plan.workspace_bytes = kStateBytes<State> + offset_table_bytes() +
                           multiply_sizes(pixel_count, 4 * kernel_.block_columns);
    return plan;
  }

  void initialize_workspace(const LayerArguments& arguments, const TaskPlan& plan,
                            std::byte* workspace) const override {
    State& state = *new (workspace) State{tile_, ceil_div(arguments.output_width, plan.block_width),
                                          ceil_div(arguments.output_height, plan.block_height)};
    DepthwiseTile& tile = state.tile;
    tile.image = arguments.image;
    tile.output_width = arguments.output_width;
    tile.packed_span_stride = get_span_width(plan.block_width) * kernel_.block_columns;
    tile.row_group_stride = tile.span_count * tile.packed_span_stride;
    auto* offset = reinterpret_cast<int64_t*>(workspace + kStateBytes<State>);
    tile.tap_offsets = offset;
    tile.packed_input =
        reinterpret_cast<int32_t*>(workspace + kStateBytes<State> + offset_table_bytes());
    tile.accumulators =
        tile.packed_input + get_row_group_count(tile.row_count) * tile.row_group_stride;
    const int64_t tap_stride =
        has_span_per_tap() ? tile.packed_span_stride : horizontal_.dilation * kernel_.block_columns;
    for (int64_t row_group = 0; row_group < window_row_groups_; ++row_group) {
      for (int64_t x = 0; x < horizontal_.kernel; ++x)
        *offset++ = row_group * tile.row_group_stride + x * tap_stride;
    }
  }

  void run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                IndexRange columns, std::byte* workspace) const override {
    auto& [tile, horizontal_block_count, vertical_block_count] = get_state<State>(workspace);
    const int64_t x = block % horizontal_block_count * plan.block_width;
    const int64_t y = block / horizontal_block_count % vertical_block_count * plan.block_height;
    const int64_t image_index = block / horizontal_block_count / vertical_block_count;
    tile.image.data = arguments.image.data + image_index * arguments.image_stride_bytes;
    tile.top = y * vertical_.stride - arguments.pad_top;
    tile.left = x * horizontal_.stride - arguments.pad_left;
    tile.row_count = std::min(plan.block_height, arguments.output_height - y);
    tile.row_group_count = get_row_group_count(tile.row_count);
    tile.width = std::min(plan.block_width, arguments.output_width - x);
    tile.span_width = get_span_width(tile.width);
    const int64_t pixel = (image_index * arguments.output_height + y) * arguments.output_width + x;
    kernel_.convolve(tile, {static_cast<std::byte*>(packed_weights_.get()), 0, channel_count_},
                     arguments.epilogue, arguments.output.skip_rows(pixel));
    for (int64_t row = 0; row < tile.row_count; ++row)
      arguments.apply_post_ops({pixel + row * arguments.output_width, tile.width}, columns);
  }

 private:
  struct State {
    DepthwiseTile tile;
    int64_t horizontal_block_count, vertical_block_count;
  };

  bool has_span_per_tap() const { return horizontal_.dilation > kMaxPackedGap; }
  int64_t accumulator_rows() const { return kernel_.buffers_accumulators ? tile_.row_count : 0; }
  int64_t offset_table_bytes() const { return round_up(8 * tile_.tap_count, kCacheLineBytes); }

  int64_t get_span_width(int64_t output_count) const {
    return (has_span_per_tap() ? WindowAxis{1, horizontal_.stride} : horizontal_)
        .get_input_span(output_count);
  }

  int64_t get_row_group_count(int64_t row_count) const {
    return tile_.rows[row_count - 1].first_row_group + window_row_groups_;
  }

  void pack_weights(const std::vector<int32_t>& weights, const std::vector<int64_t>& shifts) {
    const GemmLayout& layout = kernel_.layout;
    const int64_t height = vertical_.kernel, width = horizontal_.kernel;
    const int64_t k_group_count = tile_.shift_count * tile_.tap_count;
    const int64_t bytes = layout.get_packed_bytes(k_group_count, channel_count_);
    const int element_bits = 8 * layout.element_bytes();
    packed_weights_ = allocate(bytes);
    std::memset(packed_weights_.get(), 0, bytes);
    for (int64_t channel = 0; channel < channel_count_; ++channel) {
      const int64_t first = channel / layout.nr * layout.nr;
      const int64_t panel_width =
          round_up(std::min<int64_t>(layout.nr, channel_count_ - first), layout.lanes);
      uint32_t* const column =
          static_cast<uint32_t*>(packed_weights_.get()) + k_group_count * first + (channel - first);
      for (int64_t shift_index = 0; shift_index < tile_.shift_count; ++shift_index) {
        for (int64_t y = 0; y < height; ++y) {
          const int64_t shifted_row = y + shifts[shift_index];
          const int64_t k_group = shift_index * tile_.tap_count + shifted_row / layout.kr * width;
          const int bit_offset = static_cast<int>(shifted_row % layout.kr) * element_bits;
          for (int64_t x = 0; x < width; ++x) {
            const auto weight = static_cast<uint32_t>(weights[(channel * height + y) * width + x]);
            column[(k_group + x) * panel_width] |= (weight & ~0u >> (32 - element_bits))
                                                   << bit_offset;
          }
        }
      }
    }
  }

  const DepthwiseKernel& kernel_;
  int64_t channel_count_;
  WindowAxis vertical_, horizontal_;
  int64_t window_row_groups_;
  // The fields that are equal for every call.
  DepthwiseTile tile_ = {};
  std::shared_ptr<void> packed_weights_;
};

}  // namespace

PackedDepthwise pack_integer_depthwise(const RhsSource& source, const ConvGeometry& geometry) {
  const std::vector<int32_t> weights = widen_weights(source);
  const bool fits_int8 = std::ranges::all_of(
      weights, [](int32_t weight) { return weight == static_cast<int8_t>(weight); });
  const IntegerDepthwise& kernels = get_kernels<IntegerDepthwise>();
  const DepthwiseKernel& kernel = fits_int8 ? kernels.int8_weights : kernels.int16_weights;
  ColumnSums sums = {ColumnArray<int32_t>(geometry.output_channels),
                     ColumnArray<int32_t>(geometry.output_channels)};
  const int32_t* weight = weights.data();
  for (int64_t channel = 0; channel < geometry.output_channels; ++channel) {
    for (const int32_t* end = weight + geometry.tap_count(); weight != end; ++weight) {
      sums.total[channel] += *weight;
      sums.positive[channel] += std::max(*weight, 0);
    }
  }
  return {std::make_unique<IntegerDepthwiseAlgorithm>(geometry, weights, kernel), std::move(sums),
          kernel.layout};
}

}  // namespace qops
