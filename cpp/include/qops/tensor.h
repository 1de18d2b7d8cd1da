// Strided arrays: what every operator takes and returns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace qops {

// An argument has the wrong element type. Other bad arguments throw std::invalid_argument.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// The types after `boolean` occur only in ONNX models. The operators in these headers reject them.
enum class DType : uint8_t {
  float32,
  uint8,
  int8,
  int32,
  int64,
  boolean,
  uint16,
  int16,
  uint32,
  uint64,
  float16,
  float64,
};

constexpr int64_t get_element_bytes(DType type) {
  constexpr int8_t kSizes[] = {4, 1, 1, 4, 8, 1, 2, 2, 4, 8, 2, 8};
  return kSizes[static_cast<int>(type)];
}

constexpr bool is_8bit(DType type) { return type == DType::uint8 || type == DType::int8; }

constexpr bool is_floating_point(DType type) {
  return type == DType::float32 || type == DType::float16 || type == DType::float64;
}

template <class T>
constexpr DType get_dtype() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, float>) return DType::float32;
  if constexpr (std::is_same_v<U, uint8_t>) return DType::uint8;
  if constexpr (std::is_same_v<U, int8_t>) return DType::int8;
  if constexpr (std::is_same_v<U, int32_t>) return DType::int32;
  if constexpr (std::is_same_v<U, int64_t>) return DType::int64;
  if constexpr (std::is_same_v<U, uint16_t>) return DType::uint16;
  if constexpr (std::is_same_v<U, int16_t>) return DType::int16;
  if constexpr (std::is_same_v<U, uint32_t>) return DType::uint32;
  if constexpr (std::is_same_v<U, uint64_t>) return DType::uint64;
  if constexpr (std::is_same_v<U, double>) return DType::float64;
  static_assert(std::is_arithmetic_v<U>, "not a qops element type");
  return DType::boolean;
}

constexpr int kMaxRank = 8;

// A shape, strides or list of axes: at most kMaxRank integers, held inline.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}
  template <class Iterator>
  Dims(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<int64_t>(*first));
  }
  static Dims filled(int size, int64_t value) {
    Dims dims;
    while (dims.size() < size) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int64_t i) { return values_[i]; }
  int64_t operator[](int64_t i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + size_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw std::invalid_argument("arrays may have at most 8 dimensions");
    values_[size_++] = value;
  }
  void pop_back() { --size_; }
  void insert(int position, int64_t value);
  void erase(int position);

  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }
  bool operator!=(const Dims& other) const { return !(*this == other); }

 private:
  int64_t values_[kMaxRank] = {};
  int size_ = 0;
};

std::string to_string(DType type);
std::string to_string(const Dims& dims);

// A view of elements, which may share ownership of them. Copying a Tensor copies the view.
// Strides count elements and may be zero or negative. A default Tensor is "undefined": it stands
// for an omitted argument.
class Tensor {
 public:
  Tensor() = default;

  // Views of the caller's memory, which must be aligned to its element type.
  Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides,
         std::shared_ptr<const void> owner = nullptr);
  Tensor(const void* data, DType dtype, const Dims& shape);
  template <class T>
  Tensor(const T* data, const Dims& shape) : Tensor(data, get_dtype<T>(), shape) {}

  // New, uninitialized memory: row-major, channels-last (axis 1 innermost), or in the memory
  // order of `prototype`, which has the same rank.
  static Tensor empty(DType dtype, const Dims& shape);
  static Tensor empty_channels_last(DType dtype, const Dims& shape);
  static Tensor empty_like(const Tensor& prototype, DType dtype, const Dims& shape);
  static Tensor empty_like(const Tensor& prototype, DType dtype) {
    return empty_like(prototype, dtype, prototype.shape());
  }
  template <class T>
  static Tensor scalar(T value) {
    Tensor tensor = empty(get_dtype<T>(), {});
    *tensor.data<T>() = value;
    return tensor;
  }

  explicit operator bool() const { return defined_; }
  DType dtype() const { return dtype_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  // A negative axis counts from the end.
  int64_t dim(int axis) const { return shape_[axis < 0 ? axis + rank() : axis]; }
  int64_t stride(int axis) const { return strides_[axis < 0 ? axis + rank() : axis]; }
  int64_t size() const { return size_; }
  int64_t item_size() const { return get_element_bytes(dtype_); }
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  bool is_contiguous() const;
  // Dense, with axis 1 innermost.
  bool is_channels_last() const;

  // Views of the same memory. `view` does not check that it stays within this tensor's elements.
  Tensor view(const Dims& shape, const Dims& strides, int64_t offset = 0) const;
  Tensor permuted(const Dims& axes) const;
  Tensor swapped(int axis_a, int axis_b) const;
  Tensor sliced(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  // Drops `axis`, keeping one index of it.
  Tensor selected(int axis, int64_t index) const;
  Tensor unsqueezed(int axis) const;
  Tensor broadcast_to(const Dims& shape) const;
  // The same bytes as another type of the same size.
  Tensor reinterpreted(DType dtype) const;
  // The elements in row-major order under a new shape; undefined where that needs a copy.
  Tensor try_reshape(const Dims& shape) const;

 private:
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  Dims shape_, strides_;
  int64_t size_ = 0;
  DType dtype_ = DType::float32;
  bool defined_ = false;
};

}  // namespace qops
