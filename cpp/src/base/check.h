// Argument checks, and size arithmetic that cannot overflow.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include "qops/tensor.h"

namespace qops {

std::string format_float(double value);

template <class T>
std::string format_value(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    return format_float(value);
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    return to_string(value);
  }
}

// A type-erased reference to one part of an error message. It keeps string handling out of fail(),
// which is instantiated for nearly every call.
struct MessagePart {
  MessagePart(const char* text) : value(text) {}
  template <class T>
  MessagePart(const T& object)
      : value(&object),
        format([](const void* erased) { return format_value(*static_cast<const T*>(erased)); }) {}

  const void* value;
  // Null if `value` is a C string.
  std::string (*format)(const void*) = nullptr;
};

std::string join_message(std::initializer_list<MessagePart> parts);

template <class Error>
[[noreturn, gnu::cold, gnu::noinline]] void throw_error(std::initializer_list<MessagePart> parts) {
  throw Error(join_message(parts));
}

// Throws an Error whose message concatenates `parts`: strings, numbers, DType and Dims.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw_error<Error>({MessagePart(parts)...});
}

template <class Error = std::invalid_argument, class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail<Error>(parts...);
}

inline void require_dtype(const Tensor& x, DType dtype, const char* name) {
  require(bool(x), name, " is missing");
  require<TypeError>(x.dtype() == dtype, name, " must be ", dtype, ", not ", x.dtype());
}

inline void require_8bit(const Tensor& x, const char* name) {
  require(bool(x), name, " is missing");
  require<TypeError>(is_8bit(x.dtype()), name, " must be uint8 or int8, not ", x.dtype());
}

// Returns `axis` in [0, rank). A negative `axis` counts from the last.
inline int normalize_axis(int64_t axis, int rank, const char* name = "axis") {
  require(axis >= -rank && axis < rank, name, " ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

inline int64_t multiply_sizes(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product)) fail("size ", a, " x ", b, " is too large");
  return product;
}

inline int64_t add_sizes(int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum)) fail("size ", a, " + ", b, " is too large");
  return sum;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace qops
