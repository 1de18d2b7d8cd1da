// Dispatch from a run-time DType to a C++ type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/check.h"

namespace qops {

// Calls visit(T{}) for float32, uint8, int8, int32 or int64, and throws TypeError for any other
// number type. A bool is visited as the uint8 that stores it.
template <class Visit>
auto visit_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32:
      return visit(float{});
    case DType::int8:
      return visit(int8_t{});
    case DType::int32:
      return visit(int32_t{});
    case DType::int64:
      return visit(int64_t{});
    case DType::uint8:
    case DType::boolean:
      return visit(uint8_t{});
    default:
      fail<TypeError>("arrays of ", dtype, " are not supported by this operator");
  }
}

// As visit_type, for every dtype except float16, which has no arithmetic.
template <class Visit>
auto visit_number_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::uint16:
      return visit(uint16_t{});
    case DType::int16:
      return visit(int16_t{});
    case DType::uint32:
      return visit(uint32_t{});
    case DType::uint64:
      return visit(uint64_t{});
    case DType::float64:
      return visit(double{});
    default:
      return visit_type(dtype, visit);
  }
}

// Calls visit(T{}) with the unsigned T of `item_size` bytes, for code that only copies elements.
template <class Visit>
auto visit_item_size(int64_t item_size, const Visit& visit) {
  if (item_size == 2) return visit(uint16_t{});
  return item_size == 1 ? visit(uint8_t{}) : item_size == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

// The type to add and multiply T in, so that integers wrap.
template <class T>
using WrappingType = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                 std::type_identity<T>>::type;

}  // namespace qops
