#include "ops/elementwise/elementwise.h"

#include "base/visit.h"
#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/float64.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/float64.h"
#include "ops/elementwise/scalar_binary.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// Estimated times per element, which select the thread count.
constexpr double kNanosecondsPerByte = 0.015, kNanosecondsPerFunction = 0.12,
                 kNanosecondsPerScalar = 1.5;

Tensor convert_elements(const Tensor& x, DType dtype, BlockKernel kernel) {
  Tensor out = Tensor::empty_like(x, dtype);
  for_each_block(out, {&x}, kNanosecondsPerByte * std::max(x.item_size(), out.item_size()), kernel);
  return out;
}

// Returns `x` as float32 that is about to be rounded to a 16-bit float type.
Tensor cast_before_narrowing(const Tensor& x) {
  if (x.dtype() != DType::float64) return cast(x, DType::float32);
  return convert_elements(x, DType::float32, get_kernels<ConvertKernels>().round_to_odd);
}

}  // namespace

Tensor unary(const Unary& function, const Tensor& x) {
  if (x.dtype() == DType::float64) return apply_float64_unary(function.function, x);
  require_dtype(x, DType::float32, "the input");
  Tensor out = Tensor::empty_like(x, DType::float32);
  const auto apply = get_kernels<UnaryKernels>().apply;
  for_each_block(out, {&x}, kNanosecondsPerFunction,
                 [&](const Block& block) { apply(block, function); });
  return out;
}

Tensor binary(BinaryOp op, const Tensor& a, const Tensor& b) {
  const DType dtype = a.dtype();
  require<TypeError>(dtype == b.dtype(), "the inputs must have one type, not ", dtype, " and ",
                     b.dtype());
  const bool returns_bool = op >= BinaryOp::equal;
  if (op >= BinaryOp::logical_and) require_dtype(a, DType::boolean, "the inputs");
  require<TypeError>(returns_bool || dtype != DType::boolean,
                     "the inputs must be numbers, not bool");
  if (op == BinaryOp::equal && dtype == DType::boolean) {
    return binary(BinaryOp::logical_xor, binary(BinaryOp::logical_xor, a, b), Tensor::scalar(true));
  }
  Tensor out = allocate_broadcast_output(returns_bool ? DType::boolean : dtype, {&a, &b});
  const BlockKernel vector_kernel = op == BinaryOp::pow && dtype == DType::float64
                                        ? get_kernels<Float64Kernels>().pow
                                        : get_kernels<BinaryKernels>().find_kernel(op, dtype);
  const bool is_memory_bound = vector_kernel && op != BinaryOp::pow;
  for_each_block(out, {&a, &b},
                 is_memory_bound ? kNanosecondsPerByte * a.item_size() : kNanosecondsPerScalar,
                 vector_kernel ? vector_kernel : find_scalar_binary(op, dtype));
  return out;
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype || (is_8bit(x.dtype()) && is_8bit(dtype))) return x.reinterpreted(dtype);
  const bool has_float16 = x.dtype() == DType::float16 || dtype == DType::float16;
  if (has_float16 && x.dtype() != DType::float32 && dtype != DType::float32) {
    return cast(cast_before_narrowing(x), dtype);
  }
  return convert_elements(x, dtype, get_kernels<ConvertKernels>().find_cast(x.dtype(), dtype));
}

Tensor round_to_float16(const Tensor& x) {
  return unary({UnaryFunction::round_to_float16}, cast_before_narrowing(x));
}

Tensor round_to_bfloat16(const Tensor& x) {
  return convert_elements(cast_before_narrowing(x), DType::float32,
                          get_kernels<ConvertKernels>().round_to_bfloat16);
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  require_dtype(condition, DType::boolean, "the condition");
  require_dtype(b, a.dtype(), "b");
  Tensor out = allocate_broadcast_output(a.dtype(), {&a, &b, &condition});
  for_each_block(out, {&condition, &a, &b}, kNanosecondsPerByte * a.item_size(),
                 get_kernels<ConvertKernels>().find_select(a.item_size()));
  return out;
}

Tensor lookup(const Tensor& x, const Tensor& table) {
  require_8bit(x, "the input");
  const bool has_float_entries = table.dtype() == DType::float32;
  require<TypeError>(has_float_entries || is_8bit(table.dtype()),
                     "table must be float32, uint8 or int8, not ", table.dtype());
  require(table.size() == 256, "table must have 256 entries, not ", table.size());
  const Tensor entries = make_contiguous(table);
  Tensor out = Tensor::empty_like(x, table.dtype());
  const ConvertKernels& convert = get_kernels<ConvertKernels>();
  for_each_block(out, {&x}, has_float_entries ? 0.25 : 0.03, [&](const Block& block) {
    if (has_float_entries) return convert.lookup_floats(block, entries.data<float>());
    convert.lookup_bytes(block, entries.data<uint8_t>());
  });
  return out;
}

Tensor make_scalar(DType dtype, int64_t value) {
  Tensor scalar = Tensor::empty(dtype, {});
  visit_number_type(dtype, [&]<class T>(T) { *scalar.data<T>() = static_cast<T>(value); });
  return scalar;
}

}  // namespace qops
