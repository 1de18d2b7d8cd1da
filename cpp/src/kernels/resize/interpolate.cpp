#include "kernels/resize/interpolate.h"

#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

void blend_rows(float* out, const float* in, FilterTaps taps, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, out += columns) {
    for (int64_t t = r * taps.count; t < (r + 1) * taps.count; t += 2) {
      const float *a = in + taps.indices[t] * columns, *b = in + taps.indices[t + 1] * columns;
      const F32 a_weight = splat(taps.weights[t]), b_weight = splat(taps.weights[t + 1]);
      const bool is_first_pair = t == r * taps.count;
      for_each_vector(columns, [=](int64_t i, auto extent) QOPS_LAMBDA {
        const F32 sum =
            fma(load(a + i, extent), a_weight, is_first_pair ? F32{} : load(out + i, extent));
        store(out + i, fma(load(b + i, extent), b_weight, sum), extent);
      });
    }
  }
}

}  // namespace

const InterpolateKernels kInterpolateKernels = {blend_rows};

QOPS_TARGET_END
