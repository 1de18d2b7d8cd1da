// WinogradAlgorithm divides the output into blocks of tiles and lays out their workspace. Its two
// subclasses supply the weights and the cost model of one operand type.
#include "ops/winograd/winograd.h"

#include <cstring>

#include "base/thread_count.h"
#include "kernels/winograd/winograd.h"
#include "ops/gemm/input_tile.h"

namespace qops {
namespace {

constexpr int64_t kProductCount = WinogradTile::kProductCount;
constexpr int64_t kTileOutputs = WinogradTile::kOutputSize, kTileInputs = WinogradTile::kInputSize;
constexpr WindowAxis kThreeTaps = {3, 1, 1};
// Transformed weights take eight times the memory of int8 weights. Beyond this size, streaming them
// from memory takes longer than they save.
constexpr int64_t kMaxWeightBytes = 5 << 20;
constexpr int64_t kResidentWeightBytes = 384 << 10;
// A float layer transforms its weights once per block, so it uses blocks of this size.
constexpr int64_t kMaxBlockTiles = 60;
// With fewer input or output channels, the float transforms cost most of what they save.
constexpr int64_t kMinFloatChannels = 17;

// Costs are in vector operations per vector of output channels, transforms included.
double estimate_tile_cost(const ConvGeometry& geometry, int kr) {
  return kProductCount * ceil_div(geometry.input_channels, kr) + 200 +
         140.0 / kr * geometry.input_channels / geometry.output_channels;
}

double estimate_direct_pixel_cost(const ConvGeometry& geometry, int kr) {
  return 9.0 * geometry.input_channels / kr + 3;
}

bool has_float16_weights(const PackedMatrix& matrix) {
  return matrix.layout().rhs_k_group_bytes == 2;
}

int64_t count_tiles(const LayerArguments& arguments) {
  return arguments.image_count * ceil_div(arguments.output_height, kTileOutputs) *
         ceil_div(arguments.output_width, kTileOutputs);
}

WinogradTile locate_tile(const LayerArguments& arguments, int64_t index) {
  const int64_t height = arguments.output_height, width = arguments.output_width;
  const int64_t horizontal_tile_count = ceil_div(width, kTileOutputs);
  const int64_t vertical_tile_count = ceil_div(height, kTileOutputs);
  const int64_t x = index % horizontal_tile_count * kTileOutputs;
  const int64_t y = index / horizontal_tile_count % vertical_tile_count * kTileOutputs;
  const int64_t image_index = index / horizontal_tile_count / vertical_tile_count;
  return {arguments.image.data + image_index * arguments.image_stride_bytes,
          y - arguments.pad_top,
          x - arguments.pad_left,
          (image_index * height + y) * width + x,
          static_cast<int>(std::min(kTileOutputs, height - y)),
          static_cast<int>(std::min(kTileOutputs, width - x))};
}

// Merges horizontally adjacent tiles into longer rows. `tiles` are consecutive.
void apply_tile_post_ops(const LayerArguments& arguments, std::span<const WinogradTile> tiles,
                         IndexRange columns) {
  for (size_t begin = 0, end; begin < tiles.size(); begin = end) {
    int64_t width = tiles[begin].width;
    for (end = begin + 1; end < tiles.size() && tiles[end].left > tiles[end - 1].left; ++end)
      width += tiles[end].width;
    for (int row = 0; row < tiles[begin].height; ++row) {
      arguments.apply_post_ops({tiles[begin].first_pixel + row * arguments.output_width, width},
                               columns);
    }
  }
}

// A block is TaskPlan::block_width consecutive tiles.
class WinogradAlgorithm : public AlternativeAlgorithm {
 public:
  TaskPlan make_plan(const LayerArguments& arguments) const final {
    const GemmLayout& layout = kernels_.layout;
    const int64_t tile_count = count_tiles(arguments), column_count = geometry_.output_channels;
    TaskPlan plan = {.block_height = 1, .group_width = column_count};
    const int thread_count = plan.thread_count = choose_thread_count(estimate_nanoseconds(
        layout, tile_count * layout.kr * estimate_tile_cost(geometry_, layout.kr) * column_count));
    const int64_t min_blocks = ceil_div(tile_count, get_max_block_tiles());
    const int64_t target_blocks =
        std::max(min_blocks, std::min(round_up(min_blocks, thread_count), tile_count / 16));
    plan.block_width = std::min(tile_count, round_up(ceil_div(tile_count, target_blocks), 2));
    plan.block_count = ceil_div(tile_count, plan.block_width);
    const int64_t chunk_count =
        thread_count == 1 ? 1 : ceil_div(4 * thread_count, plan.block_count);
    plan.chunk_width = round_up(ceil_div(column_count, chunk_count), layout.nr);
    plan.workspace_bytes = kStateBytes<State> + get_input_bytes(plan) +
                           kProductCount * get_product_stride(plan, 4 * layout.nr) +
                           (1 + kProductCount) * pixel_bytes();
    return plan;
  }

  void initialize_workspace(const LayerArguments& arguments, const TaskPlan& plan,
                            std::byte* workspace) const final {
    State& state = *new (workspace) State;
    for (int64_t i = 0; i < plan.block_width; ++i) state.tile_offsets[i] = i * slice_bytes();
    WinogradBlock& block = state.block;
    block = {arguments.image, geometry_.input_channels, arguments.output_width,
             state.accepted_tiles};
    block.input_tile_offsets = state.tile_offsets;
    block.column_sums = direct_.column_sums().total.data();
    block.has_float16_weights = has_float16_weights(direct_);
    block.inputs = workspace + kStateBytes<State>;
    block.input_product_stride_bytes = get_product_stride(plan, slice_bytes());
    block.accumulators = block.inputs + get_input_bytes(plan);
    block.accumulator_product_stride_bytes = get_product_stride(plan, 4 * kernels_.layout.nr);
    std::byte* const padding_pixel =
        block.accumulators + kProductCount * block.accumulator_product_stride_bytes;
    std::memset(padding_pixel, block.image.padding_value, pixel_bytes());
    block.padding_pixel = padding_pixel;
    state.direct_input = padding_pixel + pixel_bytes();
  }

  void run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block_index,
                IndexRange columns, std::byte* workspace) const final {
    State& state = get_state<State>(workspace);
    WinogradBlock& block = state.block;
    const int64_t first_tile = block_index * plan.block_width;
    const int64_t tile_count = std::min(plan.block_width, count_tiles(arguments) - first_tile);
    if (std::exchange(state.transformed_block, block_index) != block_index) {
      block.tile_count = 0;
      for (int64_t i = 0; i < tile_count; ++i) {
        const WinogradTile& tile = state.tiles[i] = locate_tile(arguments, first_tile + i);
        state.is_accepted[i] = accepts_tile(block, tile);
        if (state.is_accepted[i]) state.accepted_tiles[block.tile_count++] = tile;
      }
      kernels_.transform_inputs(block);
    }
    if (block.tile_count > 0)
      kernels_.multiply(block, get_weights(columns), arguments.epilogue, arguments.output);
    for (int64_t i = 0; i < tile_count; ++i) {
      if (!state.is_accepted[i])
        convolve_directly(arguments, state.tiles[i], columns, state.direct_input);
    }
    if (!arguments.post_ops.empty())
      apply_tile_post_ops(arguments, {state.tiles, size_t(tile_count)}, columns);
  }

 protected:
  // The transformed inputs are stored in slices of `slice_channels` channels.
  WinogradAlgorithm(const WinogradKernels& kernels, const ConvGeometry& geometry,
                    const PackedMatrix& direct, int64_t slice_channels)
      : kernels_(kernels), geometry_(geometry), direct_(direct), slice_channels_(slice_channels) {}

  // At most kMaxBlockTiles.
  virtual int64_t get_max_block_tiles() const = 0;
  virtual PackedRhs get_weights(IndexRange columns) const = 0;
  // Only a float layer may reject a tile.
  virtual bool accepts_tile(const WinogradBlock&, const WinogradTile&) const { return true; }

  const WinogradKernels& kernels_;
  const ConvGeometry geometry_;
  const PackedMatrix& direct_;

 private:
  struct State {
    WinogradBlock block;
    // All tiles of the block, and those that Winograd's method computes.
    WinogradTile tiles[kMaxBlockTiles], accepted_tiles[kMaxBlockTiles];
    bool is_accepted[kMaxBlockTiles];
    int64_t tile_offsets[kMaxBlockTiles];
    // Holds the input pixels of one rejected tile.
    std::byte* direct_input;
    int64_t transformed_block = -1;
  };

  // An odd number of cache lines between products distributes them over the cache sets.
  static int64_t get_product_stride(const TaskPlan& plan, int64_t tile_bytes) {
    return round_up(plan.block_width * tile_bytes, kCacheLineBytes) | kCacheLineBytes;
  }

  int64_t pixel_bytes() const {
    return geometry_.input_channels * kernels_.layout.source_element_bytes();
  }
  int64_t slice_bytes() const { return slice_channels_ * kernels_.layout.element_bytes(); }

  int64_t get_input_bytes(const TaskPlan& plan) const {
    return ceil_div(geometry_.input_channels, slice_channels_) * kProductCount *
           get_product_stride(plan, slice_bytes());
  }

  // Computes `columns` of a float `tile` with the GEMM, from a copy of its input in `buffer`.
  void convolve_directly(const LayerArguments& arguments, const WinogradTile& tile,
                         IndexRange columns, std::byte* buffer) const {
    Image image = arguments.image;
    image.data = tile.image_data;
    const int64_t row_stride_bytes = kTileInputs * pixel_bytes();
    const TileAxis axis(kThreeTaps);
    pack_input_tile(direct_.kernels(), image, geometry_.input_channels,
                    {{axis, axis}, tile.top, tile.left, tile.height + 2, tile.width + 2}, buffer,
                    row_stride_bytes);
    OutputView output = arguments.output;
    int64_t row_offsets[kTileOutputs * kTileOutputs], row_indices[kTileOutputs * kTileOutputs];
    for (int i = 0; i < tile.height * tile.width; ++i) {
      const int y = i / tile.width, x = i % tile.width;
      const int64_t pixel = tile.first_pixel + y * arguments.output_width + x;
      row_offsets[i] = y * row_stride_bytes + x * pixel_bytes();
      row_indices[i] = output.row_indices ? output.row_indices[pixel] : pixel;
    }
    output.row_indices = row_indices;
    Epilogue epilogue = arguments.epilogue;
    // The raw epilogue ignores `row_indices`.
    if (epilogue.kind == EpilogueKind::raw) epilogue.kind = EpilogueKind::float32;
    const int64_t segment_offsets[] = {0, row_stride_bytes, 2 * row_stride_bytes};
    direct_.kernels().multiply({buffer, row_offsets, tile.height * tile.width, segment_offsets,
                                std::ssize(segment_offsets), direct_.k_group_count()},
                               direct_.get_columns(columns), epilogue, output);
  }

  const int64_t slice_channels_;
};

class IntegerWinogradAlgorithm final : public WinogradAlgorithm {
 public:
  IntegerWinogradAlgorithm(const IntegerWinograd& kernels, const RhsSource& source,
                           const ConvGeometry& geometry, const PackedMatrix& direct)
      : WinogradAlgorithm(kernels, geometry, direct,
                          round_up(geometry.input_channels, 2 * kernels.layout.lanes)),
        k_group_count_(ceil_div(geometry.input_channels, kernels.layout.kr)),
        weight_bytes_(kernels.layout.get_packed_bytes(kProductCount * k_group_count_,
                                                      geometry.output_channels)),
        packed_weights_(allocate(weight_bytes_)) {
    const GemmLayout& layout = kernels.layout;
    for_each_panel_source(source, layout, make_k_order(source, k_group_count_ * layout.kr),
                          layout.get_packed_bytes(geometry.tap_count() * k_group_count_, layout.nr),
                          [&](const PanelSource& panel, int64_t column, std::byte* scratch) {
                            kernels.pack_weights(panel, scratch, get_panel(column));
                          });
  }

  const char* name() const override { return "int8 winograd"; }

  bool is_profitable(const LayerArguments& arguments) const override {
    const int direct_kr = direct_.layout().kr;
    // Streaming the weights takes as long as this many tiles. Threads share the memory bandwidth,
    // which matters with the widest vectors.
    const int min_tile_count =
        direct_kr * std::max(4, get_thread_limit() > 1 ? kernels_.layout.lanes / 2 : 0);
    const int64_t tile_count = std::max<int64_t>(
        count_tiles(arguments), weight_bytes_ > kResidentWeightBytes ? min_tile_count : 4);
    return tile_count * estimate_tile_cost(geometry_, kernels_.layout.kr) <
           arguments.pixel_count() * estimate_direct_pixel_cost(geometry_, direct_kr);
  }

 private:
  // A block's transformed inputs and accumulators should stay in L2.
  int64_t get_max_block_tiles() const override {
    return weight_bytes_ <= kResidentWeightBytes ? 12 : 30;
  }

  PackedRhs get_weights(IndexRange columns) const override {
    return {get_panel(columns.first), columns.first, columns.count};
  }

  std::byte* get_panel(int64_t column) const {
    return static_cast<std::byte*>(packed_weights_.get()) +
           kKGroupBytes * kProductCount * k_group_count_ * column;
  }

  int64_t k_group_count_, weight_bytes_;
  std::shared_ptr<void> packed_weights_;
};

class FloatWinogradAlgorithm final : public WinogradAlgorithm {
 public:
  FloatWinogradAlgorithm(const FloatWinograd& kernels, const ConvGeometry& geometry,
                         const PackedMatrix& direct)
      : WinogradAlgorithm(kernels, geometry, direct, FloatWinograd::kSliceChannels),
        float_kernels_(kernels) {}

  const char* name() const override { return "float winograd"; }

  // Ignores the arguments, so that an image's result does not depend on the batch size.
  bool is_profitable(const LayerArguments&) const override { return true; }

 private:
  int64_t get_max_block_tiles() const override { return kMaxBlockTiles; }

  PackedRhs get_weights(IndexRange columns) const override { return direct_.get_columns(columns); }

  bool accepts_tile(const WinogradBlock& block, const WinogradTile& tile) const override {
    return float_kernels_.accepts_tile(block, tile);
  }

  const FloatWinograd& float_kernels_;
};

std::unique_ptr<const AlternativeAlgorithm> pack_integer_winograd(RhsSource source,
                                                                  const ConvGeometry& geometry,
                                                                  const PackedMatrix& direct) {
  const IntegerWinograd& kernels = get_kernels<IntegerWinograd>();
  // Arm, the target with an lhs_offset, multiplies int8 four times as fast as int16.
  if (source.zero_points || direct.layout().lhs_offset != 0 ||
      2 * kProductCount * geometry.input_channels * geometry.output_channels > kMaxWeightBytes ||
      estimate_tile_cost(geometry, kernels.layout.kr) >
          14 * estimate_direct_pixel_cost(geometry, direct.layout().kr)) {
    return nullptr;
  }
  const ColumnSums& sums = direct.column_sums();
  for (int64_t channel = 0; channel < geometry.output_channels; ++channel) {
    const int64_t absolute_sum = 2 * int64_t{sums.positive[channel]} - sums.total[channel];
    if (absolute_sum >= IntegerWinograd::kWeightSumLimit) return nullptr;
  }
  source.segment_count = geometry.tap_count();
  return std::make_unique<IntegerWinogradAlgorithm>(kernels, source, geometry, direct);
}

std::unique_ptr<const AlternativeAlgorithm> make_float_winograd(const ConvGeometry& geometry,
                                                                const PackedMatrix& direct) {
  const FloatWinograd& kernels = get_kernels<FloatWinograd>();
  if (std::min(geometry.input_channels, geometry.output_channels) < kMinFloatChannels ||
      !kernels.accepts_weights(direct.get_columns({0, geometry.output_channels}),
                               geometry.input_channels, has_float16_weights(direct))) {
    return nullptr;
  }
  return std::make_unique<FloatWinogradAlgorithm>(kernels, geometry, direct);
}

}  // namespace

std::unique_ptr<const AlternativeAlgorithm> pack_winograd(RhsSource source,
                                                          const ConvGeometry& geometry,
                                                          const PackedMatrix& direct) {
  if (geometry.axes != std::array{kThreeTaps, kThreeTaps} || geometry.group_count != 1 ||
      geometry.output_channels == 0) {
    return nullptr;
  }
  return direct.layout().is_float() ? make_float_winograd(geometry, direct)
                                    : pack_integer_winograd(std::move(source), geometry, direct);
}

}  // namespace qops
