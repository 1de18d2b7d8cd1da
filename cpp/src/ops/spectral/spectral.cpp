#include "ops/spectral/spectral.h"

#include <bit>

#include "base/parallel.h"
#include "ops/axes.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

constexpr int64_t kMaxDftLength = int64_t{1} << 40;
// One task transforms up to kMaxTileSignals signals together, fewer if a buffer would then have
// more than kTileElements elements.
constexpr int64_t kMaxTileSignals = 16, kTileElements = 1 << 15;

void validate_signal(const Tensor& x, DftOptions options) {
  require_dtype(x, DType::float32, "the signal");
  require(x.rank() >= 2 && (x.dim(-1) == 1 || x.dim(-1) == 2),
          "the signal must have at least 2 axes, the last of extent 1 or 2, not shape ", x.shape());
  require(x.dim(-1) == 1 || options.is_inverse || !options.is_onesided,
          "onesided=1 requires a real signal, not one of shape ", x.shape());
}

// Consecutive signals of an array [outer, inner, samples, parts].
struct SignalTile {
  SignalTile(const Tensor& array, int64_t first_signal, int64_t count)
      : signal_count(count), sample_stride(array.stride(2)), part_stride(array.stride(3)) {
    int64_t outer = first_signal / array.dim(1), inner = first_signal % array.dim(1);
    for (int64_t i = 0; i < count; ++i) {
      signals[i] = array.data<float>() + outer * array.stride(0) + inner * array.stride(1);
      if (++inner == array.dim(1)) inner = 0, ++outer;
    }
  }

  // Copies one part of the samples, times `window` if that is not null, to [samples, signals].
  void load_part(float* buffer, int part, int64_t sample_count, const float* window) const {
    for (int64_t k = 0; k < sample_count; ++k, buffer += signal_count) {
      const int64_t offset = k * sample_stride + part * part_stride;
      const float factor = window ? window[k] : 1;
#pragma GCC unroll 4
      for (int64_t i = 0; i < signal_count; ++i) buffer[i] = signals[i][offset] * factor;
    }
  }

  void store_part(const float* buffer, int part, int64_t sample_count, float factor) const {
    for (int64_t i = 0; i < signal_count; ++i) {
      float* const samples = signals[i] + part * part_stride;
#pragma GCC unroll 4
      for (int64_t k = 0; k < sample_count; ++k) {
        samples[k * sample_stride] = buffer[k * signal_count + i] * factor;
      }
    }
  }

  float* signals[kMaxTileSignals];
  int64_t signal_count, sample_stride, part_stride;
};

// Completes a onesided spectrum [length, signal_count] by conjugate symmetry.
void mirror_spectrum(SplitComplex data, int64_t length, int64_t signal_count) {
  for (int64_t k = 0; 2 * k <= length; ++k) {
    const int64_t source = k * signal_count, destination = (length - k) % length * signal_count;
    for (int64_t i = 0; i < signal_count; ++i) {
      data.real[destination + i] = data.real[source + i];
      data.imaginary[destination + i] = source == destination ? 0 : -data.imaginary[source + i];
    }
  }
}

// Returns the output's shape for `x` of shape [..., samples, parts] with its samples on `axis`.
Dims get_transform_shape(const Tensor& x, int axis, int64_t length, DftOptions options) {
  require(length > 0 && length <= kMaxDftLength, "the transform length must be from 1 to ",
          kMaxDftLength, ", not ", length);
  Dims shape = x.shape();
  shape[axis] = options.is_onesided && !options.is_inverse ? length / 2 + 1 : length;
  shape.back() = options.is_onesided && options.is_inverse ? 1 : 2;
  return shape;
}

// `out` and `x` are [outer, inner, samples, parts].
void transform_tiles(const Tensor& out, const Tensor& x, int64_t length, const float* window,
                     DftOptions options, FftPlanCache& plans) {
  if (out.size() == 0) return;
  const bool is_mirrored = options.is_inverse && options.is_onesided;
  const int64_t sample_count = std::min(x.dim(2), is_mirrored ? length / 2 + 1 : length);
  const int64_t signal_count = x.dim(0) * x.dim(1);
  const int64_t buffer_length = FftPlan::get_buffer_length(length);
  const int64_t tile_size = std::min<int64_t>(
      std::bit_floor(
          uint64_t(std::clamp<int64_t>(kTileElements / buffer_length, 1, kMaxTileSignals))),
      signal_count);
  // The extra cache line keeps the four buffers of a power-of-two length in different cache sets.
  const int64_t buffer_size = round_up(buffer_length * tile_size, 16) + 16;
  const int thread_count = choose_thread_count(3.0 * double(signal_count) * double(buffer_length));
  // Allocated before the plan, which is about as large but not subject to AllocationLimit.
  const Scratch scratch(thread_count, 4 * buffer_size * sizeof(float));
  const std::shared_ptr<const FftPlan> plan = plans.get_plan(length);
  const float factor = options.is_inverse ? 1 / static_cast<float>(length) : 1;
  parallel_for(ceil_div(signal_count, tile_size), thread_count, [&](int64_t task, int thread) {
    const int64_t first = task * tile_size, count = std::min(tile_size, signal_count - first);
    float* const buffers = scratch.get<float>(thread);
    const SignalTile source(x, first, count), destination(out, first, count);
    for (int part = 0; part < 2; ++part) {
      float* const buffer = buffers + part * buffer_size;
      const int64_t loaded_count = part < x.dim(3) ? sample_count : 0;
      source.load_part(buffer, part, loaded_count, window);
      std::fill(buffer + loaded_count * count, buffer + length * count, 0.0f);
    }
    SplitComplex data = {buffers, buffers + buffer_size};
    if (is_mirrored) mirror_spectrum(data, length, count);
    // Swapping the real and imaginary parts before and after a transform inverts it.
    if (options.is_inverse) std::swap(data.real, data.imaginary);
    data = plan->transform_signals(data, {buffers + 2 * buffer_size, buffers + 3 * buffer_size},
                                   count);
    if (options.is_inverse) std::swap(data.real, data.imaginary);
    destination.store_part(data.real, 0, out.dim(2), factor);
    if (!is_mirrored) destination.store_part(data.imaginary, 1, out.dim(2), factor);
  });
}

double compute_power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
  return result;
}

// Bisects instead of calling std::pow, whose results vary between platforms. `value` is at least 1.
double compute_root(double value, int64_t degree) {
  double low = 1, high = value;
  for (double middle; (middle = (low + high) / 2) > low && middle < high;) {
    (compute_power(middle, degree) <= value ? low : high) = middle;
  }
  return low;
}

}  // namespace

Tensor dft(const Tensor& x, int64_t signed_axis, std::optional<int64_t> requested_length,
           DftOptions options, FftPlanCache& plans) {
  validate_signal(x, options);
  const int axis = normalize_axis(signed_axis, x.rank());
  require(axis < x.rank() - 1, "axis ", signed_axis, " holds the real and imaginary parts");
  const bool is_mirrored = options.is_inverse && options.is_onesided;
  const int64_t length =
      requested_length.value_or(is_mirrored ? multiply_sizes(2, x.dim(axis) - 1) : x.dim(axis));
  Tensor out = Tensor::empty(DType::float32, get_transform_shape(x, axis, length, options));
  const auto group_axes = [&](const Tensor& array) {
    const int64_t outer = multiply_extents(x.shape(), 0, axis);
    const int64_t inner = multiply_extents(x.shape(), axis + 1, x.rank() - 1);
    return reshape(array, {outer, array.dim(axis), inner, array.dim(-1)}).swapped(1, 2);
  };
  transform_tiles(group_axes(out), group_axes(x), length, nullptr, options, plans);
  return out;
}

Tensor stft(const Tensor& signal, int64_t frame_step, const Tensor& window,
            std::optional<int64_t> frame_length, bool is_onesided, FftPlanCache& plans) {
  // ONNX Runtime and torch's exporter also use [batch, samples] for real signals.
  const Tensor x = signal.rank() == 2 ? signal.unsqueezed(2) : signal;
  const DftOptions options = {.is_onesided = is_onesided};
  validate_signal(x, options);
  require(x.rank() == 3, "the signal must be [batch, samples, 1 or 2], not ", x.shape());
  require(frame_step > 0, "frame_step must be positive, not ", frame_step);
  const int64_t length = frame_length.value_or(window ? window.size() : x.dim(1));
  require(length > 0 && length <= x.dim(1), "frame_length must be from 1 to the signal's length ",
          x.dim(1), ", not ", length);
  Tensor weights;
  if (window) {
    require_dtype(window, DType::float32, "window");
    require(window.shape() == Dims{length}, "window must have frame_length=", length,
            " elements on one axis, not shape ", window.shape());
    weights = make_contiguous(window);
  }
  const int64_t step = std::min(frame_step, x.dim(1));
  const Tensor frames = x.view({x.dim(0), (x.dim(1) - length) / step + 1, length, x.dim(2)},
                               {x.stride(0), step * x.stride(1), x.stride(1), x.stride(2)});
  Tensor out = Tensor::empty(DType::float32, get_transform_shape(frames, 2, length, options));
  transform_tiles(out, frames, length, weights.data<float>(), options, plans);
  return out;
}

Tensor make_mel_filters(int64_t band_count, int64_t dft_length, int64_t sample_rate,
                        float lower_edge_hertz, float upper_edge_hertz) {
  require(band_count >= 0 && dft_length >= 0 && sample_rate > 0, "num_mel_bins=", band_count,
          " and dft_length=", dft_length, " must not be negative, and sample_rate=", sample_rate,
          " must be positive");
  Tensor out = Tensor::empty(DType::float32, {dft_length / 2 + 1, band_count});
  const auto get_bin = [&](double hertz) { return (dft_length + 1.0) * hertz / sample_rate; };
  require(lower_edge_hertz >= 0 && lower_edge_hertz <= upper_edge_hertz &&
              get_bin(upper_edge_hertz) < out.dim(0) + 1.0,
          "lower_edge_hertz=", lower_edge_hertz, " and upper_edge_hertz=", upper_edge_hertz,
          " must ascend from 0 to half of sample_rate=", sample_rate);
  float* const weights = out.data<float>();
  std::fill_n(weights, out.size(), 0.0f);
  // Points at equal distances on the mel scale form a geometric sequence in hertz + 700.
  const double origin = lower_edge_hertz + 700.0;
  const double ratio = compute_root((upper_edge_hertz + 700.0) / origin, band_count + 2);
  const auto get_point_bin = [&](int64_t point) {
    const double bin = get_bin(origin * compute_power(ratio, point) - 700);
    return std::min(static_cast<int64_t>(bin), out.dim(0) - 1);
  };
  for (int64_t band = 0; band < band_count; ++band) {
    const int64_t low = get_point_bin(band), center = get_point_bin(band + 1),
                  high = get_point_bin(band + 2);
    weights[center * band_count + band] = 1;
    for (int64_t bin = low; bin < high; ++bin) {
      weights[bin * band_count + band] =
          bin < center ? float(bin - low) / (center - low) : float(high - bin) / (high - center);
    }
  }
  return out;
}

}  // namespace qops
