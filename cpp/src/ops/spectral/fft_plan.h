// The forward discrete Fourier transform of one length, in O(n log n) time.
//
//   FftPlan       the immutable tables for one length, and the sequence of passes that reads them
//   FftPlanCache  the most recent FftPlan of one node
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/spectral/fft.h"

namespace qops {

// A length that is a product of kFftRadices is transformed directly. Any other becomes a circular
// convolution of such a length, by Bluestein's algorithm.
class FftPlan {
 public:
  explicit FftPlan(int64_t length);

  // Returns the number of elements per signal that each buffer of transform_signals() must hold.
  static int64_t get_buffer_length(int64_t length);

  int64_t length() const { return length_; }

  // Transforms `data`, which is [length, signal_count]. Overwrites both buffers, and returns the
  // one that holds the result.
  SplitComplex transform_signals(SplitComplex data, SplitComplex scratch,
                                 int64_t signal_count) const;

 private:
  // Transforms `data`, which is [roots_.size(), signal_count]. May swap the two buffers.
  void run_passes(SplitComplex& data, SplitComplex& scratch, int64_t signal_count) const;

  int64_t length_;
  std::vector<Complex> roots_;
  // Both are empty for a direct transform.
  std::vector<Complex> chirp_, filter_spectrum_;
};

// Thread-safe.
class FftPlanCache {
 public:
  std::shared_ptr<const FftPlan> get_plan(int64_t length);

 private:
  std::mutex mutex_;
  std::shared_ptr<const FftPlan> plan_;
};

}  // namespace qops
