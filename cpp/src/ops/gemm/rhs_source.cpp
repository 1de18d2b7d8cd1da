#include "ops/gemm/rhs_source.h"

#include "base/assert.h"
#include "kernels/movement/copy.h"
#include "ops/arguments.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// Copies `count` columns from `first` to `buffer`, as [channels, height, width][nr].
void gather_panel(const RhsSource& source, const Tensor& matrix, int64_t first, int64_t count,
                  int64_t nr, std::byte* buffer) {
  const Tensor& values = source.values;
  const int64_t item_size = values.item_size(), depth = source.depth() / source.groups_per_block;
  if (source.groups_per_block > 1) {
    // The off-diagonal blocks hold the zero point, which represents 0.
    for (int64_t i = 0; i < count; ++i) {
      const int zero_point = source.zero_points ? source.zero_points[first + i] : 0;
      const auto zero = std::byte(zero_point + 128 - get_sign_xor_mask(values.dtype()));
      for (int64_t k = 0; k < source.depth(); ++k) buffer[k * nr + i] = zero;
    }
  }
  const int64_t width = count / source.groups_per_block;
  for (int64_t block = 0; block < source.groups_per_block; ++block, first += width) {
    std::byte* const destination = buffer + block * (depth * nr + width) * item_size;
    if (matrix) {
      get_kernels<CopyKernels>().copy({destination, nr * item_size, item_size},
                                      {matrix.data() + first * matrix.stride(0) * item_size,
                                       matrix.stride(1) * item_size, matrix.stride(0) * item_size},
                                      depth, width, static_cast<int>(item_size));
    } else {
      const Tensor columns = values.sliced(0, first, width);
      copy({destination,
            values.dtype(),
            columns.shape(),
            {1, source.tap_count() * nr, values.dim(3) * nr, nr}},
           columns);
    }
  }
}

}  // namespace

ColumnArray<int32_t> make_rhs_zero_points(const QParams& params, int64_t column_count) {
  ColumnArray<int32_t> zero_points;
  for (int64_t column = 0; column < column_count; ++column) {
    if (const int zero_point = get_unsigned_zero_point(params, column) - 128) {
      if (!zero_points) zero_points = ColumnArray<int32_t>(column_count);
      zero_points[column] = zero_point;
    }
  }
  return zero_points;
}

std::vector<int64_t> make_k_order(const RhsSource& source, int64_t segment_length) {
  const int64_t tap_count = source.tap_count(), channel_count = source.channel_count();
  const int64_t segment_taps = tap_count / source.segment_count;
  QOPS_ASSERT(segment_taps * channel_count <= segment_length);
  std::vector<int64_t> k_order(source.segment_count * segment_length, -1);
  for (int64_t tap = 0; tap < tap_count; ++tap) {
    int64_t* const indices =
        k_order.data() + tap / segment_taps * segment_length + tap % segment_taps * channel_count;
    for (int64_t channel = 0; channel < channel_count; ++channel)
      indices[channel] = channel * tap_count + tap;
  }
  return k_order;
}

void for_each_panel_source(const RhsSource& source, const GemmLayout& layout,
                           const std::vector<int64_t>& k_order, int64_t scratch_bytes,
                           FunctionRef<void(const PanelSource&, int64_t, std::byte*)> body) {
  const Tensor& values = source.values;
  const int64_t group_count = source.group_count / source.groups_per_block;
  const int64_t group_width = values.dim(0) / group_count, item_size = values.item_size();
  QOPS_ASSERT(source.groups_per_block == 1 || (group_width <= layout.nr && item_size == 1));
  // Undefined if the strides of the K axes cannot be merged.
  const Tensor matrix =
      values.rank() == 2 ? values
                         : values.try_reshape({values.dim(0), values.dim(1) * source.tap_count()});
  const bool reads_in_place = matrix && matrix.stride(0) == 1 && source.groups_per_block == 1;
  const int64_t k_stride_bytes = (reads_in_place ? matrix.stride(1) : layout.nr) * item_size;
  std::vector<int64_t> k_offsets(k_order.size());
  std::ranges::transform(k_order, k_offsets.begin(), [&](int64_t k) {
    return k < 0 ? PanelSource::kZeroRow : k * k_stride_bytes;
  });
  const int64_t panels_per_group = ceil_div(group_width, layout.nr);
  const int64_t buffer_bytes =
      reads_in_place ? 0 : round_up(source.depth() * k_stride_bytes, kCacheLineBytes);
  const int thread_count =
      choose_thread_count(0.1 * static_cast<double>(values.size() * item_size));
  const uint8_t sign_xor_mask = values.dtype() == DType::uint8 ? 0x80 : 0;

  run_parallel_workers(
      group_count * panels_per_group, thread_count, buffer_bytes + scratch_bytes,
      [&](Worker& worker) {
        for (int64_t panel; worker.claim_task(panel);) {
          const int64_t offset = panel % panels_per_group * layout.nr;
          const int64_t first = panel / panels_per_group * group_width + offset;
          const int count = static_cast<int>(std::min<int64_t>(layout.nr, group_width - offset));
          if (!reads_in_place)
            gather_panel(source, matrix, first, count, layout.nr, worker.scratch);
          body({reads_in_place ? values.data() + first * item_size : worker.scratch,
                k_offsets.data(), std::ssize(k_order) / layout.kr, count, sign_xor_mask},
               first, worker.scratch + buffer_bytes);
        }
      });
}

}  // namespace qops
