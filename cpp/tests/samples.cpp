#include "samples.h"

#include <bit>
#include <cstring>
#include <iterator>

namespace qops::test {
namespace {

// Bit patterns, because -ffast-math would fold infinity and NaN away.
constexpr uint32_t kSpecialBits[] = {
    0x00000000, 0x00000001, 0x00345678, 0x007fffff, 0x00800000, 0x0d800001, 0x33800000,
    0x3effffff, 0x3f000000, 0x3f200000, 0x3f800000, 0x3fc00000, 0x3fc90fdb, 0x40000000,
    0x40200000, 0x40400000, 0x41500000, 0x42af0000, 0x42b17218, 0x42d00000, 0x42ff0000,
    0x437f8000, 0x477ff000, 0x48000001, 0x4affffff, 0x4b000001, 0x4effffff, 0x4f000000,
    0x5effffff, 0x5f000000, 0x7f7fffff, 0x7f800000, 0x7fc00000};
constexpr int64_t kSpecialCount = 2 * std::size(kSpecialBits);

uint32_t get_special_bits(uint64_t index) {
  return kSpecialBits[index % kSpecialCount / 2] | static_cast<uint32_t>(index << 31);
}

// Element i takes the low bytes of make_bits(random bits, i).
template <class MakeBits>
Tensor generate_tensor(DType dtype, const Dims& shape, int seed, const MakeBits& make_bits) {
  Tensor x = Tensor::empty(dtype, shape);
  uint64_t state = (x.size() * 64 + seed) * 8 + static_cast<int>(dtype);
  const auto generate_random_word = [&] {
    return (state = state * 6364136223846793005u + 1) >> 32;
  };
  for (int64_t i = 0; i < x.size(); ++i) {
    generate_random_word();
    const uint64_t high = generate_random_word(),
                   bits = make_bits(high << 32 | generate_random_word(), i);
    std::memcpy(x.data() + i * x.item_size(), &bits, x.item_size());
  }
  return x;
}

uint32_t make_uniform_bits(uint64_t random, float range) {
  return std::bit_cast<uint32_t>(static_cast<float>(static_cast<int64_t>(random) >> 39) *
                                 (range * 0x1p-24f));
}

}  // namespace

Tensor make_floats(const Dims& shape, int seed, float range) {
  return generate_tensor(DType::float32, shape, seed, [&](uint64_t random, int64_t) {
    return make_uniform_bits(random, range);
  });
}

Tensor make_scales(const Dims& shape, float min_scale) {
  return generate_tensor(DType::float32, shape, 0, [&](uint64_t random, int64_t) {
    return std::bit_cast<uint32_t>(min_scale) | random >> 41;
  });
}

Tensor make_float_bit_patterns(const Dims& shape, int seed) {
  return generate_tensor(DType::float32, shape, seed, [](uint64_t random, int64_t) {
    // Quiet, because the result of converting a signaling NaN depends on the CPU.
    return (random & 0x7f800000) == 0x7f800000 ? random | 0x400000 : random;
  });
}

Tensor make_special_floats() {
  return generate_tensor(DType::float32, {kSpecialCount}, 0,
                         [](uint64_t, int64_t i) { return get_special_bits(i); });
}

Tensor make_floats_with_specials(const Dims& shape, int spacing) {
  return generate_tensor(DType::float32, shape, 1, [&](uint64_t random, int64_t) {
    return random % spacing ? make_uniform_bits(random, 4) : get_special_bits(random >> 32);
  });
}

Tensor make_integers(DType dtype, const Dims& shape, int seed) {
  return generate_tensor(dtype, shape, seed, [&](uint64_t random, int64_t) {
    return dtype == DType::boolean ? random >> 63 : random;
  });
}

Tensor make_integers(DType dtype, const Dims& shape, int64_t low, int64_t high) {
  return generate_tensor(dtype, shape, 0,
                         [&](uint64_t random, int64_t) { return low + random % (high - low + 1); });
}

Tensor make_sample(DType dtype, const Dims& shape) {
  return dtype == DType::float32 ? make_floats_with_specials(shape) : make_integers(dtype, shape);
}

Tensor make_int64_list(const std::vector<int64_t>& values) {
  return generate_tensor(DType::int64, {std::ssize(values)}, 0,
                         [&](uint64_t, int64_t i) { return values[i]; });
}

QTensor make_qtensor(DType dtype, const Dims& shape, int seed) {
  return {make_integers(dtype, shape, seed),
          QParams(seed % 2 ? 0.0173f : 0.0311f, (dtype == DType::int8 ? -9 : 119) + seed, dtype)};
}

QParams make_per_axis_params(DType dtype, int axis, int64_t count, float min_scale,
                             bool symmetric) {
  const int lowest = dtype == DType::int8 ? -128 : 0;
  const Tensor scale = make_scales({count}, min_scale);
  const Tensor zero_points = symmetric ? make_integers(DType::int64, {count}, 0, 0)
                                       : make_integers(DType::int64, {count}, lowest, lowest + 255);
  return QParams({scale.data<float>(), scale.data<float>() + count},
                 {zero_points.data<int64_t>(), zero_points.data<int64_t>() + count}, dtype, axis);
}

}  // namespace qops::test
