#include "qops/tensor.h"

#include <algorithm>
#include <cstdlib>

#include "base/check.h"
#include "base/memory.h"

namespace qops {
namespace {

// Empty axes count as 1 in the overflow check, so that strides and sub-shapes are safe too.
int64_t count_elements(const Dims& shape) {
  int64_t size = 1, bytes = sizeof(int64_t);
  for (int64_t extent : shape) {
    require(extent >= 0, "shape ", shape, " has a negative extent");
    require(!__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes), "shape ", shape,
            " is too large");
    size *= extent;
  }
  return size;
}

// Axis orders list the outermost axis first.
Dims get_row_major_order(int rank) {
  Dims order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

Dims get_channels_last_order(int rank) {
  Dims order = get_row_major_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// Axes of extent 1 or stride 0 keep their row-major position.
Dims get_memory_order(const Tensor& x) {
  Dims order = get_row_major_order(x.rank());
  const auto has_significant_stride = [&](int64_t axis) {
    return x.shape()[axis] > 1 && x.strides()[axis] != 0;
  };
  for (int i = 0; i < x.rank(); ++i) {
    for (int j = i + 1; j < x.rank() && has_significant_stride(order[i]); ++j) {
      if (has_significant_stride(order[j]) &&
          std::abs(x.strides()[order[j]]) > std::abs(x.strides()[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

Dims compute_dense_strides(const Dims& shape, const Dims& order) {
  count_elements(shape);
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

bool is_dense(const Tensor& x, const Dims& order) {
  int64_t stride = 1;
  for (int i = x.rank() - 1; i >= 0; --i) {
    if (x.shape()[order[i]] != 1 && x.strides()[order[i]] != stride) return x.size() == 0;
    stride *= x.shape()[order[i]];
  }
  return true;
}

Tensor allocate_tensor(DType dtype, const Dims& shape, const Dims& order) {
  std::shared_ptr<void> memory = allocate(count_elements(shape) * get_element_bytes(dtype));
  const void* data = memory.get();
  return Tensor(data, dtype, shape, compute_dense_strides(shape, order), std::move(memory));
}

}  // namespace

void Dims::insert(int position, int64_t value) {
  push_back(value);
  std::rotate(begin() + position, end() - 1, end());
}

void Dims::erase(int position) {
  std::rotate(begin() + position, begin() + position + 1, end());
  pop_back();
}

std::string to_string(DType type) {
  constexpr const char* kNames[] = {"float32", "uint8", "int8",   "int32",  "int64",   "bool",
                                    "uint16",  "int16", "uint32", "uint64", "float16", "float64"};
  return kNames[static_cast<int>(type)];
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int64_t value : dims) text.append(text.size() > 1 ? ", " : "").append(std::to_string(value));
  return text + "]";
}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides,
               std::shared_ptr<const void> owner)
    : data_(const_cast<void*>(data)),
      owner_(std::move(owner)),
      shape_(shape),
      strides_(strides),
      size_(count_elements(shape)),
      dtype_(dtype),
      defined_(true) {
  require(shape.size() == strides.size(), "strides ", strides, " do not match shape ", shape);
  require(data || size_ == 0, "data is null");
  require((reinterpret_cast<uintptr_t>(data) & (get_element_bytes(dtype) - 1)) == 0 || size_ == 0,
          "data is not aligned for ", dtype);
}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape)
    : Tensor(data, dtype, shape, compute_dense_strides(shape, get_row_major_order(shape.size()))) {}

Tensor Tensor::empty(DType dtype, const Dims& shape) {
  return allocate_tensor(dtype, shape, get_row_major_order(shape.size()));
}

Tensor Tensor::empty_channels_last(DType dtype, const Dims& shape) {
  return allocate_tensor(dtype, shape, get_channels_last_order(shape.size()));
}

Tensor Tensor::empty_like(const Tensor& prototype, DType dtype, const Dims& shape) {
  if (prototype.rank() != shape.size() || prototype.is_contiguous()) return empty(dtype, shape);
  if (prototype.is_channels_last()) return empty_channels_last(dtype, shape);
  return allocate_tensor(dtype, shape, get_memory_order(prototype));
}

bool Tensor::is_contiguous() const { return is_dense(*this, get_row_major_order(rank())); }

bool Tensor::is_channels_last() const { return is_dense(*this, get_channels_last_order(rank())); }

Tensor Tensor::view(const Dims& shape, const Dims& strides, int64_t offset) const {
  return Tensor(data() + (size_ ? offset * item_size() : 0), dtype_, shape, strides, owner_);
}

Tensor Tensor::permuted(const Dims& axes) const {
  require(axes.size() == rank(), "permutation ", axes, " does not fit shape ", shape_);
  Tensor result = *this;
  unsigned seen_axis_mask = 0;
  for (int i = 0; i < rank(); ++i) {
    const int axis = normalize_axis(axes[i], rank());
    require(!(seen_axis_mask >> axis & 1), "permutation ", axes, " repeats an axis");
    seen_axis_mask |= 1u << axis;
    result.shape_[i] = shape_[axis];
    result.strides_[i] = strides_[axis];
  }
  return result;
}

Tensor Tensor::swapped(int axis_a, int axis_b) const {
  Dims axes = get_row_major_order(rank());
  std::swap(axes[normalize_axis(axis_a, rank())], axes[normalize_axis(axis_b, rank())]);
  return permuted(axes);
}

Tensor Tensor::sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  axis = normalize_axis(axis, rank());
  if (count <= 1) step = 1;
  if (count == 0) start = 0;
  const int64_t last = add_sizes(start, multiply_sizes(count - 1, step));
  require(count == 0 || (std::min(start, last) >= 0 && std::max(start, last) < shape_[axis]),
          "a slice from ", start, " to ", last, " does not fit axis ", axis, " of ", shape_);
  Dims shape = shape_, strides = strides_;
  shape[axis] = count;
  strides[axis] *= step;
  return view(shape, strides, start * strides_[axis]);
}

Tensor Tensor::selected(int axis, int64_t index) const {
  axis = normalize_axis(axis, rank());
  Tensor result = sliced(axis, index, 1);
  result.shape_.erase(axis);
  result.strides_.erase(axis);
  return result;
}

Tensor Tensor::unsqueezed(int axis) const {
  axis = normalize_axis(axis, rank() + 1);
  Tensor result = *this;
  result.shape_.insert(axis, 1);
  result.strides_.insert(axis, 0);
  return result;
}

Tensor Tensor::broadcast_to(const Dims& shape) const {
  const int new_axis_count = shape.size() - rank();
  require(new_axis_count >= 0, "shape ", shape_, " does not broadcast to ", shape);
  Dims strides = Dims::filled(shape.size(), 0);
  for (int axis = 0; axis < rank(); ++axis) {
    const bool is_same_extent = shape_[axis] == shape[axis + new_axis_count];
    require(is_same_extent || shape_[axis] == 1, "shape ", shape_, " does not broadcast to ",
            shape);
    strides[axis + new_axis_count] = is_same_extent ? strides_[axis] : 0;
  }
  return view(shape, strides);
}

Tensor Tensor::reinterpreted(DType dtype) const {
  require<TypeError>(get_element_bytes(dtype) == item_size(), dtype_, " and ", dtype,
                     " differ in size");
  Tensor result = *this;
  result.dtype_ = dtype;
  return result;
}

Tensor Tensor::try_reshape(const Dims& shape) const {
  require(count_elements(shape) == size_, "cannot reshape ", shape_, " to ", shape);
  Dims strides = compute_dense_strides(shape, get_row_major_order(shape.size()));
  if (size_ <= 1) return view(shape, strides);
  // From the innermost axis, factor each new extent out of `span_size` evenly strided elements.
  int64_t span_size = 1, stride = 1;
  for (int axis = shape.size() - 1, source_axis = rank() - 1; axis >= 0; --axis) {
    for (; span_size % shape[axis] != 0; --source_axis) {
      if (shape_[source_axis] == 1) continue;
      if (span_size == 1) stride = strides_[source_axis];
      if (strides_[source_axis] != stride * span_size) return {};
      span_size *= shape_[source_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    span_size /= shape[axis];
  }
  return view(shape, strides);
}

}  // namespace qops
