#include "ops/arguments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"

namespace qops {
namespace {

struct ByteRange {
  intptr_t begin, end;
};

// Returns the addresses from x's lowest element to the end of its highest, over the axes whose
// stride in bytes is below `stride_limit`.
ByteRange get_byte_range(const Tensor& x, int64_t stride_limit = INT64_MAX) {
  const auto origin = reinterpret_cast<intptr_t>(x.data());
  ByteRange range = {origin, origin + x.item_size()};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t stride_bytes = x.stride(axis) * x.item_size();
    if (std::abs(stride_bytes) < stride_limit)
      (stride_bytes < 0 ? range.begin : range.end) += (x.dim(axis) - 1) * stride_bytes;
  }
  return range;
}

// Whether `a` and `b` are disjoint columns of rows that are `period_bytes` apart.
bool are_interleaved(const Tensor& a, const Tensor& b, int64_t period_bytes) {
  for (const Tensor* x : {&a, &b}) {
    for (int axis = 0; axis < x->rank(); ++axis) {
      const int64_t stride_bytes = std::abs(x->stride(axis) * x->item_size());
      if (x->dim(axis) > 1 && stride_bytes >= period_bytes && stride_bytes % period_bytes != 0)
        return false;
    }
  }
  const ByteRange first = get_byte_range(a, period_bytes), second = get_byte_range(b, period_bytes);
  const int64_t offset_bytes =
      ((second.begin - first.begin) % period_bytes + period_bytes) % period_bytes;
  return offset_bytes >= first.end - first.begin &&
         offset_bytes + (second.end - second.begin) <= period_bytes;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const ByteRange first = get_byte_range(a), second = get_byte_range(b);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  return std::none_of(a.strides().begin(), a.strides().end(), [&](int64_t stride) {
    return stride != 0 && are_interleaved(a, b, std::abs(stride) * a.item_size());
  });
}

bool has_same_elements(const Tensor& a, const Tensor& b) {
  if (a.data() != b.data() || a.item_size() != b.item_size() || a.shape() != b.shape())
    return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.dim(axis) > 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

// Elements are distinct if each axis's stride exceeds the span of the axes with smaller strides.
bool may_repeat_elements(const Tensor& x) {
  for (int axis = 0; axis < x.rank() && x.size() > 0; ++axis) {
    int64_t inner_span = 0;
    for (int other = 0; other < x.rank(); ++other) {
      if (other != axis && std::abs(x.stride(other)) <= std::abs(x.stride(axis))) {
        inner_span += (x.dim(other) - 1) * std::abs(x.stride(other));
      }
    }
    if (x.dim(axis) > 1 && std::abs(x.stride(axis)) <= inner_span) return true;
  }
  return false;
}

}  // namespace

void validate_output(const Tensor& out, DType dtype, const Dims& shape,
                     std::initializer_list<const Tensor*> inputs, InPlace in_place) {
  require_dtype(out, dtype, "out");
  require(out.shape() == shape, "out must have shape ", shape, ", not ", out.shape());
  require(!may_repeat_elements(out), "out has elements that share memory");
  for (const Tensor* input : inputs) {
    if (!*input || (in_place == InPlace::allowed && has_same_elements(out, *input))) continue;
    require(!may_overlap(out, *input), "out overlaps an input");
  }
}

void validate_params(const QParams& params, const Dims& shape, const char* name) {
  if (!params.axis()) return;
  const int axis = *params.axis(), rank = shape.size();
  require(axis >= -rank && axis < rank, name, ": axis ", axis, " is out of range for shape ",
          shape);
  require(params.count() == shape[normalize_axis(axis, rank)], name, ": ", params.count(),
          " scales do not fit axis ", axis, " of shape ", shape);
}

void validate_qtensor(const QTensor& q, const char* name) {
  require_dtype(q.data, q.params.dtype(), name);
  validate_params(q.params, q.data.shape(), name);
}

void require_per_tensor(const QParams& params, const char* name) {
  require(!params.axis(), name,
          " must have one scale and zero point, not one per index of an axis");
}

void validate_clamp(const Clamp& clamp) {
  require(clamp.min <= clamp.max, "clamp must have min <= max, not (", clamp.min, ", ", clamp.max,
          ")");
}

Clamp quantize_clamp(const Clamp& clamp, const QParams& params) {
  const auto zero_point = static_cast<float>(get_unsigned_zero_point(params));
  const auto quantize_bound = [&](float x) {
    return __builtin_rintf(std::clamp(x / params.scale(), -zero_point, 255 - zero_point));
  };
  return {quantize_bound(clamp.min), quantize_bound(clamp.max)};
}

}  // namespace qops
