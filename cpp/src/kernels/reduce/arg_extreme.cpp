// The kernels of ArgMax and ArgMin.
#include "base/assert.h"
#include "base/visit.h"
#include "kernels/reduce/reduce.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

// 8-bit elements are widened to int32, so that a lane can hold a row index.
template <class T, class Extent>
QOPS_INLINE auto load_comparable(const T* source, Extent extent) {
  if constexpr (sizeof(T) == 1) {
    return load_widened(source, extent);
  } else {
    return load(source, extent);
  }
}

template <class T>
void locate_in_rows(int64_t* out, const MatrixView& in, const std::byte* extremes,
                    bool selects_last) {
  using V = Vector<T>;
  constexpr int kCount = kElementCount<V>;
  const int64_t columns = in.columns, step = selects_last ? -1 : 1;
  for (int64_t r = 0; r < in.rows; ++r) {
    const T* row = reinterpret_cast<const T*>(in.data) + r * in.row_stride;
    // A row holds NaN only if its extreme is NaN.
    const T extreme = reinterpret_cast<const T*>(extremes)[r];
    int64_t skipped_count = 0;
    for (; skipped_count + kCount < columns; skipped_count += kCount) {
      const V values =
          load(row + (selects_last ? columns - kCount - skipped_count : skipped_count));
      if (is_any_lane_set((I32)((values == extreme) | (values != values)))) break;
    }
    int64_t index = selects_last ? columns - 1 - skipped_count : skipped_count;
    // The bound holds even if another thread writes to the input.
    for (; skipped_count + 1 < columns && row[index] != extreme && row[index] == row[index];
         ++skipped_count) {
      index += step;
    }
    out[r] = index;
  }
}

template <class T>
void locate_in_columns(int64_t* out, const MatrixView& shared_in, ArgExtreme selection) {
  const MatrixView in = shared_in;
  QOPS_ASSERT(in.rows > 0 && in.rows <= INT32_MAX && in.columns <= kMaxStripBytes / 8);
  using V = decltype(load_comparable(static_cast<const T*>(nullptr), FullVector{}));
  using Indices = decltype(V{} == V{});
  using Index = ElementOf<Indices>;
  constexpr int kCount = kElementCount<V>;
  // XOR with this mask reverses the order of the values, which turns a minimum into a maximum.
  const Index order_mask = selection.is_max ? 0 : std::is_floating_point_v<T> ? INT32_MIN : -1;
  V extremes[kMaxStripBytes / 8 / kCount];
  Indices extreme_indices[kMaxStripBytes / 8 / kCount];
  // A tie selects the row that is visited first.
  for (int64_t visited_count = 0; visited_count < in.rows; ++visited_count) {
    const int64_t r = selection.selects_last ? in.rows - 1 - visited_count : visited_count;
    const T* row = reinterpret_cast<const T*>(in.data) + r * in.row_stride;
    const Indices index = splat(static_cast<Index>(r));
    for_each_vector<kCount>(in.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const V values = (V)((Indices)load_comparable(row + i, extent) ^ order_mask);
      const size_t v = static_cast<size_t>(i) / kCount;
      if (visited_count == 0) {
        extremes[v] = values, extreme_indices[v] = index;
        return;
      }
      const Indices keeps_extreme = (values <= extremes[v]) | (extremes[v] != extremes[v]);
      extremes[v] = keeps_extreme ? extremes[v] : values;
      extreme_indices[v] = keeps_extreme ? extreme_indices[v] : index;
    });
  }
  std::copy_n(reinterpret_cast<const Index*>(extreme_indices), in.columns, out);
}

ArgExtremeKernel find_kernel(DType dtype) {
  return visit_type(
      dtype, []<class T>(T) { return ArgExtremeKernel{locate_in_rows<T>, locate_in_columns<T>}; });
}

}  // namespace

const ArgExtremeKernels kArgExtremeKernels = {find_kernel};

QOPS_TARGET_END
