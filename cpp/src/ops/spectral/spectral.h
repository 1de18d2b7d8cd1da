// Fourier transforms and mel filters, as ONNX defines them. The last axis of a signal has extent 1
// for real values, or 2 for real and imaginary parts.
#pragma once

#include <optional>

#include "ops/spectral/fft_plan.h"
#include "qops/tensor.h"

namespace qops {

struct DftOptions {
  bool is_inverse = false;
  // The spectrum has only the bins up to length / 2, and the signal is real.
  bool is_onesided = false;
};

// `x` is truncated or zero-padded along `axis` to fit `length`.
Tensor dft(const Tensor& x, int64_t axis, std::optional<int64_t> length, DftOptions options,
           FftPlanCache& plans);

// Transforms [batch, samples, parts] to [batch, frames, bins, 2]. `window` may be undefined.
Tensor stft(const Tensor& signal, int64_t frame_step, const Tensor& window,
            std::optional<int64_t> frame_length, bool is_onesided, FftPlanCache& plans);

// Returns [dft_length / 2 + 1, band_count] triangular filters.
Tensor make_mel_filters(int64_t band_count, int64_t dft_length, int64_t sample_rate,
                        float lower_edge_hertz, float upper_edge_hertz);

}  // namespace qops
