// simd/'s float16 conversions against IEEE 754's definition, for every float16 value.
#include <bit>
#include <cmath>

#include "base/check.h"
#include "base/float_mode.h"
#include "digest.h"
#include "float16_kernels.h"

namespace qops::test {
namespace {

constexpr uint32_t kFloat16Infinity = 0x7c00, kFloat16QuietBit = 0x200;

// The value of a float16 without its sign bit. kFloat16Infinity gives 2^16.
float decode_magnitude(uint32_t bits) {
  const int exponent = bits >> 10, fraction = bits & 0x3ff;
  return exponent ? std::ldexp(1024.0f + fraction, exponent - 25)
                  : std::ldexp(1.0f * fraction, -24);
}

uint32_t compute_float32_bits(uint32_t float16_bits) {
  const uint32_t sign = (float16_bits & 0x8000) << 16, magnitude = float16_bits & 0x7fff;
  if (magnitude == kFloat16Infinity) return sign | 0x7f800000;
  if (magnitude > kFloat16Infinity) return sign | 0x7fc00000 | (magnitude & 0x3ff) << 13;
  return sign | std::bit_cast<uint32_t>(decode_magnitude(magnitude));
}

// Converts `inputs` in calls of every length up to 100, so that each tail length occurs. Each call
// has buffers of exactly its length, for AddressSanitizer.
template <class Input, class Output, class Convert>
void check_conversion(const std::vector<Input>& inputs, const std::vector<Output>& expected,
                      const Convert& convert) {
  for (size_t begin = 0, call_index = 0; begin < inputs.size(); ++call_index) {
    const size_t count = std::min(1 + call_index % 100, inputs.size() - begin);
    const std::vector<Input> input(inputs.begin() + begin, inputs.begin() + begin + count);
    std::vector<Output> output(count);
    convert(input.data(), output.data(), count);
    for (size_t i = 0; i < count; ++i, ++begin) {
      require(output[i] == expected[begin], "on ", get_isa_name(get_current_isa()), ", bits ",
              input[i], " convert to ", output[i], ", not ", expected[begin]);
    }
  }
}

const Case kFloat16ToFloat32("float16_to_float32", [](Digest&) {
  const StandardFloatMode float_mode;
  std::vector<uint16_t> inputs;
  std::vector<uint32_t> expected;
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    inputs.push_back(bits);
    expected.push_back(compute_float32_bits(bits));
  }
  check_conversion(inputs, expected, [](const uint16_t* input, uint32_t* output, int64_t count) {
    get_kernels<Float16Test>().widen(input, reinterpret_cast<float*>(output), count);
  });
});

const Case kFloat32ToFloat16("float32_to_float16", [](Digest&) {
  const StandardFloatMode float_mode;
  std::vector<uint32_t> inputs;
  std::vector<uint16_t> expected;
  const auto add_both_signs = [&](uint32_t float32_bits, uint32_t float16_bits) {
    for (uint32_t sign : {0, 1}) {
      inputs.push_back(float32_bits | sign << 31);
      expected.push_back(float16_bits | sign << 15);
    }
  };
  for (uint32_t bits = 0; bits < kFloat16Infinity; ++bits) {
    const auto midpoint =
        std::bit_cast<uint32_t>((decode_magnitude(bits) + decode_magnitude(bits + 1)) / 2);
    add_both_signs(compute_float32_bits(bits), bits);
    add_both_signs(midpoint - 1, bits);
    add_both_signs(midpoint, bits + bits % 2);
    add_both_signs(midpoint + 1, bits + 1);
  }
  add_both_signs(1, 0);
  for (uint32_t bits : {0x47800000, 0x7f7fffff, 0x7f800000}) add_both_signs(bits, kFloat16Infinity);
  for (uint32_t payload = 0; payload < 0x400; ++payload) {
    add_both_signs(0x7f800001 | payload << 13, kFloat16Infinity | kFloat16QuietBit | payload);
  }
  check_conversion(inputs, expected, [](const uint32_t* input, uint16_t* output, int64_t count) {
    get_kernels<Float16Test>().narrow(reinterpret_cast<const float*>(input), output, count);
  });
});

}  // namespace
}  // namespace qops::test
