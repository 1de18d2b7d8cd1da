// The element types that only ONNX models use: 16-bit and unsigned integers, float16 and float64.
#include "base/float_mode.h"
#include "digest.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"
#include "runtime/operator.h"

namespace qops::test {
namespace {

constexpr DType kWideIntegerTypes[] = {DType::uint16, DType::int16, DType::uint32, DType::uint64};

// Uniform in [-2^(bit_count - 1), 2^(bit_count - 1)] / divisor, where `divisor` is a power of two.
Tensor make_doubles(const Dims& shape, int bit_count, int64_t divisor) {
  const int64_t limit = int64_t{1} << (bit_count - 1);
  return binary(BinaryOp::div,
                cast(make_integers(DType::int64, shape, -limit, limit), DType::float64),
                make_scalar(DType::float64, divisor));
}

Tensor make_special_doubles() {
  const StandardFloatMode float_mode;  // the cast must not flush subnormals to zero
  return cast(make_special_floats(), DType::float64);
}

// Random bit patterns, which cover every exponent.
Tensor make_bit_patterns(DType dtype, int64_t count) { return make_integers(dtype, {count}); }

const Case kWideCasts("wide_type_casts", [](Digest& digest) {
  std::vector<Tensor> inputs = {make_special_floats(),
                                make_special_doubles(),
                                make_doubles({259}, 53, 1 << 20),
                                make_integers(DType::boolean, {67}),
                                make_bit_patterns(DType::float16, 999),
                                make_bit_patterns(DType::float64, 999)};
  for (DType dtype : kNumberTypes) inputs.push_back(make_sample(dtype, {259}));
  for (DType dtype : kWideIntegerTypes) inputs.push_back(make_integers(dtype, {259}));
  for (const Tensor& x : inputs) {
    for (const std::string& to : get_operator_schema("Cast").get_attribute("to").choices) {
      digest.run_node("Cast", {x}, {{"to", to.c_str()}});
    }
  }
});

const Case kWideIntegers("wide_integers", [](Digest& digest) {
  for (DType dtype : kWideIntegerTypes) {
    for (int64_t n : kLengths) {
      const Tensor a = make_integers(dtype, {3, n}), b = make_integers(dtype, {n}, 1, 30000);
      for (const char* op : {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less"}) {
        digest.run_node(op, {a, b});
      }
      digest.run_node("Where", {make_integers(DType::boolean, {n}), a, b});
      digest.add(clone(make_integers(dtype, {19, n}).swapped(0, 1)));
    }
  }
});

const Case kFloat64("float64", [](Digest& digest) {
  const Tensor special = make_special_doubles(),
               uniform = make_doubles({1003}, 53, int64_t{1} << 44);
  for (const char* op : {"Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Round", "Sign",
                         "Sqrt", "IsNaN"}) {
    for (const Tensor& x : {special, uniform, make_bit_patterns(DType::float64, 3001)})
      digest.run_node(op, {x});
  }
  for (const char* op : {"Sin", "Cos"}) {
    for (const Tensor& x : {uniform, make_doubles({1001}, 53, 128)}) digest.run_node(op, {x});
  }
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Equal", "Less"}) {
    digest.run_node(op, {special.unsqueezed(1), special});
    digest.run_node(op, {uniform, make_doubles({1003}, 50, int64_t{1} << 46)});
  }
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax"}) {
    digest.run_node(op, {make_doubles({3, 37, 21}, 53, int64_t{1} << 51), make_int64_list({1, 2})});
  }
  digest.run_node("CumSum", {make_doubles({37, 21}, 53, 1 << 30), make_int64_list({0})});
});

const Case k16BitQuantization("quantization_16bit", [](Digest& digest) {
  for (DType dtype : {DType::uint16, DType::int16}) {
    for (int64_t n : kLengths) {
      for (const Dims& shape : {Dims{}, Dims{n}}) {
        const Tensor scale = make_scales(shape, 0x1p-14f), zero_point = make_integers(dtype, shape);
        digest.run_node("QuantizeLinear", {make_floats_with_specials({3, n})},
                        {{"y_scale", scale}, {"y_zero_point", zero_point}});
        digest.run_node("DequantizeLinear", {make_integers(dtype, {3, n})},
                        {{"x_scale", scale}, {"x_zero_point", zero_point}});
      }
    }
  }
});

const Case kFloat16Weights("float16_weights", [](Digest& digest) {
  const auto make_weight = [](const Dims& shape) {
    const StandardFloatMode float_mode;
    return cast(make_floats(shape), DType::float16);
  };
  for (int64_t row_count : {1, 2, 5, 7, 50, 131}) {
    for (int64_t column_count : {1, 9, 33, 131}) {
      digest.run_node("Linear", {make_floats({row_count, 37}, 1)},
                      {{"weight", make_weight({column_count, 37})}});
    }
  }
  digest.run_node("Conv", {make_floats({2, 6, 9, 11}, 1)},
                  {{"weight", make_weight({38, 3, 3, 3})}, {"group", 2}});
});

}  // namespace
}  // namespace qops::test
