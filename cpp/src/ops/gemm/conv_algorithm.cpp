#include "ops/gemm/conv_algorithm.h"

#include "ops/gemm/input_tile.h"
#include "ops/gemm/matrix_algorithm.h"

namespace qops {
namespace {

class ConvAlgorithm final : public Algorithm {
 public:
  ConvAlgorithm(const PackedMatrix& weights, const ConvGeometry& geometry)
      : weights_(weights), geometry_(geometry) {}

  const char* name() const override { return get_gemm_name(weights_.layout()); }

  TaskPlan make_plan(const LayerArguments& arguments) const override {
    // Beyond this, every stride gives the smallest blocks.
    const int64_t stride_area =
        std::min<int64_t>(geometry_.axes[0].stride * geometry_.axes[1].stride, 1 << 16);
    TaskPlan plan = plan_gemm_tasks(weights_, arguments, geometry_.input_channels * stride_area);
    plan.workspace_bytes =
        kStateBytes<State> +
        GemmWorkspace::get_bytes(weights_, plan.block_height * plan.block_width,
                                 choose_lhs_layout(arguments, plan).buffer_bytes);
    return plan;
  }

  void initialize_workspace(const LayerArguments& arguments, const TaskPlan& plan,
                            std::byte* workspace) const override {
    const LhsLayout layout = choose_lhs_layout(arguments, plan);
    const State& state =
        *new (workspace) State{layout,
                               {weights_, plan.block_height * plan.block_width, layout.buffer_bytes,
                                workspace + kStateBytes<State>}};
    const auto fill_offsets = [](int64_t* offsets, int64_t height, int64_t row_stride,
                                 int64_t width, int64_t column_stride) {
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) *offsets++ = y * row_stride + x * column_stride;
      }
    };
    const auto& [vertical, horizontal] = layout.axes;
    fill_offsets(state.workspace.row_offsets, plan.block_height,
                 vertical.output_stride() * layout.row_stride_bytes, plan.block_width,
                 horizontal.output_stride() * layout.pixel_stride_bytes);
    fill_offsets(state.workspace.segment_offsets, vertical.window.kernel,
                 vertical.tap_stride() * layout.row_stride_bytes, segments_per_kernel_row(),
                 horizontal.tap_stride() * layout.pixel_stride_bytes);
  }

  void run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                IndexRange columns, std::byte* workspace) const override {
    State& state = get_state<State>(workspace);
    if (std::exchange(state.loaded_block, block) != block)
      load_block(arguments, plan, block, state);
    const int64_t group = columns.first / weights_.group_width();
    if (std::exchange(state.prepared_group, group) != group) {
      IndirectLhs rows = state.rows;
      rows.data += group * (geometry_.input_channels / weights_.group_count()) *
                   weights_.layout().element_bytes();
      state.lhs = prepare_lhs(rows, weights_, arguments.image.unsigned_zero_point(),
                              geometry_.tap_count() > 1, state.workspace);
    }
    run_gemm(state.lhs, weights_, arguments.epilogue, arguments.output.skip_rows(state.first_pixel),
             columns);
    arguments.apply_post_ops({state.first_pixel, state.rows.row_count}, columns);
  }

 private:
  // How the kernel addresses a block's input: in the image, or in a packed tile.
  struct LhsLayout {
    bool is_packed;
    std::array<TileAxis, 2> axes;
    int64_t pixel_stride_bytes, row_stride_bytes, buffer_bytes;
  };

  struct State {
    LhsLayout layout;
    GemmWorkspace workspace;
    int64_t loaded_block = -1, prepared_group = -1, first_pixel = 0;
    // The loaded block's rows for group 0, and its prepared rows for `prepared_group`.
    IndirectLhs rows = {};
    PreparedLhs lhs = {};
  };

  int64_t segments_per_kernel_row() const {
    return weights_.segment_count() / geometry_.axes[0].kernel;
  }

  LhsLayout choose_lhs_layout(const LayerArguments& arguments, const TaskPlan& plan) const {
    const Image& image = arguments.image;
    const auto& [vertical, horizontal] = geometry_.axes;
    const int64_t pixel_bytes = geometry_.input_channels * weights_.layout().element_bytes();
    const bool is_padded = arguments.pad_top || arguments.pad_left ||
                           vertical.get_input_span(arguments.output_height) > image.height ||
                           horizontal.get_input_span(arguments.output_width) > image.width;
    const bool has_contiguous_segments =
        segments_per_kernel_row() == horizontal.kernel || image.pixel_stride_bytes == pixel_bytes;
    if (!is_padded && has_contiguous_segments && can_read_in_place(weights_, image.sign_xor_mask)) {
      return {false,
              {TileAxis(vertical), TileAxis(horizontal)},
              image.pixel_stride_bytes,
              image.row_stride_bytes,
              0};
    }
    // Omitting columns takes one call per span, so it must at least halve the tile.
    const TileAxis rows(vertical, plan.block_height, 1), columns(horizontal, plan.block_width, 2);
    const int64_t row_stride_bytes =
        round_up(multiply_sizes(columns.get_extent(plan.block_width), pixel_bytes), kKGroupBytes);
    return {true,
            {rows, columns},
            pixel_bytes,
            row_stride_bytes,
            multiply_sizes(rows.get_extent(plan.block_height), row_stride_bytes)};
  }

  void load_block(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                  State& state) const {
    const LhsLayout& layout = state.layout;
    const auto& [vertical, horizontal] = geometry_.axes;
    const int64_t horizontal_block_count = ceil_div(arguments.output_width, plan.block_width);
    const int64_t vertical_block_count = ceil_div(arguments.output_height, plan.block_height);
    const int64_t x = block % horizontal_block_count * plan.block_width;
    const int64_t y = block / horizontal_block_count % vertical_block_count * plan.block_height;
    const int64_t image_index = block / horizontal_block_count / vertical_block_count;
    const int64_t height = std::min(plan.block_height, arguments.output_height - y);
    const int64_t width = std::min(plan.block_width, arguments.output_width - x);
    state.first_pixel = (image_index * arguments.output_height + y) * arguments.output_width + x;
    state.prepared_group = -1;

    Image image = arguments.image;
    image.data += image_index * arguments.image_stride_bytes;
    const int64_t top = y * vertical.stride - arguments.pad_top;
    const int64_t left = x * horizontal.stride - arguments.pad_left;
    const GemmWorkspace& workspace = state.workspace;
    if (layout.is_packed) {
      const InputTile tile = {layout.axes, top, left, layout.axes[0].get_extent(height),
                              layout.axes[1].get_extent(width)};
      pack_input_tile(weights_.kernels(), image, geometry_.input_channels, tile,
                      workspace.lhs_buffer, layout.row_stride_bytes);
    }
    IndirectLhs& rows = state.rows;
    rows = {layout.is_packed
                ? workspace.lhs_buffer
                : image.data + top * layout.row_stride_bytes + left * layout.pixel_stride_bytes,
            workspace.row_offsets,
            height * width,
            workspace.segment_offsets,
            weights_.segment_count(),
            weights_.k_group_count()};
    // In a small image, padding is a large part of the windows of the first and last pixel rows.
    if (!weights_.layout().is_float() && vertical.kernel > 1 &&
        image.unsigned_zero_point() == weights_.layout().lhs_offset) {
      rows.zero_padding_segments = segments_per_kernel_row();
      rows.top_padding_end = top < 0 ? width : 0;
      rows.bottom_padding_begin =
          rows.row_count - (top + vertical.get_input_span(height) > image.height ? width : 0);
    }
  }

  const PackedMatrix& weights_;
  ConvGeometry geometry_;
};

}  // namespace

std::unique_ptr<const PackedMatrix> pack_conv_matrix(RhsSource source,
                                                     const ConvGeometry& geometry) {
  source.group_count = geometry.group_count;
  // Merges groups that are too narrow to fill a vector. Float groups stay separate, because the
  // zeros between them would turn one group's infinity into NaN in its neighbors.
  if (is_8bit(source.values.dtype())) {
    const int64_t group_width = std::max<int64_t>(geometry.output_channels / source.group_count, 1);
    source.groups_per_block = std::clamp<int64_t>(
        get_kernels<IntegerGemm>().layout.lanes / group_width, 1, source.group_count);
    while (source.group_count % source.groups_per_block != 0) --source.groups_per_block;
  }
  const bool has_contiguous_kernel_rows =
      source.group_count == source.groups_per_block && geometry.axes[1].dilation == 1;
  source.segment_count =
      has_contiguous_kernel_rows ? geometry.axes[0].kernel : geometry.tap_count();
  return std::make_unique<const PackedMatrix>(source);
}

std::unique_ptr<const Algorithm> make_conv_algorithm(const PackedMatrix& weights,
                                                     const ConvGeometry& geometry) {
  return std::make_unique<const ConvAlgorithm>(weights, geometry);
}

}  // namespace qops
