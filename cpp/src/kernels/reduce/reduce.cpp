#include "kernels/reduce/reduce.h"

#include "base/assert.h"
#include "base/visit.h"
#include "kernels/elementwise/combine.h"

QOPS_TARGET_BEGIN
namespace {

// Float minimum and maximum that are commutative in every bit: -0 is below +0, and NaN propagates.
// min() returns its second operand for equal or unordered operands, so the OR merges both.
struct FloatMinOp {
  QOPS_INLINE F32 operator()(F32 a, F32 b) const { return (F32)((U32)min(a, b) | (U32)min(b, a)); }
};

struct FloatMaxOp {
  QOPS_INLINE F32 operator()(F32 a, F32 b) const { return -FloatMinOp()(-a, -b); }
};

// The row count that one pass combines. More rows would evict each other from L1 at power-of-two
// strides.
constexpr int kRadix = 8;

template <class T, class Combine, BinaryOp kOp>
struct Reduction {
  using V = Vector<T>;
  static constexpr int kCount = kElementCount<V>;
  static constexpr int64_t kStripColumns = kMaxStripBytes / sizeof(T);
  // The distance between workspace buffers, which is not a multiple of the L1 way size.
  static constexpr int64_t kBufferStride = kStripColumns + 64 / sizeof(T);
  static constexpr bool kIsOrderSensitive =
      std::is_floating_point_v<T> && (kOp == BinaryOp::add || kOp == BinaryOp::mul);

  static QOPS_INLINE V get_identity() {
    using Limits = std::numeric_limits<T>;
    constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    constexpr T kLowest = Limits::has_infinity ? T(-Limits::infinity()) : Limits::min();
    if (kOp == BinaryOp::min || kOp == BinaryOp::max) {
      return splat(kOp == BinaryOp::min ? kHighest : kLowest);
    }
    return splat(T(kOp == BinaryOp::mul));
  }

  // Adding +0 turns a sum of -0 into +0, as a zero term from padding would.
  static QOPS_INLINE V normalize_zero(V total) {
    return kOp == BinaryOp::add ? total + T(0) : total;
  }

  // Combines load_term(k) for k = kFirst, kFirst + kStep, ... below `count` <= kLimit, in even-odd
  // order. Requires kFirst < count.
  template <int kLimit, int kFirst = 0, int kStep = 1, class LoadTerm>
  static QOPS_INLINE V combine_terms(int64_t count, const LoadTerm& load_term) {
    if constexpr (kFirst + kStep >= kLimit) {
      return load_term(kFirst);
    } else {
      const V even = combine_terms<kLimit, kFirst, 2 * kStep>(count, load_term);
      if (kFirst + kStep >= count) return even;
      return Combine()(even, combine_terms<kLimit, kFirst + kStep, 2 * kStep>(count, load_term));
    }
  }

  // Reduces each column of at most kRadix rows.
  [[gnu::noinline]] static void combine_rows(T* out, const T* in, int64_t rows, int64_t columns,
                                             int64_t stride) {
    const auto combine_vector = [=](int64_t i, auto extent, int64_t row_count) QOPS_LAMBDA {
      const auto load_row = [=](int r) QOPS_LAMBDA { return load(in + r * stride + i, extent); };
      store(out + i, normalize_zero(combine_terms<kRadix>(row_count, load_row)), extent);
    };
    if (columns < kCount) {
      if constexpr (sizeof(T) == 4) {
        return combine_vector(0, PartialVector{static_cast<int>(columns)}, rows);
      } else {
        // Partial loads of these types take many instructions, and their reductions accept any
        // order.
        const PartialVector extent = {static_cast<int>(columns)};
        V total = get_identity();
        QOPS_NO_UNROLL
        for (int64_t r = 0; r < rows; ++r) total = Combine()(total, load(in + r * stride, extent));
        return store(out, total, extent);
      }
    }
    int64_t i = 0;
    for (; rows == kRadix && i + kCount <= columns; i += kCount) {
      combine_vector(i, FullVector{}, kRadix);
    }
    // The last vector overlaps its predecessor.
    for (; i < columns; i += kCount) {
      combine_vector(std::min(i, columns - kCount), FullVector{}, rows);
    }
  }

  // Reduces each residue class of the row index into a buffer, and then combines the buffers.
  [[gnu::noinline]] static void reduce_strip(T* out, const T* in, int64_t rows, int64_t columns,
                                             int64_t stride, T* workspace) {
    if (rows <= kRadix) return combine_rows(out, in, rows, columns, stride);
    // The outermost level takes the remainder, so that the inner levels have the full radix.
    const int class_bits = (static_cast<int>(std::bit_width(uint64_t(rows - 1))) - 1) % 3 + 1;
    const int64_t class_count = 1 << class_bits;
    const int64_t buffer_stride = (columns + 2 * kCount - 1) / kCount * kCount;
    for (int64_t k = 0; k < class_count; ++k) {
      reduce_strip(workspace + k * buffer_stride, in + k * stride,
                   (rows - k + class_count - 1) >> class_bits, columns, stride * class_count,
                   workspace + class_count * buffer_stride);
    }
    combine_rows(out, workspace, class_count, columns, buffer_stride);
  }

  // Reduces the dense [rows, columns] matrix `in` to at most `max_rows` >= kRadix rows, with
  // the same column totals. Each pass treats `period` consecutive rows as one merged row.
  static QOPS_INLINE void reduce_row_count(const T*& in, int64_t& rows, int64_t columns,
                                           int64_t max_rows, T* workspace) {
    for (int pass = 0; rows > max_rows; ++pass) {
      int64_t period = std::max<int64_t>(std::bit_ceil(uint64_t(rows)) / kRadix, kRadix);
      while (period * columns > kStripColumns) period /= 2;
      if (period < 2) return;
      const int64_t width = period * columns,
                    merged_row_count = rows >> std::countr_zero(uint64_t(period));
      const int64_t remainder = (rows & (period - 1)) * columns;
      T *out = workspace + pass % 2 * kBufferStride, *buffers = workspace + 2 * kBufferStride;
      if (remainder) reduce_strip(out, in, merged_row_count + 1, remainder, width, buffers);
      reduce_strip(out + remainder, in + remainder, merged_row_count, width - remainder, width,
                   buffers);
      in = out, rows = period;
    }
  }

  // Combines `count` >= 1 vectors that are `stride` elements apart, in an unspecified order.
  static QOPS_INLINE V combine_strided_vectors(const T* in, int64_t count, int64_t stride) {
    V total = load(in);
    for (in += stride, --count; count >= 4; in += 4 * stride, count -= 4) {
      total = Combine()(
          total, combine_terms<4>(4, [=](int k) QOPS_LAMBDA { return load(in + k * stride); }));
    }
    QOPS_NO_UNROLL
    for (; count > 0; in += stride, --count) total = Combine()(total, load(in));
    return total;
  }

  // Finds each column's extreme in registers, for a dense matrix of at least kCount elements.
  // Vectors may overlap, since a repeated term does not change an extreme.
  static void find_narrow_extremes(T* out, const T* in, int rows, int columns) {
    if (columns >= kCount) {
      for (int i = 0; i < columns; i += kCount) {
        const int first = std::min(i, columns - kCount);
        store(out + first, combine_strided_vectors(in + first, rows, columns));
      }
      return;
    }
    // Each vector starts at a row, so lane i holds elements of column i % columns.
    const int stride = kCount / columns * columns, count = (rows * columns - kCount) / stride + 1;
    const PartialVector tail = {rows * columns - count * stride};
    V total = Combine()(combine_strided_vectors(in, count, stride),
                        fill_tail(load(in + count * stride, tail), get_identity(), tail));
    T lanes[2 * kCount];
    store(lanes, total);
    store(lanes + kCount, get_identity());
    for (int i = columns; i < stride; i += columns) total = Combine()(total, load(lanes + i));
    store(out, total, PartialVector{columns});
  }

  static void reduce_columns(std::byte* out, const MatrixView& matrix, std::byte* workspace_bytes) {
    QOPS_ASSERT(matrix.rows > 0 && matrix.columns <= kStripColumns);
    T* workspace = reinterpret_cast<T*>(workspace_bytes);
    const T* in = reinterpret_cast<const T*>(matrix.data);
    int64_t rows = matrix.rows;
    if constexpr (kOp == BinaryOp::min || kOp == BinaryOp::max) {
      const int64_t size = rows * matrix.columns;
      if (matrix.row_stride == matrix.columns && matrix.columns <= 4 * kCount && rows > kRadix &&
          size >= kCount && size <= kStripColumns) {
        return find_narrow_extremes(reinterpret_cast<T*>(out), in, static_cast<int>(rows),
                                    static_cast<int>(matrix.columns));
      }
    }
    if (matrix.row_stride == matrix.columns && matrix.columns <= kStripColumns / 16) {
      reduce_row_count(in, rows, matrix.columns, kRadix, workspace);
    }
    reduce_strip(reinterpret_cast<T*>(out), in, rows, matrix.columns, matrix.row_stride,
                 workspace + 2 * kBufferStride);
  }

  // The vectors of a row of `element_count` elements, of which only the last may be partial.
  struct RowVectors {
    QOPS_INLINE explicit RowVectors(int64_t element_count)
        : count((element_count + kCount - 1) / kCount),
          tail{static_cast<int>(element_count - (count - 1) * kCount)} {}

    QOPS_INLINE V load_last(const T* row) const {
      return fill_tail(load(row + (count - 1) * kCount, tail), get_identity(), tail);
    }

    int64_t count;
    PartialVector tail;
  };

  template <int kVectors>
  static QOPS_INLINE V combine_vectors(const V* vectors, int64_t stride = 1) {
    return combine_terms<kVectors>(kVectors,
                                   [=](int k) QOPS_LAMBDA { return vectors[k * stride]; });
  }

  // The first pass combines vectors j, j + period, ... into totals[j]. Each j has kTerms such
  // vectors, or one fewer if it is above the class of the row's last vector.
  template <int kTerms>
  static void reduce_rows_in_passes(T* out, const MatrixView matrix, int64_t period, V* totals) {
    const RowVectors vectors(matrix.columns);
    const int64_t last_class = (vectors.count - 1) & (period - 1), stride = period * kCount;
    for (int64_t r = 0; r < matrix.rows; ++r) {
      const T* row = reinterpret_cast<const T*>(matrix.data) + r * matrix.row_stride;
      const auto combine_class = [&](int64_t j, int term_count, V last_term) QOPS_LAMBDA {
        totals[j] = combine_terms<kRadix>(term_count, [&](int k) QOPS_LAMBDA {
          return k + 1 == kTerms ? last_term : load(row + j * kCount + k * stride);
        });
      };
      QOPS_NO_UNROLL
      for (int64_t j = 0; j < last_class; ++j) {
        combine_class(j, kTerms, load(row + j * kCount + (kTerms - 1) * stride));
      }
      combine_class(last_class, kTerms, vectors.load_last(row));
      QOPS_NO_UNROLL
      for (int64_t j = last_class + 1; j < period; ++j) combine_class(j, kTerms - 1, V{});
      int64_t count = period;
      while (count > 16) {
        count /= kRadix;
        QOPS_NO_UNROLL
        for (int64_t j = 0; j < count; ++j) totals[j] = combine_vectors<kRadix>(totals + j, count);
      }
      const V total = count == 2   ? combine_vectors<2>(totals)
                      : count == 4 ? combine_vectors<4>(totals)
                      : count == 8 ? combine_vectors<8>(totals)
                                   : combine_vectors<16>(totals);
      out[r] = normalize_zero(reduce_lanes(total, Combine()))[0];
    }
  }

  static void reduce_rows_pairwise(T* out, const MatrixView matrix, T* workspace) {
    const T* in = reinterpret_cast<const T*>(matrix.data);
    const RowVectors vectors(matrix.columns);
    if (matrix.columns > kRadix * kStripColumns) {
      for (int64_t r = 0; r < matrix.rows; ++r) {
        const T* row = in + r * matrix.row_stride;
        int64_t count = matrix.columns;
        reduce_row_count(row, count, 1, kStripColumns, workspace);
        reduce_rows_pairwise(out + r, {reinterpret_cast<const std::byte*>(row), 1, count, 0},
                             workspace);
      }
    } else if (vectors.count > kRadix) {
      constexpr std::array kKernelsByTermCount = {
          reduce_rows_in_passes<5>, reduce_rows_in_passes<6>, reduce_rows_in_passes<7>,
          reduce_rows_in_passes<8>};
      const auto period = static_cast<int64_t>(std::bit_ceil(uint64_t(vectors.count))) / kRadix;
      kKernelsByTermCount[(vectors.count - 1) / period - 4](
          out, matrix, period, reinterpret_cast<V*>(workspace + 2 * kBufferStride));
    } else {
      for (int64_t r = 0; r < matrix.rows; ++r, in += matrix.row_stride) {
        const V last = vectors.load_last(in);
        const V total = combine_terms<kRadix>(vectors.count, [&](int k) QOPS_LAMBDA {
          return k + 1 == vectors.count ? last : load(in + k * kCount);
        });
        out[r] = normalize_zero(reduce_lanes(total, Combine()))[0];
      }
    }
  }

  // A maximum is the negated minimum of the negated row. Vectors may overlap, since a repeated term
  // does not change an extreme.
  static QOPS_INLINE T find_float_extreme(const T* in, int64_t count) {
    const auto load_term = [=](int64_t i) QOPS_LAMBDA {
      return kOp == BinaryOp::max ? -load(in + i) : load(in + i);
    };
    const FloatMinOp minimum;
    V total = minimum(load_term(0), load_term(count - kCount));
    int64_t i = kCount;
    for (; i + 4 * kCount < count; i += 4 * kCount) {
      total =
          minimum(total, minimum(minimum(load_term(i), load_term(i + kCount)),
                                 minimum(load_term(i + 2 * kCount), load_term(i + 3 * kCount))));
    }
    for (; i + kCount < count; i += kCount) total = minimum(total, load_term(i));
    const T result = reduce_lanes(total, minimum)[0];
    return kOp == BinaryOp::max ? -result : result;
  }

  static void reduce_rows(std::byte* out_bytes, const MatrixView& shared_matrix,
                          std::byte* workspace) {
    const MatrixView matrix = shared_matrix;
    QOPS_ASSERT(matrix.columns == 0 || matrix.columns >= kMinReducedRowLength);
    T* out = reinterpret_cast<T*>(out_bytes);
    if (matrix.columns == 0) {
      std::fill_n(out, matrix.rows, T{get_identity()[0]});
    } else if constexpr (kIsOrderSensitive) {
      reduce_rows_pairwise(out, matrix, reinterpret_cast<T*>(workspace));
    } else {
      for (int64_t r = 0; r < matrix.rows; ++r) {
        const T* row = reinterpret_cast<const T*>(matrix.data) + r * matrix.row_stride;
        if constexpr (std::is_floating_point_v<T>) {
          out[r] = find_float_extreme(row, matrix.columns);
        } else {
          const auto load_term = [=](int64_t i, auto extent)
                                     QOPS_LAMBDA { return load(row + i, extent); };
          out[r] = reduce_ordered(matrix.columns, get_identity(), Combine(), load_term)[0];
        }
      }
    }
  }

  static constexpr ReductionKernel kKernel = {reduce_rows, reduce_columns};
};

ReductionKernel find_reduction(BinaryOp op, DType dtype) {
  return visit_type(dtype, [=]<class T>(T) {
    using Min = std::conditional_t<std::is_floating_point_v<T>, FloatMinOp, MinOp>;
    using Max = std::conditional_t<std::is_floating_point_v<T>, FloatMaxOp, MaxOp>;
    if (op == BinaryOp::add) return Reduction<WrappingType<T>, AddOp, BinaryOp::add>::kKernel;
    if (op == BinaryOp::mul) return Reduction<WrappingType<T>, MulOp, BinaryOp::mul>::kKernel;
    if (op == BinaryOp::min) return Reduction<T, Min, BinaryOp::min>::kKernel;
    return Reduction<T, Max, BinaryOp::max>::kKernel;
  });
}

}  // namespace

const ReduceKernels kReduceKernels = {find_reduction};

QOPS_TARGET_END
