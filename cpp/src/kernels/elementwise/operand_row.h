// Reading a Block's operands in a kernel.
#pragma once

#include "kernels/elementwise/block.h"
#include "simd/simd.h"

QOPS_TARGET_BEGIN

// `extent`, which counts 32-bit lanes, as an extent of a vector of narrower elements.
QOPS_INLINE PartialVector to_partial_extent(FullVector) { return {kLanes}; }
QOPS_INLINE PartialVector to_partial_extent(PartialVector extent) { return extent; }

// One row of an input, loaded kLanes at a time: float as F32, and integers of up to 32 bits as
// I32. A broadcast element is loaded from a small buffer, so that one loop serves both cases.
template <class T>
class OperandRow {
 public:
  QOPS_INLINE OperandRow(const Operand& operand, int64_t row)
      : data_(operand.row<const T>(row)), index_mask_(operand.is_broadcast ? 0 : -1) {
    if (operand.is_broadcast) {
      store(broadcast_buffer_, splat(*data_));
      data_ = broadcast_buffer_;
    }
  }
  OperandRow(const OperandRow&) = delete;

  // The address is valid for one vector of T.
  QOPS_INLINE const T* address(int64_t i) const { return data_ + (i & index_mask_); }

  template <class Extent>
  QOPS_INLINE auto operator()(int64_t i, Extent extent) const {
    if constexpr (sizeof(T) == 1) {
      return load_widened(address(i), extent);
    } else if constexpr (sizeof(T) == 2) {
      const U16 x = (U16)load(address(i), to_partial_extent(extent));
      const U32 pairs = (U32)zip<0>(x, x);
      return std::is_signed_v<T> ? (I32)pairs >> 16 : (I32)(pairs >> 16);
    } else {
      return load(address(i), extent);
    }
  }

 private:
  const T* data_;
  int64_t index_mask_;
  alignas(kVectorBytes) T broadcast_buffer_[kVectorBytes / sizeof(T)];
};

// Fills a row with compute_values(i, extent) by non-temporal stores, which do not read the old
// contents. See Block::uses_streaming_stores.
template <class T, class ComputeValues>
QOPS_INLINE void stream_row(T* out, int64_t count, const ComputeValues& compute_values) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  const PartialVector head = {
      static_cast<int>(-reinterpret_cast<uintptr_t>(out) % kVectorBytes / sizeof(T))};
  store(out, compute_values(0, head), head);
  int64_t i = head.count;
  for (; i + kCount <= count; i += kCount)
    store_streaming(out + i, (Bytes)compute_values(i, FullVector{}));
  const PartialVector tail = {static_cast<int>(count - i)};
  store(out + i, compute_values(i, tail), tail);
  finish_streaming();
}

// Fills `count` bytes with compute_integers(i, extent), kLanes integers from index i. Each is added
// to `offset`, saturated to uint8 and XORed with `sign_xor_mask`. Four vectors share each store.
template <class ComputeIntegers>
QOPS_INLINE void store_saturated_8bit(uint8_t* out, int64_t count, int offset,
                                      uint8_t sign_xor_mask,
                                      const ComputeIntegers& compute_integers) {
  const I16 offsets = splat(static_cast<int16_t>(offset));
  for_each_vector<kVectorBytes>(count, [&](int64_t i, auto extent) QOPS_LAMBDA {
    const auto compute_quarter = [&](int k) QOPS_LAMBDA {
      if constexpr (std::is_same_v<decltype(extent), PartialVector>) {
        if (extent.count <= k * kLanes) return I32{};
      }
      return compute_integers(i + k * kLanes, slice_extent(extent, k * kLanes));
    };
    store(out + i,
          pack_bytes(compute_quarter(0), compute_quarter(1), compute_quarter(2), compute_quarter(3),
                     offsets) ^
              sign_xor_mask,
          extent);
  });
}

QOPS_TARGET_END
