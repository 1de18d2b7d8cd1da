#include "ops/spectral/fft_plan.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "base/assert.h"

namespace qops {
namespace {

// Returns exp(-2 pi i numerator / denominator), for a numerator in [0, denominator). Taylor series
// replace the C library's sine and cosine, whose results vary between platforms.
Complex compute_root_of_unity(int64_t numerator, int64_t denominator) {
  const int64_t quadrant = (4 * numerator + denominator / 2) / denominator;
  const double angle =
      double(4 * numerator - quadrant * denominator) / double(denominator) * (std::numbers::pi / 2);
  double sine = 1, cosine = 1;
  for (int k = 14; k > 0; k -= 2) {
    sine = 1 - sine * (angle * angle / (k * (k + 1)));
    cosine = 1 - cosine * (angle * angle / (k * (k - 1)));
  }
  Complex root = {static_cast<float>(cosine), static_cast<float>(-sine * angle)};
  for (int i = 0; i < quadrant; ++i) root = {root.imaginary, -root.real};
  return root;
}

bool is_product_of_radices(int64_t length) {
  for (int radix : kFftRadices) {
    while (length % radix == 0) length /= radix;
  }
  return length == 1;
}

SplitComplex swap_parts(SplitComplex data) { return {data.imaginary, data.real}; }

}  // namespace

int64_t FftPlan::get_buffer_length(int64_t length) {
  QOPS_ASSERT(length > 0);
  if (is_product_of_radices(length)) return length;
  const auto power_of_two = static_cast<int64_t>(std::bit_ceil(uint64_t(2 * length - 1)));
  for (int eighths = 5;; ++eighths) {
    if (power_of_two / 8 * eighths >= 2 * length - 1) return power_of_two / 8 * eighths;
  }
}

FftPlan::FftPlan(int64_t length) : length_(length), roots_(get_buffer_length(length)) {
  const int64_t buffer_length = std::ssize(roots_);
  for (int64_t k = 0; k < buffer_length; ++k) roots_[k] = compute_root_of_unity(k, buffer_length);
  if (buffer_length == length) return;
  std::vector<float> storage(4 * buffer_length);
  SplitComplex filter = {&storage[0], &storage[buffer_length]};
  SplitComplex scratch = {&storage[2 * buffer_length], &storage[3 * buffer_length]};
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
    const Complex factor = chirp_.emplace_back(compute_root_of_unity(square, 2 * length));
    for (int64_t index : {k, (buffer_length - k) % buffer_length}) {
      filter.real[index] = factor.real;
      filter.imaginary[index] = -factor.imaginary;
    }
  }
  run_passes(filter, scratch, 1);
  const auto divisor = static_cast<float>(buffer_length);
  for (int64_t k = 0; k < buffer_length; ++k) {
    filter_spectrum_.push_back({filter.real[k] / divisor, filter.imaginary[k] / divisor});
  }
}

void FftPlan::run_passes(SplitComplex& data, SplitComplex& scratch, int64_t signal_count) const {
  const auto run_pass = get_kernels<FftKernels>().run_pass;
  int64_t row_count = std::ssize(roots_), stride = 1;
  for (int radix : kFftRadices) {
    for (; row_count % radix == 0; stride *= radix) {
      row_count /= radix;
      run_pass({data, scratch, radix, row_count, stride * signal_count, roots_.data(), stride});
      std::swap(data, scratch);
    }
  }
}

SplitComplex FftPlan::transform_signals(SplitComplex data, SplitComplex scratch,
                                        int64_t signal_count) const {
  if (chirp_.empty()) {
    run_passes(data, scratch, signal_count);
    return data;
  }
  const auto scale_rows = get_kernels<FftKernels>().scale_rows;
  const int64_t buffer_length = std::ssize(roots_);
  scale_rows(data, chirp_.data(), length_, signal_count);
  for (float* part : {data.real, data.imaginary}) {
    std::fill(part + length_ * signal_count, part + buffer_length * signal_count, 0.0f);
  }
  run_passes(data, scratch, signal_count);
  scale_rows(data, filter_spectrum_.data(), buffer_length, signal_count);
  // Swapping the real and imaginary parts before and after a transform inverts it.
  data = swap_parts(data);
  run_passes(data, scratch, signal_count);
  data = swap_parts(data);
  scale_rows(data, chirp_.data(), length_, signal_count);
  return data;
}

std::shared_ptr<const FftPlan> FftPlanCache::get_plan(int64_t length) {
  const std::lock_guard lock(mutex_);
  if (!plan_ || plan_->length() != length) plan_ = std::make_shared<const FftPlan>(length);
  return plan_;
}

}  // namespace qops
