// A small int8 network that classifies stripes as vertical or horizontal.
#include <qops/qops.h>

#include <cstdio>
#include <vector>

namespace {

constexpr int64_t kImageSize = 16;

qops::QTensor quantize_weights(const std::vector<float>& values, const qops::Dims& shape) {
  const qops::Tensor weights(values.data(), shape);
  return qops::quantize(weights, qops::choose_qparams(weights, qops::DType::int8, 0, true));
}

std::vector<float> make_stripes(bool is_vertical) {
  std::vector<float> pixels(kImageSize * kImageSize);
  for (int64_t i = 0; i < kImageSize * kImageSize; ++i)
    pixels[i] = (is_vertical ? i : i / kImageSize) / 2 % 2;
  return pixels;
}

}  // namespace

int main() {
  // Layers pack their weights once. The two filters are the horizontal and vertical gradients.
  const qops::Conv2d edge_detector(quantize_weights({-1, 1, -1, 1, -1, -1, 1, 1}, {2, 1, 2, 2}));
  const qops::Linear classifier(quantize_weights({1, -1}, {1, 2}));
  const qops::QParams pixel_params(1.0f / 255), edge_params(1.0f / 50);

  for (const bool is_vertical : {true, false}) {
    const std::vector<float> pixels = make_stripes(is_vertical);
    const qops::QTensor x =
        qops::quantize({pixels.data(), {1, 1, kImageSize, kImageSize}}, pixel_params);
    const qops::QTensor edges = {edge_detector(x, {edge_params, qops::Clamp::relu()}), edge_params};
    const qops::QTensor max_pooled = qops::max_pool2d(edges, {{4, 4}});
    const qops::QTensor mean =
        qops::global_avg_pool2d(qops::add(max_pooled, max_pooled, edge_params));
    const qops::Tensor score = classifier(qops::QTensor{mean.data.try_reshape({2}), mean.params});
    std::printf("%s stripes score %lld\n", is_vertical ? "vertical" : "horizontal",
                static_cast<long long>(qops::lround(*score.data<float>())));
  }

  try {
    const float wrong_size_input[] = {1};
    classifier(qops::Tensor(wrong_size_input, {1}));
  } catch (const std::invalid_argument& error) {
    std::printf("error: %s\n", error.what());
  }
}
