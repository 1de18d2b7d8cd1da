// The nodes of detection and speech models, and the random, search, scan and bitwise nodes.
#include "digest.h"

namespace qops::test {
namespace {

const Case kRandom("random", [](Digest& digest) {
  for (int64_t count : {1, 15, 33, 70001}) {
    digest.run_node("RandomUniform", {make_int64_list({count})}, {{"seed", 7}, {"low", -0.3f}});
    digest.run_node("RandomNormal", {make_int64_list({count})}, {{"mean", 0.1f}, {"scale", 3.0f}});
  }
  digest.run_node("Multinomial", {make_floats({5, 67})}, {{"sample_size", 999}});
});

const Case kSpectral("spectral", [](Digest& digest) {
  for (int64_t length : {1, 8, 11, 210, 259}) {
    for (int inverse : {0, 1}) {
      digest.run_node("DFT", {make_floats({19, length, 2})}, {{"inverse", inverse}});
      digest.run_node("DFT", {make_floats({1, length, 1 + inverse}), make_int64_list({length})},
                      {{"inverse", inverse}, {"onesided", 1}});
    }
    digest.run_node("STFT", {make_floats_with_specials({2, 3000, 1}, 2000), make_int64_list({50}),
                             make_floats({length})});
  }
  digest.run_node("MelWeightMatrix",
                  {make_int64_list({80}), make_int64_list({400}), make_int64_list({16000}),
                   Tensor::scalar(20.0f), Tensor::scalar(7600.0f)});
});

const Case kDetection("detection", [](Digest& digest) {
  for (int flag : {0, 1}) {
    digest.run_node("NonMaxSuppression",
                    {make_floats_with_specials({2, 259, 4}), make_floats_with_specials({2, 3, 259}),
                     make_int64_list({99}), Tensor::scalar(0.3f)},
                    {{"center_point_box", flag}});
    digest.run_node("AffineGrid", {make_floats({2, 2, 3}), make_int64_list({2, 1, 5, 19})},
                    {{"align_corners", flag}});
    digest.run_node(
        "RoiAlign",
        {make_floats_with_specials({2, 77, 5, 6}, 500), make_floats({3, 4}, 0, 8),
         make_int64_list({0, 1, 1})},
        {{"mode", flag ? "max" : "avg"}, {"output_width", 3}, {"sampling_ratio", 2 * flag}});
    for (const char* mode : {"linear", "nearest", "cubic"}) {
      for (const char* padding_mode : {"zeros", "border", "reflection"}) {
        digest.run_node(
            "GridSample",
            {make_floats({2, flag ? 77 : 3, 5, 6}), make_floats_with_specials({2, 3, 19, 2})},
            {{"mode", mode}, {"padding_mode", padding_mode}, {"align_corners", flag}});
      }
    }
  }
  digest.run_node("MaxPoolWithIndices", {make_floats_with_specials({2, 3, 9, 19})},
                  {{"kernel_shape", make_int64_list({3, 2})}}, 2);
  digest.run_node(
      "Col2Im", {make_floats({2, 12, 8 * 17}), make_int64_list({9, 19}), make_int64_list({2, 3})});
});

const Case kSearchAndScatter("search_and_scatter", [](Digest& digest) {
  for (DType dtype : kNumberTypes) {
    const Tensor x = make_sample(dtype, {9, 67}),
                 indices = make_integers(DType::int64, {9, 67}, -9, 8);
    digest.run_node("NonZero", {x});
    digest.run_node("Unique", {make_sample(dtype, {259})}, {}, 4);
    for (const char* reduction : {"none", "add", "mul", "min", "max"}) {
      digest.run_node("ScatterElements", {x, indices, x}, {{"reduction", reduction}});
    }
  }
});

const Case kScans("scans", [](Digest& digest) {
  for (int axis : {0, 1}) {
    digest.run_node("CumProd", {make_floats_with_specials({9, 67}, 200), make_int64_list({axis})});
    digest.run_node("LogCumSumExp", {make_floats_with_specials({9, 67}, 200)}, {{"axis", axis}});
  }
});

const Case kBitwise("bitwise", [](Digest& digest) {
  for (const char* op : {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "ShiftLeft", "ShiftRight"}) {
    for (DType dtype : {DType::uint8, DType::int8, DType::int32, DType::int64}) {
      digest.run_node(op, {make_integers(dtype, {259}), make_integers(dtype, {259}, 0, 70)});
      digest.run_node(op, {make_integers(dtype, {259}), make_integers(dtype, {259}, 1)});
    }
  }
});

}  // namespace
}  // namespace qops::test
