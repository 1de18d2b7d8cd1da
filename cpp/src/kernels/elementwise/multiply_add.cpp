#include "kernels/elementwise/multiply_add.h"

#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

// Bit k of kBroadcastMask is set if in[k] is broadcast.
template <int kBroadcastMask>
void multiply_add_rows(const Block& shared_block) {
  const Block block = shared_block;
  for (int64_t r = 0; r < block.rows; ++r) {
    float* const out = block.out.row<float>(r);
    const float* inputs[3];
    F32 first_elements[3];
    unroll_loop<3>([&](int k) QOPS_LAMBDA {
      inputs[k] = block.in[k].row<float>(r);
      first_elements[k] = splat(*inputs[k]);
    });
    for_each_vector(block.columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      const auto load_input = [&](int k) QOPS_LAMBDA {
        return kBroadcastMask >> k & 1 ? first_elements[k] : load(inputs[k] + i, extent);
      };
      store(out + i, load_input(0) * load_input(1) + load_input(2), extent);
    });
  }
}

void multiply_add(const Block& block) {
  constexpr std::array kKernelsByMask = {
      multiply_add_rows<0>, multiply_add_rows<1>, multiply_add_rows<2>, multiply_add_rows<3>,
      multiply_add_rows<4>, multiply_add_rows<5>, multiply_add_rows<6>, multiply_add_rows<7>};
  if (block.columns == 0) return;
  kKernelsByMask[block.in[0].is_broadcast + 2 * block.in[1].is_broadcast +
                 4 * block.in[2].is_broadcast](block);
}

}  // namespace

const MultiplyAddKernels kMultiplyAddKernels = {multiply_add};

QOPS_TARGET_END
