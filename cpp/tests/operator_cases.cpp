// The public operators, other than layers.
#include "digest.h"
#include "ops/elementwise/lround.h"
#include "ops/movement/copy.h"
#include "qops/qops.h"

namespace qops::test {
namespace {

constexpr Rounding kRoundings[] = {Rounding::half_even, Rounding::half_away};
constexpr Clamp kClamps[] = {{}, {-0.5f, 1.25f}};

const Case kQuantize("quantize", [](Digest& digest) {
  for (DType dtype : kQuantizedTypes) {
    for (Rounding rounding : kRoundings) {
      for (float scale : {1.0f, 0.031f, 0x1p-130f}) {
        digest.add(quantize(make_special_floats(), QParams(scale, 3, dtype), rounding));
      }
      digest.add(
          quantize(make_floats_with_specials({150000}), QParams(0.031f, 3, dtype), rounding));
      for (int64_t n : kLengths) {
        const Tensor x = make_floats_with_specials({3, n});
        digest.add(quantize(x, QParams(0.031f, 100, dtype), rounding));
        for (int axis : {0, 1}) {
          digest.add(quantize(x, make_per_axis_params(dtype, axis, x.dim(axis), 0x1p-5f, false),
                              rounding));
        }
      }
    }
  }
});

const Case kDequantize("dequantize", [](Digest& digest) {
  for (DType dtype : kQuantizedTypes) {
    for (int64_t n : kLengths) {
      const Tensor q = make_integers(dtype, {3, n});
      digest.add(dequantize(make_qtensor(dtype, {n})));
      digest.add(dequantize({q, QParams(0x1.8p-135f, 1, dtype)}));
      for (int axis : {0, 1}) {
        digest.add(dequantize({q, make_per_axis_params(dtype, axis, q.dim(axis), 0x1p-5f, false)}));
      }
    }
  }
});

const Case kChooseQparams("choose_qparams", [](Digest& digest) {
  for (int64_t n : kLengths) {
    for (bool symmetric : {false, true}) {
      digest.add(choose_qparams(make_floats({n}), DType::uint8, {}, symmetric));
      digest.add(choose_qparams(make_floats({n}, 0, 0x1p-100f), DType::uint8, {}, symmetric));
      for (int axis : {0, 1})
        digest.add(choose_qparams(make_floats({5, n}), DType::int8, axis, symmetric));
    }
  }
  digest.add(choose_qparams(make_floats({300000})));
});

const Case kLround("lround", [](Digest& digest) {
  for (int64_t n : kLengths) {
    digest.add(lround(make_floats_with_specials({n})));
    digest.add(lround_float64(make_integers(DType::int64, {n}, 0x3fc0ll << 48, 0x4400ll << 48)));
    digest.add(lround_float64(make_integers(DType::int64, {n})));
  }
  digest.add(lround(make_special_floats()));
  digest.add(lround(make_float_bit_patterns({2000})));
  for (double x : {0.49999999999999994, 0.5, -2.5, 4503599627370497.0, 1e19, -1e19}) {
    digest.add(Tensor::scalar(qops::lround(x)));
  }
});

// All 48 variants of the output stage, with each kind of bias and result.
const Case kRequantize("requantize", [](Digest& digest) {
  const std::optional<QParams> kOutputParams[] = {std::nullopt, QParams(0.21f, 120),
                                                  QParams(0.17f, -3, DType::int8)};
  for (int64_t column_count : {3, 66, 201}) {
    const Tensor acc = make_integers(DType::int32, {3, column_count}, -60000, 60000);
    const Tensor biases[] = {{},
                             make_floats({column_count}),
                             make_floats({column_count}, 0, 0x1p24f),
                             make_integers(DType::int32, {column_count}, -9000, 9000)};
    for (int variant = 0; variant < 3 * 8; ++variant) {
      const int64_t groups = variant / 8 == 1 ? 3 : 1;
      const bool a_symmetric = variant & 1, b_symmetric = variant & 2;
      const QParams b =
          variant < 8 ? QParams(0.013f, b_symmetric ? 0 : 5, DType::int8)
                      : make_per_axis_params(DType::int8, 1, variant < 16 ? groups : column_count,
                                             0x1p-7f, b_symmetric);
      RequantizeOptions options = {make_integers(DType::int32, {3, groups}, 0, 300),
                                   make_integers(DType::int32, {column_count}, -300, 300),
                                   {},
                                   groups,
                                   (variant & 4) != 0};
      for (const Tensor& bias : biases) {
        options.bias = bias;
        for (const auto& output : kOutputParams) {
          digest.add(requantize(acc, QParams(0.02f, a_symmetric ? 0 : 117), b, output, options));
        }
      }
    }
  }
});

Case::Run make_binary_case(decltype(&add) binary_operator) {
  return [=](Digest& digest) {
    for (int dtype_bits = 0; dtype_bits < 8; ++dtype_bits) {
      const DType a = kQuantizedTypes[dtype_bits & 1], b = kQuantizedTypes[dtype_bits >> 1 & 1];
      const QParams y(0.0622f, 11, kQuantizedTypes[dtype_bits >> 2]);
      for (int64_t n : kLengths) {
        const BinaryOptions options = {kRoundings[n % 2], kClamps[n % 3 == 0]};
        for (const Dims& b_shape : {Dims{2, n}, Dims{n}, Dims{2, 1}}) {
          digest.add(binary_operator(make_qtensor(a, {2, n}), make_qtensor(b, b_shape, 1), y,
                                     options, {}));
        }
      }
      digest.add(binary_operator(make_qtensor(a, {300}), make_qtensor(b, {300}, 1), QParams(1e-12f),
                                 {}, {}));
      const QTensor mask = {make_integers(b, {300}, 126, 127), QParams(4e6f, 127, b)};
      digest.add(binary_operator(make_qtensor(a, {300}), mask, y, {}, {}));
    }
    digest.add(binary_operator(make_qtensor(DType::uint8, {200000}),
                               make_qtensor(DType::uint8, {200000}, 1), QParams(0.05f, 128), {},
                               {}));
  };
}

const Case kAdd("add", make_binary_case(add));
const Case kMul("mul", make_binary_case(mul));

// Calls visit(x) for float32, uint8 and int8 images in both memory orders.
void for_each_image(const std::function<void(const QTensor&)>& visit) {
  for (const Dims& shape : {Dims{2, 3, 7, 7}, Dims{1, 21, 6, 19}, Dims{1, 70, 5, 5},
                            Dims{1, 2, 9, 135}, Dims{1, 259, 9, 9}}) {
    for (DType dtype : {DType::float32, DType::uint8, DType::int8}) {
      const QTensor x = is_8bit(dtype) ? make_qtensor(dtype, shape)
                                       : QTensor{make_floats_with_specials(shape, 200), QParams(1)};
      visit(x);
      visit({make_channels_last(x.data), x.params});
    }
  }
}

std::vector<PoolWindow> make_windows() {
  using Pair = std::array<int64_t, 2>;
  return {{{2, 2}},
          {{3, 3}, Pair{2, 2}, {1, 1, 1, 1}},
          {{3, 3}, Pair{1, 1}, {1, 1, 1, 1}},
          {{2, 3}, Pair{1, 3}, {0, 2, 1, 0}, {2, 1}, true},
          {{5, 5}, Pair{4, 4}, {0, 0, 0, 0}, {1, 1}, true}};
}

const Case kAveragePool("avg_pool2d", [](Digest& digest) {
  for_each_image([&](const QTensor& x) {
    for (const PoolWindow& window : make_windows()) {
      for (bool uses_defaults : {true, false}) {
        const AverageOptions options = {uses_defaults, kClamps[!uses_defaults]};
        const QParams y = uses_defaults ? x.params : QParams(0.013f, 4, DType::int8);
        digest.add(is_8bit(x.data.dtype()) ? avg_pool2d(x, window, options, y).data
                                           : avg_pool2d(x.data, window, options));
      }
    }
  });
});

const Case kGlobalPool("global_avg_pool2d", [](Digest& digest) {
  for_each_image([&](const QTensor& x) {
    for (Clamp clamp : kClamps) {
      digest.add(is_8bit(x.data.dtype()) ? global_avg_pool2d(x, clamp, QParams(0.004f, 99)).data
                                         : global_avg_pool2d(x.data, clamp));
    }
  });
});

const Case kMaxPool("max_pool2d", [](Digest& digest) {
  for_each_image([&](const QTensor& x) {
    for (const PoolWindow& window : make_windows()) digest.add(max_pool2d(x.data, window));
  });
});

}  // namespace
}  // namespace qops::test
