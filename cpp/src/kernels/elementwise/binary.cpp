#include "kernels/elementwise/binary.h"

#include "base/visit.h"
#include "kernels/elementwise/combine.h"
#include "kernels/elementwise/operand_row.h"
#include "simd/functions.h"

QOPS_TARGET_BEGIN
namespace {

template <class T, class Function>
void run_arithmetic(const Block& block) {
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    T* out = block.out.row<T>(r);
    const OperandRow<T> a(block.in[0], r), b(block.in[1], r);
    for_each_vector<kElementCount<Vector<T>>>(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
      store(out + i, Function()(load(a.address(i), extent), load(b.address(i), extent)), extent);
    });
  }
}

// Narrows each of a comparison's lane masks to a bool.
template <class T, class Function>
void run_comparison(const Block& block) {
  constexpr int kCount = kElementCount<Vector<T>>;
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    uint8_t* out = block.out.row<uint8_t>(r);
    const OperandRow<T> a(block.in[0], r), b(block.in[1], r);
    const auto compare = [&](int64_t i, auto extent) QOPS_LAMBDA {
      return (I32)Function()(load(a.address(i), extent), load(b.address(i), extent));
    };
    if constexpr (sizeof(T) == 4) {
      // Adding 1 to a mask of -1 or 0 gives the negated bool, which the XOR restores.
      store_saturated_8bit(out, columns, 1, 1, compare);
    } else {
      for_each_vector<kCount>(columns, [&](int64_t i, auto extent) QOPS_LAMBDA {
        I32 mask = compare(i, extent);
        if constexpr (sizeof(T) == 2) mask = (I32)unzip<0>((Bytes)mask, (Bytes)mask);
        if constexpr (sizeof(T) == 8) {
          mask = -unzip<0>(mask, mask);
          mask = (I32)pack_bytes(mask, mask, mask, mask);
        }
        store_low_bytes<kCount>(out + i, (Bytes)mask & 1, extent);
      });
    }
  }
}

#define QOPS_FUNCTION(Name, result)               \
  struct Name {                                   \
    template <class V>                            \
    QOPS_INLINE auto operator()(V a, V b) const { \
      return result;                              \
    }                                             \
  }
QOPS_FUNCTION(SubOp, a - b);
QOPS_FUNCTION(DivOp, a / b);
QOPS_FUNCTION(PowOp, pow(a, b));
QOPS_FUNCTION(BitwiseAndOp, a& b);
QOPS_FUNCTION(BitwiseOrOp, a | b);
QOPS_FUNCTION(BitwiseXorOp, a ^ b);
QOPS_FUNCTION(EqualOp, a == b);
QOPS_FUNCTION(EqualOrNanOp, a == b || (a != a && b != b));
QOPS_FUNCTION(LessOp, a < b);
QOPS_FUNCTION(LessEqualOp, a <= b);
QOPS_FUNCTION(AndOp, a != 0 && b != 0);
QOPS_FUNCTION(OrOp, (a | b) != 0);
QOPS_FUNCTION(XorOp, (a != 0) != (b != 0));
#undef QOPS_FUNCTION

struct PreluOp {
  template <class V>
  QOPS_INLINE V operator()(V a, V b) const {
    using Wrapping = Vector<WrappingType<ElementOf<V>>>;
    return a < 0 ? (V)((Wrapping)a * (Wrapping)b) : a;
  }
};

template <bool kIsLeft>
struct ShiftOp {
  template <class V>
  QOPS_INLINE V operator()(V a, V b) const {
    using Wrapping = Vector<WrappingType<ElementOf<V>>>;
    constexpr ElementOf<V> kTopBit = 8 * sizeof(ElementOf<V>) - 1;
    const V count = b & kTopBit, fill_value = kIsLeft ? V{} : a < 0 ? ~V{} : V{};
    if constexpr (kTopBit > 7) {
      a = kIsLeft ? (V)((Wrapping)a << (Wrapping)count) : a >> count;
    } else {
      // x86 has no per-lane shift of bytes, so each bit of the count selects a constant shift.
      QOPS_UNROLL
      for (int bit = 1; bit < 8; bit *= 2) {
        a = (count & ElementOf<V>(bit)) == 0 ? a : kIsLeft ? (V)((Wrapping)a << bit) : a >> bit;
      }
    }
    return count == b ? a : fill_value;
  }
};

template <class T>
BlockKernel find_typed_kernel(BinaryOp op) {
  if constexpr (std::is_floating_point_v<T>) {
    if (op == BinaryOp::div) return run_arithmetic<T, DivOp>;
    if constexpr (std::is_same_v<T, float>) {
      if (op == BinaryOp::pow) return run_arithmetic<T, PowOp>;
    }
    if (op == BinaryOp::equal_or_nan) return run_comparison<T, EqualOrNanOp>;
  } else {
    if (op == BinaryOp::bitwise_and) return run_arithmetic<WrappingType<T>, BitwiseAndOp>;
    if (op == BinaryOp::bitwise_or) return run_arithmetic<WrappingType<T>, BitwiseOrOp>;
    if (op == BinaryOp::bitwise_xor) return run_arithmetic<WrappingType<T>, BitwiseXorOp>;
    if (op == BinaryOp::shift_left) return run_arithmetic<WrappingType<T>, ShiftOp<true>>;
    if (op == BinaryOp::shift_right) return run_arithmetic<T, ShiftOp<false>>;
  }
  switch (op) {
    case BinaryOp::add:
      return run_arithmetic<WrappingType<T>, AddOp>;
    case BinaryOp::sub:
      return run_arithmetic<WrappingType<T>, SubOp>;
    case BinaryOp::mul:
      return run_arithmetic<WrappingType<T>, MulOp>;
    case BinaryOp::min:
      return run_arithmetic<T, MinOp>;
    case BinaryOp::max:
      return run_arithmetic<T, MaxOp>;
    case BinaryOp::prelu:
      return run_arithmetic<T, PreluOp>;
    case BinaryOp::equal:
    case BinaryOp::equal_or_nan:
      return run_comparison<WrappingType<T>, EqualOp>;
    case BinaryOp::less:
      return run_comparison<T, LessOp>;
    case BinaryOp::less_equal:
      return run_comparison<T, LessEqualOp>;
    case BinaryOp::logical_and:
      return run_comparison<uint8_t, AndOp>;
    case BinaryOp::logical_or:
      return run_comparison<uint8_t, OrOp>;
    case BinaryOp::logical_xor:
      return run_comparison<uint8_t, XorOp>;
    default:
      return nullptr;
  }
}

BlockKernel find_kernel(BinaryOp op, DType dtype) {
  return visit_number_type(dtype, [=]<class T>(T) { return find_typed_kernel<T>(op); });
}

}  // namespace

const BinaryKernels kBinaryKernels = {find_kernel};

QOPS_TARGET_END
