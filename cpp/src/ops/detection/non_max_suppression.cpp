#include "ops/detection/non_max_suppression.h"

#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "kernels/detection/boxes.h"
#include "ops/movement/copy.h"
#include "ops/reduce/sort_key.h"

namespace qops {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Box read_box(const float* values, bool has_center_format) {
  if (has_center_format) {
    return {values[1] - values[3] / 2, values[0] - values[2] / 2, values[1] + values[3] / 2,
            values[0] + values[2] / 2};
  }
  const auto [top, bottom] = std::minmax(values[0], values[2]);
  const auto [left, right] = std::minmax(values[1], values[3]);
  return {top, left, bottom, right};
}

// Selects up to options.max_boxes_per_class boxes of one class into `selected`, and writes their
// indices. `keys` is scratch space for `box_count` elements.
void select_boxes(int32_t* indices, BoxList& selected, uint64_t* keys, const float* boxes,
                  const float* scores, int64_t box_count, const SuppressionOptions& options) {
  const BoxKernels& kernels = get_kernels<BoxKernels>();
  const float min_score =
      options.score_threshold ? std::nextafter(*options.score_threshold, kInfinity) : -kInfinity;
  const int64_t candidate_count = kernels.filter_scores(keys, scores, box_count, min_score);
  for (int64_t i = 0; i < candidate_count; ++i) {
    keys[i] |= uint64_t(INT32_MAX - make_sort_key(scores[keys[i]])) << 32;
  }
  const int64_t limit = options.max_boxes_per_class;
  for (int64_t i = 0, sorted_count = 0; i < candidate_count && selected.count < limit; ++i) {
    if (i == sorted_count) {
      // Sorts in growing chunks, since the limit is usually reached after a few candidates.
      sorted_count = std::min(candidate_count, 4 * i + 2 * limit);
      std::nth_element(keys + i, keys + sorted_count, keys + candidate_count);
      std::sort(keys + i, keys + sorted_count);
    }
    const int64_t index = keys[i] & UINT32_MAX;
    const Box box = read_box(boxes + 4 * index, options.has_center_format);
    if (kernels.has_overlap(selected, box, options.iou_threshold)) continue;
    const int64_t slot = selected.count++;
    indices[slot] = static_cast<int32_t>(index);
    selected.top[slot] = box.top;
    selected.left[slot] = box.left;
    selected.bottom[slot] = box.bottom;
    selected.right[slot] = box.right;
  }
}

}  // namespace

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores,
                           const SuppressionOptions& requested_options) {
  require_dtype(boxes, DType::float32, "boxes");
  require_dtype(scores, DType::float32, "scores");
  require(scores.rank() == 3 && boxes.shape() == Dims{scores.dim(0), scores.dim(2), 4},
          "boxes and scores must be [batch, boxes, 4] and [batch, classes, boxes], not ",
          boxes.shape(), " and ", scores.shape());
  const int64_t class_count = scores.dim(1), box_count = scores.dim(2);
  require(box_count <= INT32_MAX, "there are ", box_count, " boxes; the limit is ", INT32_MAX);
  SuppressionOptions options = requested_options;
  require(options.iou_threshold >= 0 && options.iou_threshold <= 1,
          "iou_threshold must be from 0 to 1, not ", options.iou_threshold);
  const int64_t limit = options.max_boxes_per_class =
      std::clamp<int64_t>(options.max_boxes_per_class, 0, box_count);
  if (limit == 0 || scores.size() == 0 || options.score_threshold == kInfinity) {
    return Tensor::empty(DType::int64, {0, 3});
  }

  const Tensor dense_boxes = make_contiguous(boxes), dense_scores = make_contiguous(scores);
  const int64_t task_count = scores.size() / box_count;
  // Each row holds the number of selected boxes, and then their indices.
  const Tensor selections = Tensor::empty(DType::int32, {task_count, 1 + limit});
  const auto get_selection = [&](int64_t task) {
    return selections.data<int32_t>() + task * (1 + limit);
  };
  const int thread_count = choose_thread_count(0.5 * static_cast<double>(scores.size()));
  const Scratch keys(thread_count, box_count * sizeof(uint64_t));
  const Scratch coordinates(thread_count, limit * sizeof(Box));
  parallel_for(task_count, thread_count, [&](int64_t task, int thread) {
    float* const storage = coordinates.get<float>(thread);
    BoxList selected = {storage, storage + limit, storage + 2 * limit, storage + 3 * limit, 0};
    select_boxes(get_selection(task) + 1, selected, keys.get<uint64_t>(thread),
                 dense_boxes.data<float>() + task / class_count * box_count * 4,
                 dense_scores.data<float>() + task * box_count, box_count, options);
    *get_selection(task) = static_cast<int32_t>(selected.count);
  });

  int64_t row_count = 0;
  for (int64_t task = 0; task < task_count; ++task) row_count += *get_selection(task);
  Tensor out = Tensor::empty(DType::int64, {row_count, 3});
  int64_t* row = out.data<int64_t>();
  for (int64_t task = 0; task < task_count; ++task) {
    const int32_t* selection = get_selection(task);
    for (int64_t i = 1; i <= *selection; ++i, row += 3) {
      row[0] = task / class_count;
      row[1] = task % class_count;
      row[2] = selection[i];
    }
  }
  return out;
}

}  // namespace qops
