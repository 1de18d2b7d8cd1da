#include "kernels/detection/boxes.h"

#include "simd/simd.h"

QOPS_TARGET_BEGIN
namespace {

int64_t filter_scores(uint64_t* indices, const float* scores, int64_t count, float min_score) {
  int64_t match_count = 0;
  for_each_vector(count, [&](int64_t first, auto extent) QOPS_LAMBDA {
    if (!is_any_lane_set(load(scores + first, extent) >= min_score)) return;
    for (int64_t i = first; i < std::min(count, first + kLanes); ++i) {
      indices[match_count] = i;
      match_count += scores[i] >= min_score;
    }
  });
  return match_count;
}

bool has_overlap(const BoxList& boxes, Box box, float threshold) {
  const float area = (box.right - box.left) * (box.bottom - box.top);
  bool is_overlapping = false;
  for (int64_t i = 0; i < boxes.count && !is_overlapping; i += kLanes) {
    const int lane_count = static_cast<int>(std::min<int64_t>(boxes.count - i, kLanes));
    // The lanes past the end hold empty boxes, which intersect nothing.
    dispatch_extent<kLanes>(lane_count, [&](auto extent) QOPS_LAMBDA {
      const F32 top = load(boxes.top + i, extent), bottom = load(boxes.bottom + i, extent);
      const F32 left = load(boxes.left + i, extent), right = load(boxes.right + i, extent);
      const F32 height = min(bottom, splat(box.bottom)) - max(top, splat(box.top));
      const F32 width = min(right, splat(box.right)) - max(left, splat(box.left));
      const F32 intersection = max(width, F32{}) * max(height, F32{});
      const F32 union_area = area + (right - left) * (bottom - top) - intersection;
      is_overlapping = is_any_lane_set(intersection / union_area > threshold);
    });
  }
  return is_overlapping;
}

}  // namespace

const BoxKernels kBoxKernels = {filter_scores, has_overlap};

QOPS_TARGET_END
