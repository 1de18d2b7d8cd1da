// Greedy selection of detection boxes, as ONNX defines it.
//
//   SuppressionOptions  the thresholds, box limit and box format of non_max_suppression()
#pragma once

#include <optional>

#include "qops/tensor.h"

namespace qops {

struct SuppressionOptions {
  int64_t max_boxes_per_class;
  float iou_threshold;
  // A box is a candidate if its score is greater than this. A NaN score never is.
  std::optional<float> score_threshold;
  // Whether a box is (x_center, y_center, width, height), and not two opposite corners (y, x).
  bool has_center_format;
};

// `boxes` is [batch, boxes, 4] and `scores` is [batch, classes, boxes]. Returns int64 rows of
// (batch index, class index, box index), by descending score within a class, with ties in index
// order.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores,
                           const SuppressionOptions& options);

}  // namespace qops
