#include "ops/elementwise/blocks.h"

#include <numeric>

#include "kernels/movement/copy.h"
#include "ops/loop_nest.h"

namespace qops {
namespace {

constexpr int kArrayCount = 1 + kMaxInputs;
using Nest = LoopNest<kArrayCount>;

constexpr int64_t kBufferBytes = 16 << 10;
// Rows shorter than this are merged into one.
constexpr int64_t kMinRowLength = 32;

constexpr int64_t kMinStreamedBytes = 32 << 20, kMinStreamedColumns = 8192;
// A row of this many elements is a whole number of vectors, whatever its type.
constexpr int64_t kVectorMultiple = 64;

// Passes a rectangle to the kernel in tiles. An array whose strides the kernel cannot read is
// copied through a buffer.
class BlockTiler {
 public:
  BlockTiler(const Nest& nest, const std::array<int, kArrayCount>& item_sizes,
             bool uses_streaming_stores)
      : column_strides_(nest.axes[0].stride_bytes),
        row_strides_(nest.axes[1].stride_bytes),
        item_sizes_(item_sizes),
        uses_streaming_stores_(uses_streaming_stores) {
    const int64_t columns = nest.axes[0].extent;
    merges_rows_ = columns < kMinRowLength && nest.axes[1].extent >= 16;
    for (int k = 0; k < kArrayCount; ++k) {
      const bool is_adjacent = column_strides_[k] == item_sizes[k] || columns == 1;
      const bool is_broadcast = column_strides_[k] == 0 && k > 0;
      is_buffered_[k] =
          item_sizes[k] && (!(is_adjacent || is_broadcast) ||
                            (merges_rows_ && row_strides_[k] != column_strides_[k] * columns));
      if (is_buffered_[k]) {
        max_buffered_item_size_ = std::max(max_buffered_item_size_, item_sizes[k]);
        transposes_ |= row_strides_[k] == item_sizes[k];
      }
      const bool is_dense =
          column_strides_[k] == item_sizes[k] && row_strides_[k] == column_strides_[k] * columns;
      is_periodic_ &= is_dense || (k > 0 && row_strides_[k] == 0);
    }
  }

  void run(const Nest::Pointers& data, int64_t rows, int64_t columns,
           FunctionRef<void(const Block&)> kernel) const {
    const int64_t group_size = choose_row_group_size(rows, columns);
    if (group_size > 1) return run_grouped(data, rows, columns, group_size, kernel);
    if (!max_buffered_item_size_) {
      Block block = make_block(data, 0, 0, rows, columns);
      block.uses_streaming_stores = uses_streaming_stores_ && columns >= kMinStreamedColumns;
      return kernel(block);
    }
    alignas(kCacheLineBytes) std::byte buffers[kArrayCount][kBufferBytes];
    const auto copy = get_kernels<CopyKernels>().copy;
    const int64_t capacity = kBufferBytes / max_buffered_item_size_;
    const int64_t width = std::min(columns, transposes_ ? capacity / 32 : capacity);
    const int64_t height = capacity / width / 16 ? capacity / width / 16 * 16 : capacity / width;
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        Block block = make_block(data, row, column, std::min(height, rows - row),
                                 std::min(width, columns - column));
        const int64_t tile_rows = block.rows, tile_columns = block.columns;
        const Plane out = {block.out.data, row_strides_[0], column_strides_[0]};
        const auto get_buffer_plane = [&](int k) {
          return Plane{buffers[k], tile_columns * item_sizes_[k], item_sizes_[k]};
        };
        for (int k = 0; k < kArrayCount; ++k) {
          if (!is_buffered_[k]) continue;
          Operand& operand = k ? block.in[k - 1] : block.out;
          // A broadcast row is still in its buffer from the previous tile.
          const bool is_buffer_current = row_strides_[k] == 0 && row > 0 && width == columns;
          if (k > 0 && !is_buffer_current) {
            copy(get_buffer_plane(k), {operand.data, row_strides_[k], column_strides_[k]},
                 tile_rows, tile_columns, item_sizes_[k]);
          }
          operand = {buffers[k], get_buffer_plane(k).row_stride_bytes, false};
        }
        if (merges_rows_) block.columns *= std::exchange(block.rows, 1);
        kernel(block);
        if (is_buffered_[0])
          copy(out, get_buffer_plane(0), tile_rows, tile_columns, item_sizes_[0]);
      }
    }
  }

 private:
  // Returns how many rows to merge into one so that the kernel has no tails, or 1 if merging is not
  // profitable.
  int64_t choose_row_group_size(int64_t rows, int64_t columns) const {
    if (!is_periodic_ || columns * column_strides_[0] != row_strides_[0]) return 1;
    int64_t group_size = kVectorMultiple / std::gcd(columns, kVectorMultiple);
    while (group_size * columns < 4 * kVectorMultiple && rows >= 32 * group_size) group_size *= 2;
    return rows >= 4 * group_size && group_size * columns * 8 <= kBufferBytes ? group_size : 1;
  }

  // An input with a row stride of 0 is replicated `group_size` times in a buffer.
  void run_grouped(const Nest::Pointers& data, int64_t rows, int64_t columns, int64_t group_size,
                   FunctionRef<void(const Block&)> kernel) const {
    alignas(kCacheLineBytes) std::byte buffers[kMaxInputs][kBufferBytes];
    Block blocks[] = {
        make_block(data, 0, 0, rows / group_size, group_size * columns),
        make_block(data, rows - rows % group_size, 0, 1, rows % group_size * columns)};
    blocks[0].out.row_stride_bytes *= group_size;
    for (int k = 1; k < kArrayCount; ++k) {
      blocks[0].in[k - 1].row_stride_bytes *= group_size;
      if (row_strides_[k] != 0 || column_strides_[k] == 0) continue;
      get_kernels<CopyKernels>().copy({buffers[k - 1], columns * item_sizes_[k], item_sizes_[k]},
                                      {data[k], 0, column_strides_[k]}, group_size, columns,
                                      item_sizes_[k]);
      for (Block& block : blocks) block.in[k - 1].data = buffers[k - 1];
    }
    for (const Block& block : blocks) {
      if (block.columns > 0) kernel(block);
    }
  }

  Block make_block(const Nest::Pointers& data, int64_t row, int64_t column, int64_t rows,
                   int64_t columns) const {
    Block block = {rows, columns, {}, {}};
    for (int k = 0; k < kArrayCount; ++k) {
      (k ? block.in[k - 1] : block.out) = {
          data[k] + row * row_strides_[k] + column * column_strides_[k], row_strides_[k],
          k > 0 && column_strides_[k] == 0};
    }
    return block;
  }

  std::array<int64_t, kArrayCount> column_strides_, row_strides_;
  std::array<int, kArrayCount> item_sizes_;
  bool uses_streaming_stores_;
  std::array<bool, kArrayCount> is_buffered_;
  int max_buffered_item_size_ = 0;
  bool merges_rows_, transposes_ = false;
  // Whether every array is dense or has a row stride of 0.
  bool is_periodic_ = true;
};

}  // namespace

Dims broadcast_shapes(const Dims& a, const Dims& b, const char* context) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (int reverse_axis = 1; reverse_axis <= std::min(a.size(), b.size()); ++reverse_axis) {
    const int64_t a_extent = a[a.size() - reverse_axis], b_extent = b[b.size() - reverse_axis];
    require(a_extent == b_extent || a_extent == 1 || b_extent == 1, context, "shapes ", a, " and ",
            b, " do not broadcast");
    shape[shape.size() - reverse_axis] = a_extent == 1 ? b_extent : a_extent;
  }
  return shape;
}

Tensor allocate_broadcast_output(DType dtype, std::initializer_list<const Tensor*> inputs) {
  const Tensor* largest = *inputs.begin();
  Dims shape;
  for (const Tensor* input : inputs) {
    shape = broadcast_shapes(shape, input->shape());
    if (input->size() > largest->size()) largest = input;
  }
  return Tensor::empty_like(*largest, dtype, shape);
}

void for_each_block(const Tensor& out, std::initializer_list<const Tensor*> inputs,
                    double nanoseconds_per_item, FunctionRef<void(const Block&)> kernel) {
  if (out.size() == 0) return;
  std::array<const Tensor*, kArrayCount> arrays = {&out};
  std::copy(inputs.begin(), inputs.end(), arrays.begin() + 1);
  std::array<int, kArrayCount> item_sizes = {};
  Nest nest(arrays);
  for (int k = 0; k < kArrayCount && arrays[k]; ++k) {
    item_sizes[k] = static_cast<int>(arrays[k]->item_size());
    // An input in another order is transposed in tiles, which needs its innermost axis as rows.
    for (int i = 2; i < nest.rank && std::abs(nest.axes[0].stride_bytes[k]) > item_sizes[k]; ++i) {
      if (nest.axes[i].stride_bytes[k] == item_sizes[k]) std::swap(nest.axes[1], nest.axes[i]);
    }
  }
  const BlockTiler tiler(nest, item_sizes, out.size() * out.item_size() >= kMinStreamedBytes);
  nest.for_each_rectangle(nanoseconds_per_item,
                          [&](const auto& data, int64_t rows, int64_t columns) {
                            tiler.run(data, rows, columns, kernel);
                          });
}

}  // namespace qops
