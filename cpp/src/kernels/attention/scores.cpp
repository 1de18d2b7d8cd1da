#include "kernels/attention/scores.h"

#include "simd/functions.h"

QOPS_TARGET_BEGIN
namespace {

void apply_softcap(float* scores, int64_t count, float cap) {
  for_each_vector(count, [=](int64_t i, auto extent) QOPS_LAMBDA {
    store(scores + i, tanh(load(scores + i, extent) / cap) * cap, extent);
  });
}

}  // namespace

const AttentionKernels kAttentionKernels = {apply_softcap};

QOPS_TARGET_END
