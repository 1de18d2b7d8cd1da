#include "ops/gemm/epilogue_factory.h"

#include "ops/elementwise/elementwise.h"
#include "ops/scaling.h"

namespace qops {
namespace {

Tensor pad_bias(const Tensor& bias) {
  if (!bias) return {};
  Tensor padded = Tensor::empty(bias.dtype(), {bias.size() + kColumnPadding});
  std::fill_n(std::copy_n(bias.data<int32_t>(), bias.size(), padded.data<int32_t>()),
              kColumnPadding, 0);
  return padded;
}

}  // namespace

// Activations minus their zero point lie in an interval of width 255 that contains 0.
int64_t compute_max_sum(const ColumnSums& sums, int64_t column) {
  const int64_t positive = sums.positive[column];
  return 255 * std::max(positive, positive - sums.total[column]);
}

EpilogueFactory::EpilogueFactory(int64_t column_count, const Tensor& bias)
    : column_count_(column_count), bias_(pad_bias(prepare_bias(bias, column_count))) {}

EpilogueFactory::EpilogueFactory(int64_t column_count, const Tensor& bias,
                                 const QParams& rhs_params, const ColumnSums& sums, int lhs_offset,
                                 Overflow overflow)
    : EpilogueFactory(column_count, bias) {
  lhs_offset_ = lhs_offset;
  column_sums_ = sums.total;
  rhs_scales_ = ColumnArray<float>(column_count, false);
  headroom_ = ColumnArray<int32_t>(column_count, false);
  for (int64_t column = 0; column < column_count; ++column) {
    const int64_t max_sum = compute_max_sum(sums, column);
    require(max_sum <= INT32_MAX || overflow == Overflow::wrap, "the weights of output ", column,
            " can sum to ", max_sum,
            ", which overflows int32; split the inputs between two layers");
    rhs_scales_[column] = rhs_params.scale(column);
    headroom_[column] = static_cast<int32_t>(std::max<int64_t>(INT32_MAX - max_sum, 0));
  }
}

void EpilogueFactory::set_floored_bias(const Tensor& bias) {
  require(is_quantized(), "floored_bias requires 8-bit weights");
  require_dtype(bias, DType::float32, "floored_bias");
  floored_bias_ = clone(prepare_bias(bias, column_count_));
}

PreparedEpilogue EpilogueFactory::make_epilogue(float lhs_scale, int lhs_zero_point,
                                                const OutputFormat& format) const {
  PreparedEpilogue prepared;
  Epilogue& epilogue = prepared.epilogue;
  epilogue.clamp = format.clamp;
  if (!is_quantized()) {
    epilogue.kind = EpilogueKind::float32;
    epilogue.initial_accumulators = bias_.data();
    return prepared;
  }
  const RequantizeKernels& kernels = get_kernels<RequantizeKernels>();
  epilogue.scales = make_scale_params(lhs_scale, rhs_scales_.data(), format.params, bias_);
  prepared.initial_accumulators = ColumnArray<int32_t>(column_count_);
  int32_t* const initial = prepared.initial_accumulators.data();
  if (format.dtype != DType::int32) {
    prepared.multipliers = ColumnArray<float>(column_count_, false);
    prepared.bias = ColumnArray<float>(column_count_, false);
    epilogue.scaling = {prepared.multipliers.data(), prepared.bias.data()};
  }
  if (format.params) {
    epilogue.range = make_quantized_range(*format.params, format.clamp);
    const BiasMode mode = kernels.compute_quantized_scaling(
        epilogue.scales, column_count_, headroom_.data(), prepared.multipliers.data(),
        prepared.bias.data(), initial);
    epilogue.kind =
        mode == BiasMode::float64 ? EpilogueKind::requantize_f64 : EpilogueKind::requantize;
    epilogue.scaling.adds_bias_first = mode == BiasMode::split_int32;
    if (mode == BiasMode::float64) std::fill_n(initial, column_count_, 0);
  } else if (format.dtype == DType::float32) {
    kernels.compute_float_scaling(epilogue.scales, column_count_, prepared.multipliers.data(),
                                  prepared.bias.data());
    epilogue.kind = EpilogueKind::float32;
  }
  if (floored_bias_) {
    const Tensor scales = binary(BinaryOp::mul, Tensor::scalar(lhs_scale),
                                 Tensor(rhs_scales_.data(), {column_count_}));
    const Tensor terms = cast(
        unary({UnaryFunction::floor}, binary(BinaryOp::div, floored_bias_, scales)), DType::int32);
    for (int64_t column = 0; column < column_count_; ++column) {
      initial[column] = static_cast<int32_t>(static_cast<uint32_t>(initial[column]) +
                                             terms.data<uint32_t>()[column]);
    }
  }
  kernels.subtract_zero_point(initial, lhs_zero_point - lhs_offset_, column_sums_.data(),
                              column_count_);
  epilogue.initial_accumulators = initial;
  return prepared;
}

PreparedEpilogue EpilogueFactory::make_per_row_epilogue(const OutputFormat& format) const {
  require<TypeError>(bias_.dtype() != DType::int32,
                     "an int32 bias needs an input with one scale; use a float32 bias");
  PreparedEpilogue prepared = make_epilogue(1, lhs_offset_, format);
  prepared.epilogue.initial_accumulators = nullptr;
  if (format.params) prepared.epilogue.kind = EpilogueKind::requantize_f64;
  return prepared;
}

}  // namespace qops
