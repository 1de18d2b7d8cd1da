#include "float16_kernels.h"

#include "simd/simd.h"

QOPS_TARGET_BEGIN

static void widen_array(const uint16_t* input, float* output, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto extent) QOPS_LAMBDA {
    store(output + i, load_float16(input + i, extent), extent);
  });
}

static void narrow_array(const float* input, uint16_t* output, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto extent) QOPS_LAMBDA {
    store_float16(output + i, load(input + i, extent), extent);
  });
}

const Float16Test kFloat16Test = {widen_array, narrow_array};

QOPS_TARGET_END
