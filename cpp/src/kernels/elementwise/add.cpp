#include "kernels/elementwise/add.h"

#include "kernels/elementwise/operand_row.h"
#include "kernels/elementwise/scaled_sum.h"

QOPS_TARGET_BEGIN
namespace {

QOPS_INLINE F32 combine_operands(I32 a, I32 b, const AddParams& params) {
  return compute_scaled_sum(to_float(a), to_float(b), params);
}

QOPS_INLINE F32 combine_operands(I32 a, I32 b, const Float64AddParams& params) {
  using F64 = Vector<double, 2 * kVectorBytes>;
  const F64 sum = __builtin_convertvector(a - params.zero_point_a, F64) * params.scale_a +
                  __builtin_convertvector(b - params.zero_point_b, F64) * params.scale_b;
  return __builtin_convertvector(sum * params.inverse_out_scale + params.offset, F32);
}

QOPS_INLINE F32 combine_operands(I32 a, I32 b, const MulParams& params) {
  return to_float((a - params.zero_point_a) * (b - params.zero_point_b)) * params.ratio;
}

template <class Params>
using VectorKernel = void (*)(const Block&, const Params&, const BinaryFormat&);

// Ignores the last block.columns % kVectorBytes columns.
template <class A, class B, Rounding kRounding, bool kClamps, class Params>
void combine_full_vectors(const Block& shared_block, const Params& shared_params,
                          const BinaryFormat& format) {
  // Local copies cannot alias the output, so the compiler keeps them in registers.
  const Block block = shared_block;
  const Params params = shared_params;
  const uint8_t sign_xor_mask = get_sign_xor_mask(format.out);
  const I16 zero_point = splat(static_cast<int16_t>(format.zero_point + sign_xor_mask));
  const F32 low = splat(format.bounds.min), high = splat(format.bounds.max);
  for (int64_t r = 0; r < block.rows; ++r) {
    const OperandRow<A> a(block.in[0], r);
    const OperandRow<B> b(block.in[1], r);
    uint8_t* out = block.out.row<uint8_t>(r);
    for (int64_t i = 0; i + kVectorBytes <= block.columns; i += kVectorBytes) {
      const auto compute_quarter = [&](int k) QOPS_LAMBDA {
        F32 scaled = combine_operands(load_widened(a.address(i) + k * kLanes),
                                      load_widened(b.address(i) + k * kLanes), params);
        if (kClamps) scaled = clamp(scaled, low, high);
        return kRounding == Rounding::half_even ? round_to_int(scaled)
                                                : round_half_away_to_int(scaled);
      };
      store(out + i, pack_bytes(compute_quarter(0), compute_quarter(1), compute_quarter(2),
                                compute_quarter(3), zero_point) ^
                         sign_xor_mask);
    }
  }
}

// Whether the saturation in pack_bytes replaces the clamp. That needs every result to fit int32,
// which ops/elementwise/add.cpp guarantees for the float32 formulas.
bool spans_output_range(const BinaryFormat& format) {
  const int zero_point = format.zero_point + get_sign_xor_mask(format.out);
  return format.bounds.min + zero_point == 0 && format.bounds.max + zero_point == 255;
}

template <class Params, class A, class B>
VectorKernel<Params> select_rounding(const BinaryFormat& format) {
  if (format.rounding == Rounding::half_away) {
    return combine_full_vectors<A, B, Rounding::half_away, true, Params>;
  }
  if constexpr (!std::is_same_v<Params, Float64AddParams>) {
    if (spans_output_range(format)) {
      return combine_full_vectors<A, B, Rounding::half_even, false, Params>;
    }
  }
  return combine_full_vectors<A, B, Rounding::half_even, true, Params>;
}

template <class Params, class A>
VectorKernel<Params> select_kernel(const BinaryFormat& format) {
  return format.b == DType::uint8 ? select_rounding<Params, A, uint8_t>(format)
                                  : select_rounding<Params, A, int8_t>(format);
}

// The rows' tails are padded to full vectors in a buffer, so that no kernel needs a tail loop.
template <class Params>
void combine_block(const Block& block, const Params& params, const BinaryFormat& format) {
  const VectorKernel<Params> kernel = format.a == DType::uint8
                                          ? select_kernel<Params, uint8_t>(format)
                                          : select_kernel<Params, int8_t>(format);
  const PartialVector tail = {static_cast<int>(block.columns % kVectorBytes)};
  const int64_t tail_start = block.columns - tail.count;
  if (tail_start > 0) kernel(block, params, format);
  constexpr int64_t kBufferRows = 32;
  Bytes buffers[2][kBufferRows];
  const Operand a = {reinterpret_cast<std::byte*>(buffers[0])};
  const Operand b = {reinterpret_cast<std::byte*>(buffers[1])};
  for (int64_t first = 0; tail.count > 0 && first < block.rows; first += kBufferRows) {
    const int64_t row_count = std::min(kBufferRows, block.rows - first);
    for (int k = 0; k < 2; ++k) {
      for (int64_t r = 0; r < row_count; ++r) {
        const uint8_t* row = block.in[k].row<uint8_t>(first + r);
        buffers[k][r] = block.in[k].is_broadcast ? splat(*row) : load(row + tail_start, tail);
      }
    }
    kernel({1, row_count * kVectorBytes, a, {a, b}}, params, format);
    for (int64_t r = 0; r < row_count; ++r) {
      store(block.out.row<uint8_t>(first + r) + tail_start, buffers[0][r], tail);
    }
  }
}

void add_block(const Block& block, const AddParams& params, const BinaryFormat& format) {
  if (params.needs_float64) return combine_block(block, params.float64, format);
  combine_block(block, params, format);
}

}  // namespace

const AddKernels kAddKernels = {add_block, combine_block<MulParams>};

QOPS_TARGET_END
