#include "ops/gemm/packed_matrix.h"

#include <cstring>

#include "base/assert.h"
#include "kernels/movement/copy.h"

namespace qops {
namespace {

const GemmKernels& choose_kernels(const RhsSource& source) {
  if (source.values.dtype() == DType::float16) return get_kernels<Float16Gemm>();
  if (!is_8bit(source.values.dtype())) return get_kernels<FloatGemm>();
  const IntegerGemm& kernels = get_kernels<IntegerGemm>();
  // A smaller product spends more on its norm bounds than 16-bit accumulators save.
  const bool suits_acc16 =
      source.values.dim(1) >= 24 && source.values.dim(0) / source.group_count >= 48;
  return kernels.acc16 && suits_acc16 ? *kernels.acc16 : kernels;
}

}  // namespace

PackedMatrix::PackedMatrix(const RhsSource& source)
    : kernels_(choose_kernels(source)),
      depth_(source.depth()),
      group_count_(source.group_count / source.groups_per_block),
      group_width_(source.values.dim(0) / group_count_),
      segment_count_(source.segment_count),
      k_group_count_(
          round_up(ceil_div(depth_ / segment_count_, layout().kr), kernels_.k_group_multiple)),
      group_bytes_(layout().get_packed_bytes(segment_count_ * k_group_count_, group_width_)),
      zero_points_(source.zero_points) {
  const int64_t ones_bytes =
      zero_points_ ? layout().get_packed_bytes(segment_count_ * k_group_count_, 1) : 0;
  owner_ = allocate(multiply_sizes(group_bytes_, group_count_) + ones_bytes);
  data_ = static_cast<std::byte*>(owner_.get());
  if (!layout().is_float())
    column_sums_ = {ColumnArray<int32_t>(column_count()), ColumnArray<int32_t>(column_count())};
  if (kernels_.compute_panel_bounds)
    panel_bounds_.resize(group_count_ * ceil_div(group_width_, layout().nr));

  const std::vector<int64_t> k_order = make_k_order(source, k_group_count_ * layout().kr);
  for_each_panel_source(
      source, layout(), k_order, 0, [&](const PanelSource& panel, int64_t column, std::byte*) {
        kernels_.pack_panel(panel, get_panel(column));
        if (!layout().is_float()) store_column_sums(panel, column);
        if (!kernels_.compute_panel_bounds) return;
        panel_bounds_[get_panel_index(column)] = kernels_.compute_panel_bounds(
            get_panel(column), segment_count_, k_group_count_, panel.column_count);
      });
  if (zero_points_) pack_ones_column(k_order);
  if (panel_bounds_.empty()) return;
  merged_bounds_ = zero_points_ ? ones_bounds_ : panel_bounds_[0];
  for (const NormBounds& bounds : panel_bounds_)
    merged_bounds_ = kernels_.merge_panel_bounds(merged_bounds_, bounds);
  if (segment_count_ == 1) compute_k_group_bounds();
}

PackedMatrix::PackedMatrix(const FloatMatrix& source, std::byte* storage)
    : kernels_(get_kernels<FloatGemm>()),
      depth_(source.row_count),
      group_count_(1),
      group_width_(source.column_count),
      segment_count_(1),
      k_group_count_(depth_),
      group_bytes_(layout().get_packed_bytes(depth_, group_width_)),
      data_(storage) {
  if (source.column_stride == 1 || group_width_ == 1) {
    static_cast<const FloatGemm&>(kernels_).pack_row_major(source.data, source.row_stride, depth_,
                                                           group_width_, data_);
    return;
  }
  // A float panel has no interleaving, so the copy kernel can transpose directly into it.
  for (int64_t column = 0; column < group_width_; column += layout().nr) {
    const int64_t width = std::min<int64_t>(layout().nr, group_width_ - column);
    const int64_t row_bytes = layout().get_packed_bytes(1, width);
    std::byte* const panel = data_ + kKGroupBytes * depth_ * column;
    if (row_bytes != 4 * width) std::memset(panel, 0, depth_ * row_bytes);
    auto* const first = const_cast<float*>(source.data + column * source.column_stride);
    get_kernels<CopyKernels>().copy(
        {panel, row_bytes, 4},
        {reinterpret_cast<std::byte*>(first), 4 * source.row_stride, 4 * source.column_stride},
        depth_, width, 4);
  }
}

int64_t PackedMatrix::get_float_storage_bytes(int64_t depth, int64_t column_count) {
  return round_up(get_kernels<FloatGemm>().layout.get_packed_bytes(depth, column_count),
                  kCacheLineBytes);
}

PackedRhs PackedMatrix::get_columns(IndexRange columns) const {
  QOPS_ASSERT(columns.first % group_width_ % layout().nr == 0 &&
              columns.first % group_width_ + columns.count <= group_width_);
  return {get_panel(columns.first), columns.first, columns.count,
          panel_bounds_.empty() ? nullptr : &panel_bounds_[get_panel_index(columns.first)]};
}

int64_t PackedMatrix::get_panel_index(int64_t column) const {
  return column / group_width_ * ceil_div(group_width_, layout().nr) +
         column % group_width_ / layout().nr;
}

std::byte* PackedMatrix::get_panel(int64_t column) const {
  return data_ + column / group_width_ * group_bytes_ +
         column % group_width_ * layout().rhs_k_group_bytes * segment_count_ * k_group_count_;
}

void PackedMatrix::store_column_sums(const PanelSource& source, int64_t first_column) {
  const int64_t padding = source.k_group_count * layout().kr - depth_;
  int32_t zeros[kColumnPadding] = {}, total[kColumnPadding], positive[kColumnPadding];
  const int32_t* const zero_points = zero_points_ ? &zero_points_[first_column] : zeros;
  kernels_.compute_column_sums(get_panel(first_column), source.k_group_count, source.column_count,
                               zero_points, total, positive);
  for (int i = 0; i < source.column_count; ++i) {
    column_sums_.total[first_column + i] = static_cast<int32_t>(total[i] - depth_ * zero_points[i]);
    column_sums_.positive[first_column + i] =
        static_cast<int32_t>(positive[i] - padding * std::max(-zero_points[i], 0));
  }
}

void PackedMatrix::compute_k_group_bounds() {
  const int64_t padded_count = round_up(k_group_count_, layout().lanes);
  k_group_bounds_storage_ = std::make_unique<int32_t[]>(2 * padded_count);
  k_group_bounds_ = {&k_group_bounds_storage_[0], &k_group_bounds_storage_[padded_count]};
  for (int64_t column = 0; column < column_count(); column += group_width_)
    kernels_.extend_k_group_bounds(get_columns({column, group_width_}), k_group_count_,
                                   k_group_bounds_);
  if (zero_points_) kernels_.extend_k_group_bounds(ones_column(), k_group_count_, k_group_bounds_);
}

void PackedMatrix::pack_ones_column(const std::vector<int64_t>& k_order) {
  std::vector<int64_t> k_offsets(k_order.size());
  std::ranges::transform(k_order, k_offsets.begin(),
                         [](int64_t k) { return k < 0 ? PanelSource::kZeroRow : 0; });
  const std::byte one{1};
  std::byte* const panel = data_ + size_bytes();
  kernels_.pack_panel({&one, k_offsets.data(), segment_count_ * k_group_count_, 1, 0}, panel);
  if (kernels_.compute_panel_bounds)
    ones_bounds_ = kernels_.compute_panel_bounds(panel, segment_count_, k_group_count_, 1);
}

}  // namespace qops
