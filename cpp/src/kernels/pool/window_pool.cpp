// The vertical pass reduces the input rows under each output row into a line buffer, and the
// horizontal pass reduces along that line. Several lines are filled before any is read, so that no
// load waits for a store. Each pass has instances for 2, 3 and 5 taps, and 0 selects a run-time
// count.
#include "kernels/pool/window_pool.h"

#include "kernels/pool/pool_reducer.h"

QOPS_TARGET_BEGIN
namespace {

// Strides count elements.
struct VerticalPass {
  int64_t line_count, line_stride, element_count;
  // Between the windows of consecutive lines, and between the taps of one window.
  int64_t window_stride, slice_stride, row_stride;
  int64_t slice_count, row_count;
  int64_t prefetch_bytes;
  int32_t zero_point;
};

template <class Reducer, int kRows>
[[gnu::noinline]] void reduce_vertically(typename Reducer::Lane* line,
                                         const typename Reducer::Element* x,
                                         const VerticalPass& shared_pass) {
  const VerticalPass pass = shared_pass;
  typename Reducer::Lanes initial = Reducer::get_identity();
  if constexpr (std::is_same_v<typename Reducer::Lane, int32_t>) {
    initial -= static_cast<int32_t>(pass.slice_count * pass.row_count * pass.zero_point);
  }
  for (int64_t k = 0; k < pass.line_count; ++k, x += pass.window_stride, line += pass.line_stride) {
    for_each_vector<Reducer::kCount>(pass.element_count, [&](int64_t i, auto extent) QOPS_LAMBDA {
      auto total = initial;
      const auto add_tap = [&](const typename Reducer::Element* source) QOPS_LAMBDA {
        if (std::is_same_v<decltype(extent), FullVector>)
          prefetch_ahead(source, pass.prefetch_bytes);
        total = Reducer::combine(total, Reducer::load_lanes(source, extent));
      };
      if constexpr (kRows > 0) {
        unroll_loop<kRows>([&](int r) QOPS_LAMBDA { add_tap(x + i + r * pass.row_stride); });
      } else {
        QOPS_NO_UNROLL
        for (int64_t slice = 0; slice < pass.slice_count; ++slice) {
          const auto* source = x + i + slice * pass.slice_stride;
          QOPS_NO_UNROLL
          for (int64_t r = 0; r < pass.row_count; ++r) add_tap(source + r * pass.row_stride);
        }
      }
      store(line + i, fill_tail(total, Reducer::get_identity(), extent));
    });
  }
}

// Each line gives `span_count` spans of `span_length` adjacent outputs. A span is either the
// channels of one pixel or a row of pixels. Strides count elements.
struct HorizontalPass {
  int64_t line_stride, out_row_stride;
  int64_t span_count, span_length, span_stride;
  int64_t tap_count, tap_stride;
  // One for each output column of an average.
  const float* scales;
  bool is_span_one_pixel;
  PoolFormat format;
};

// Reduces the windows that start at a vector of adjacent elements.
template <class Reducer, int kTaps>
QOPS_INLINE typename Reducer::Lanes reduce_windows(const typename Reducer::Lane* source,
                                                   int64_t tap_count, int64_t tap_stride) {
  if constexpr (kTaps > 0) {
    auto total = load(source);
    unroll_loop<kTaps - 1>([&](int k) QOPS_LAMBDA {
      total = Reducer::combine(total, load(source + (k + 1) * tap_stride));
    });
    return total;
  } else {
    auto total = tap_count > 0 ? load(source) : Reducer::get_identity();
    QOPS_NO_UNROLL
    for (int64_t tap = 1; tap < tap_count; ++tap) {
      total = Reducer::combine(total, load(source + tap * tap_stride));
    }
    return total;
  }
}

// Consecutive outputs of a span start kStride elements apart.
template <class Reducer, int kTaps, int kStride>
[[gnu::noinline]] void reduce_horizontally(std::byte* out_bytes, const typename Reducer::Lane* line,
                                           int64_t line_count, const HorizontalPass& shared_pass) {
  using T = typename Reducer::Element;
  const HorizontalPass pass = shared_pass;
  const bool is_span_one_pixel = kStride == 1 && pass.is_span_one_pixel;
  for (int64_t k = 0; k < line_count; ++k, line += pass.line_stride) {
    T* out = reinterpret_cast<T*>(out_bytes) + k * pass.out_row_stride;
    for (int64_t span = 0; span < (kStride == 1 ? pass.span_count : 1);
         ++span, out += pass.span_length) {
      const auto compute_totals = [&](int64_t i) QOPS_LAMBDA {
        const auto* source = line + span * pass.span_stride + kStride * i;
        const auto totals = reduce_windows<Reducer, kTaps>(source, pass.tap_count, pass.tap_stride);
        if constexpr (kStride == 1) return totals;
        return unzip<0>(totals, reduce_windows<Reducer, kTaps>(source + Reducer::kCount,
                                                               pass.tap_count, pass.tap_stride));
      };
      if constexpr (Reducer::kIsAverage) {
        const F32 pixel_scale = splat(pass.scales[span]);
        write_averages<std::is_same_v<T, float>>(
            reinterpret_cast<std::byte*>(out), pass.span_length, pass.format,
            [&](int64_t i, auto) QOPS_LAMBDA {
              return __builtin_convertvector(compute_totals(i), F32) *
                     (is_span_one_pixel ? pixel_scale : load(pass.scales + i));
            });
      } else {
        for_each_vector<Reducer::kCount>(pass.span_length, [&](int64_t i, auto extent) QOPS_LAMBDA {
          store(out + i, compute_totals(i), extent);
        });
      }
    }
  }
}

// Writes the totals of `count` windows that start `stride` elements apart to adjacent `totals`.
template <class Reducer>
[[gnu::noinline]] void reduce_strided_windows(typename Reducer::Lane* totals,
                                              const typename Reducer::Lane* line, int64_t count,
                                              int64_t stride, int64_t tap_count,
                                              int64_t tap_stride) {
  const auto reduce_all_windows = [&](auto taps) QOPS_LAMBDA {
    for (int64_t i = 0; i <= (count - 1) * stride; i += Reducer::kCount) {
      store(totals + i, reduce_windows<Reducer, taps>(line + i, tap_count, tap_stride));
    }
  };
  tap_count == 5   ? reduce_all_windows(std::integral_constant<int, 5>())
  : tap_count == 3 ? reduce_all_windows(std::integral_constant<int, 3>())
                   : reduce_all_windows(std::integral_constant<int, 0>());
  for (; stride % 2 == 0; stride /= 2) {
    for (int64_t i = 0; 2 * i <= (count - 1) * stride; i += Reducer::kCount) {
      store(totals + i, unzip<0>(load(totals + 2 * i), load(totals + 2 * i + Reducer::kCount)));
    }
  }
  for (int64_t i = 1; stride > 1 && i < count; ++i) totals[i] = totals[i * stride];
}

// Writes the scale of each of the tile's columns, given the other axes' factor of the divisor.
void compute_column_scales(float* scales, const WindowPool& pool, const PoolTile& tile,
                           float divisor) {
  const PoolAxis& axis = pool.width;
  const int64_t first = tile.first_column, count = tile.end_column - first;
  const F32 interior_scale =
      splat(pool.format.compute_average_scale(divisor * static_cast<float>(axis.kernel)));
  for (int64_t i = 0; i < count; i += kLanes) store(scales + i, interior_scale);
  const auto set_border_scale = [&](int64_t i) QOPS_LAMBDA {
    scales[i] = pool.format.compute_average_scale(divisor *
                                                  axis.get_divisor(first + i, pool.counts_padding));
  };
  const int64_t low = pool.counts_padding ? -axis.padding.before : 0;
  const int64_t high = axis.input + (pool.counts_padding ? axis.padding.after : 0);
  for (int64_t i = 0; i < count && axis.get_input_index(first + i, 0) < low; ++i) {
    set_border_scale(i);
  }
  for (int64_t i = count - 1; i >= 0 && axis.get_input_index(first + i, axis.kernel - 1) >= high;
       --i) {
    set_border_scale(i);
  }
}

template <class Reducer>
class TilePooler {
 public:
  TilePooler(const WindowPool& pool, const PoolTile& tile) : pool_(pool), tile_(tile) {
    const PoolAxis& width = pool.width;
    const int64_t column_count = tile.end_column - tile.first_column;
    const int64_t line_stride = tile.line_bytes / int64_t{sizeof(Lane)};
    // Taps that read padding in every window of the tile are omitted.
    const TapRange taps = {width.get_valid_taps(tile.end_column - 1).begin,
                           width.get_valid_taps(tile.first_column).end};
    const int64_t left = width.get_input_index(tile.first_column, taps.begin);
    const int64_t right = width.get_input_index(tile.end_column - 1, taps.end - 1) + 1;
    const int64_t begin = std::max<int64_t>(left, 0), end = std::min(right, width.input);
    vertical_ = {.line_stride = line_stride,
                 .window_stride = pool.height.stride * pool.row_stride,
                 .slice_stride = pool.depth.dilation * pool.depth_stride,
                 .row_stride = pool.height.dilation * pool.row_stride,
                 .prefetch_bytes = kPrefetchBytes,
                 .zero_point = pool.format.x_zero_point};
    if (taps.size() > 0 && begin < end) {
      x_offset_ = begin * pool.inner;
      line_offset_ = (begin - left) * pool.inner;
      vertical_.element_count = (end - begin) * pool.inner;
    }
    // Long rows may be split into tiles, so prefetch the same columns of the next output row.
    const int64_t row_stride_bytes = std::abs(pool.row_stride) * int64_t{sizeof(T)};
    if (row_stride_bytes > kPrefetchBytes / pool.height.stride) {
      vertical_.prefetch_bytes = std::min(pool.height.stride, pool.height.input) * row_stride_bytes;
    }
    const bool is_span_one_pixel = pool.inner > 1 || width.stride >= Reducer::kCount;
    horizontal_ = {.line_stride = line_stride,
                   .out_row_stride = width.output * pool.inner,
                   .span_count = is_span_one_pixel ? column_count : 1,
                   .span_length = is_span_one_pixel ? pool.inner : column_count,
                   .span_stride = width.stride * pool.inner,
                   .tap_count = taps.size(),
                   .tap_stride = width.dilation * pool.inner,
                   .scales = get_scales(),
                   .is_span_one_pixel = is_span_one_pixel,
                   .format = pool.format};
  }

  [[gnu::noinline]] void run() {
    const PoolAxis depth = pool_.depth, height = pool_.height;
    // The elements that the vertical pass never overwrites are the padding.
    for (Lane *lanes = get_line(0), *end = get_line(tile_.line_count); lanes < end;
         lanes += Reducer::kCount) {
      store(lanes, Reducer::get_identity());
    }
    const int64_t interior_end = height.get_output_extent(height.input, {height.padding.before, 0});
    int64_t y = tile_.first_row % height.output, slice = tile_.first_row / height.output;
    int64_t z = slice % depth.output;
    int64_t plane = slice / depth.output % pool_.planes,
            image = slice / depth.output / pool_.planes;
    for (int64_t row = tile_.first_row; row < tile_.end_row; row += tile_.line_count) {
      const int64_t line_count = std::min(tile_.line_count, tile_.end_row - row);
      float divisors[kMaxPoolLines + kLanes];
      for (int64_t i = 0; i < line_count;) {
        const TapRange slices = depth.get_valid_taps(z);
        const T* x = reinterpret_cast<const T*>(pool_.x) + image * pool_.image_stride +
                     plane * pool_.plane_stride + x_offset_ +
                     depth.get_input_index(z, slices.begin) * pool_.depth_stride;
        const float depth_divisor = depth.get_divisor(z, pool_.counts_padding);
        for (int64_t count; i < line_count && y < height.output; i += count, y += count) {
          // Windows that read no padding differ only in their first row.
          const bool is_interior = height.get_input_index(y, 0) >= 0 && y < interior_end;
          count = is_interior ? std::min(line_count - i, interior_end - y) : 1;
          const TapRange rows = height.get_valid_taps(y);
          fill_lines(i, count, x + height.get_input_index(y, rows.begin) * pool_.row_stride,
                     slices.size(), rows.size());
          if constexpr (Reducer::kIsAverage) {
            const F32 divisor = splat(depth_divisor * height.get_divisor(y, pool_.counts_padding));
            for (int64_t k = 0; k < count; k += kLanes) store(divisors + i + k, divisor);
          }
        }
        if (y < height.output) break;
        y = 0;
        if (++z == depth.output) z = 0, ++plane;
        if (plane == pool_.planes) plane = 0, ++image;
      }
      for (int64_t i = 0, end; i < line_count; i = end) {
        end = line_count;
        if constexpr (Reducer::kIsAverage) {
          for (end = i + 1; end < line_count && divisors[end] == divisors[i];) ++end;
          if (std::exchange(scales_divisor_, divisors[i]) != divisors[i]) {
            compute_column_scales(get_scales(), pool_, tile_, divisors[i]);
          }
        }
        write_rows(row + i, get_line(i), end - i);
      }
    }
  }

 private:
  using T = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  // Averages of int8 and of uint8 have the same lines, and so share the horizontal pass.
  using LineReducer = std::conditional_t<std::is_same_v<Lane, int32_t>,
                                         PoolReducer<Pooling::average, uint8_t, Lane>, Reducer>;

  QOPS_INLINE Lane* get_line(int64_t index) const {
    return reinterpret_cast<Lane*>(tile_.scratch + index * tile_.line_bytes);
  }
  QOPS_INLINE float* get_scales() const {
    return reinterpret_cast<float*>(get_line(tile_.line_count));
  }

  QOPS_INLINE void fill_lines(int64_t first, int64_t count, const T* x, int64_t slice_count,
                              int64_t row_count) {
    vertical_.line_count = count;
    vertical_.slice_count = slice_count;
    vertical_.row_count = row_count;
    const int64_t unrolled_rows = slice_count == 1 ? row_count : 0;
    const auto kernel = unrolled_rows == 5   ? reduce_vertically<Reducer, 5>
                        : unrolled_rows == 3 ? reduce_vertically<Reducer, 3>
                        : unrolled_rows == 2 ? reduce_vertically<Reducer, 2>
                                             : reduce_vertically<Reducer, 0>;
    kernel(get_line(first) + line_offset_, x, vertical_);
  }

  template <int kStride>
  QOPS_INLINE auto select_horizontal_kernel() const {
    return horizontal_.tap_count == 3   ? reduce_horizontally<LineReducer, 3, kStride>
           : horizontal_.tap_count == 2 ? reduce_horizontally<LineReducer, 2, kStride>
                                        : reduce_horizontally<LineReducer, 0, kStride>;
  }

  QOPS_INLINE void write_rows(int64_t row, const Lane* line, int64_t count) const {
    const int64_t out_row_stride_bytes = horizontal_.out_row_stride * int64_t{sizeof(T)};
    std::byte* out =
        pool_.out + row * out_row_stride_bytes + tile_.first_column * pool_.inner * sizeof(T);
    const int64_t stride = horizontal_.is_span_one_pixel ? 1 : pool_.width.stride;
    if (stride == 1 && horizontal_.tap_count == 5) {
      return reduce_horizontally<LineReducer, 5, 1>(out, line, count, horizontal_);
    }
    if (stride == 1) return select_horizontal_kernel<1>()(out, line, count, horizontal_);
    if (stride == 2) return select_horizontal_kernel<2>()(out, line, count, horizontal_);
    Lane* totals = get_line(tile_.line_count + 1);
    HorizontalPass single_tap = horizontal_;
    single_tap.tap_count = 1;
    for (int64_t k = 0; k < count; ++k) {
      reduce_strided_windows<LineReducer>(totals, line + k * horizontal_.line_stride,
                                          horizontal_.span_length, stride, horizontal_.tap_count,
                                          horizontal_.tap_stride);
      reduce_horizontally<LineReducer, 0, 1>(out + k * out_row_stride_bytes, totals, 1, single_tap);
    }
  }

  const WindowPool& pool_;
  const PoolTile& tile_;
  VerticalPass vertical_;
  HorizontalPass horizontal_;
  int64_t x_offset_ = 0, line_offset_ = 0;
  // The divisor for which get_scales() was last computed.
  float scales_divisor_ = 0;
};

void pool_tile(const WindowPool& pool, const PoolTile& tile) {
  visit_reducer<false>(pool.format, [&]<class Reducer>(Reducer)
                                        QOPS_LAMBDA { TilePooler<Reducer>(pool, tile).run(); });
}

}  // namespace

const WindowPoolKernels kWindowPoolKernels = {pool_tile};

QOPS_TARGET_END
