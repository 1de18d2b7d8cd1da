// Deterministic test inputs: each depends only on its arguments, and not on the compiler, its flags
// or the rounding mode.
#pragma once

#include <vector>

#include "qops/quantization.h"

namespace qops::test {

// Uniform floats in [-range, range), with 24 random bits. `range` is a power of two.
Tensor make_floats(const Dims& shape, int seed = 0, float range = 4);
// Scales in [min_scale, 2 * min_scale), where `min_scale` is a power of two.
Tensor make_scales(const Dims& shape, float min_scale);
// Random bit patterns, which cover every exponent.
Tensor make_float_bit_patterns(const Dims& shape, int seed = 0);
// Zeros, subnormals, ties, the limits of each integer type, infinities and NaN, with both signs.
Tensor make_special_floats();
// make_floats(), with a special value at about one index in `spacing`.
Tensor make_floats_with_specials(const Dims& shape, int spacing = 40);
// Uniform integers over the whole range of `dtype`.
Tensor make_integers(DType dtype, const Dims& shape, int seed = 0);
// Uniform integers in [low, high].
Tensor make_integers(DType dtype, const Dims& shape, int64_t low, int64_t high);
// make_floats_with_specials() if `dtype` is float32, and otherwise make_integers().
Tensor make_sample(DType dtype, const Dims& shape);
Tensor make_int64_list(const std::vector<int64_t>& values);

// Full-range values with one scale and an off-center zero point.
QTensor make_qtensor(DType dtype, const Dims& shape, int seed = 0);
// `count` scales in [min_scale, 2 * min_scale). The zero points are 0 if `symmetric`, and otherwise
// random.
QParams make_per_axis_params(DType dtype, int axis, int64_t count, float min_scale, bool symmetric);

// Lengths around each vector width and each unrolled multiple of it.
inline constexpr int64_t kLengths[] = {1,  2,  3,  4,  5,  7,  8,  9,   15,
                                       16, 17, 31, 33, 63, 64, 65, 131, 259};
inline constexpr DType kQuantizedTypes[] = {DType::uint8, DType::int8};
inline constexpr DType kNumberTypes[] = {DType::float32, DType::uint8, DType::int8, DType::int32,
                                         DType::int64};

}  // namespace qops::test
