// DFT, STFT and MelWeightMatrix.
#include "ops/spectral/spectral.h"

#include "runtime/scalar_inputs.h"

namespace qops {
namespace {

Operator create_dft(const Attributes& attributes) {
  const DftOptions options = {attributes.get_boolean("inverse"),
                              attributes.get_boolean("onesided")};
  return [options, plans = std::make_shared<FftPlanCache>()](OpContext& context) {
    const int64_t axis = read_optional_integer(context, 2, "axis").value_or(-2);
    const std::optional<int64_t> length = read_optional_integer(context, 1, "dft_length");
    context.set_output(dft(context.get_input(0), axis, length, options, *plans));
  };
}

const Registration kDft({.name = "DFT",
                         .inputs = {"x", "dft_length?", "axis?"},
                         .attributes = {attribute::boolean("inverse", false),
                                        attribute::boolean("onesided", false)},
                         .rank_rule = RankRule::first_input},
                        create_dft);

Operator create_stft(const Attributes& attributes) {
  return [is_onesided = attributes.get_boolean("onesided"),
          plans = std::make_shared<FftPlanCache>()](OpContext& context) {
    const int64_t frame_step = to_integer(context.get_input(1), "frame_step");
    const std::optional<int64_t> frame_length = read_optional_integer(context, 3, "frame_length");
    context.set_output(stft(context.get_input(0), frame_step, context.get_optional_input(2),
                            frame_length, is_onesided, *plans));
  };
}

const Registration kStft({.name = "STFT",
                          .inputs = {"signal", "frame_step", "window?", "frame_length?"},
                          .attributes = {attribute::boolean("onesided", true)},
                          .min_rank = 4},
                         create_stft);

void run_mel_weight_matrix(OpContext& context) {
  context.set_output(make_mel_filters(to_integer(context.get_input(0), "num_mel_bins"),
                                      to_integer(context.get_input(1), "dft_length"),
                                      to_integer(context.get_input(2), "sample_rate"),
                                      to_float(context.get_input(3), "lower_edge_hertz"),
                                      to_float(context.get_input(4), "upper_edge_hertz")));
}

const Registration kMelWeightMatrix({.name = "MelWeightMatrix",
                                     .inputs = {"num_mel_bins", "dft_length", "sample_rate",
                                                "lower_edge_hertz", "upper_edge_hertz"},
                                     .rank_rule = RankRule::matrix},
                                    run_mel_weight_matrix);

}  // namespace
}  // namespace qops
