#include "kernels/spectral/fft.h"

#include "base/assert.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

struct ComplexVector {
  F32 real, imaginary;
};

QOPS_INLINE ComplexVector operator+(ComplexVector a, ComplexVector b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}

QOPS_INLINE ComplexVector operator-(ComplexVector a, ComplexVector b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}

QOPS_INLINE ComplexVector operator*(ComplexVector a, float b) {
  return {a.real * b, a.imaginary * b};
}

QOPS_INLINE ComplexVector operator*(ComplexVector a, Complex b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

QOPS_INLINE ComplexVector multiply_by_i(ComplexVector a) { return {-a.imaginary, a.real}; }

template <class Extent>
QOPS_INLINE ComplexVector load_complex(SplitComplex data, int64_t index, Extent extent) {
  return {load(data.real + index, extent), load(data.imaginary + index, extent)};
}

template <class Extent>
QOPS_INLINE void store_complex(SplitComplex data, int64_t index, ComplexVector x, Extent extent) {
  store(data.real + index, x.real, extent);
  store(data.imaginary + index, x.imaginary, extent);
}

// Sets `y` to the DFT of `x`. roots[k] is exp(-2 pi i k / kRadix).
template <int kRadix>
QOPS_INLINE void compute_butterfly(ComplexVector* y, const ComplexVector* x, const Complex* roots) {
  if constexpr (kRadix == 2) {
    y[0] = x[0] + x[1];
    y[1] = x[0] - x[1];
  } else if constexpr (kRadix == 4) {
    const ComplexVector even_sum = x[0] + x[2], even_difference = x[0] - x[2];
    const ComplexVector odd_sum = x[1] + x[3], odd_difference = multiply_by_i(x[1] - x[3]);
    y[0] = even_sum + odd_sum;
    y[1] = even_difference - odd_difference;
    y[2] = even_sum - odd_sum;
    y[3] = even_difference + odd_difference;
  } else {
    // x[j] and x[kRadix - j] have conjugate coefficients, and so do y[k] and y[kRadix - k].
    y[0] = x[0];
    unroll_loop<kRadix / 2>([&](int pair) QOPS_LAMBDA {
      const int k = pair + 1;
      y[0] = y[0] + (x[k] + x[kRadix - k]);
      ComplexVector cosine_sum = x[0], sine_sum = {};
      QOPS_UNROLL
      for (int j = 1; j <= kRadix / 2; ++j) {
        cosine_sum = cosine_sum + (x[j] + x[kRadix - j]) * roots[j * k % kRadix].real;
        sine_sum = sine_sum + (x[j] - x[kRadix - j]) * roots[j * k % kRadix].imaginary;
      }
      y[k] = cosine_sum + multiply_by_i(sine_sum);
      y[kRadix - k] = cosine_sum - multiply_by_i(sine_sum);
    });
  }
}

template <int kRadix>
[[gnu::noinline]] void run_radix_pass(const FftPass pass) {
  const int64_t row_count = pass.row_count, column_count = pass.column_count;
  Complex roots[kRadix], twiddles[kRadix];
  for (int k = 0; k < kRadix; ++k) roots[k] = pass.roots[k * row_count * pass.root_stride];
  for (int64_t row = 0; row < row_count; ++row) {
    for (int k = 1; k < kRadix; ++k) twiddles[k] = pass.roots[k * row * pass.root_stride];
    for_each_vector(column_count, [&](int64_t i, auto extent) QOPS_LAMBDA {
      ComplexVector x[kRadix], y[kRadix];
      QOPS_UNROLL
      for (int k = 0; k < kRadix; ++k) {
        x[k] = load_complex(pass.in, (k * row_count + row) * column_count + i, extent);
      }
      compute_butterfly<kRadix>(y, x, roots);
      QOPS_UNROLL
      for (int k = 0; k < kRadix; ++k) {
        if (k > 0 && row > 0) y[k] = y[k] * twiddles[k];
        store_complex(pass.out, (row * kRadix + k) * column_count + i, y[k], extent);
      }
    });
  }
}

void run_pass(const FftPass& pass) {
  switch (pass.radix) {
    case 2:
      return run_radix_pass<2>(pass);
    case 3:
      return run_radix_pass<3>(pass);
    case 4:
      return run_radix_pass<4>(pass);
    case 5:
      return run_radix_pass<5>(pass);
    default:
      QOPS_ASSERT(pass.radix == 7);
      return run_radix_pass<7>(pass);
  }
}

void scale_rows(SplitComplex data, const Complex* factors, int64_t row_count,
                int64_t column_count) {
  for (int64_t row = 0; row < row_count; ++row) {
    for_each_vector(column_count, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const int64_t index = row * column_count + i;
      store_complex(data, index, load_complex(data, index, extent) * factors[row], extent);
    });
  }
}

}  // namespace

const FftKernels kFftKernels = {run_pass, scale_rows};

QOPS_TARGET_END
