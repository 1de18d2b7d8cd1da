#include "ops/range.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/visit.h"

namespace qops {
namespace {

template <class T>
int64_t compute_range_length(T start, T limit, T delta) {
  require(delta != 0, "delta cannot be 0");
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  if constexpr (std::is_floating_point_v<T>) {
    const double length = std::ceil((double(limit) - start) / delta);
    require(length >= 0 && length < 0x1p60, "the range from ", start, " to ", limit, " by ", delta,
            " is too long");
    return static_cast<int64_t>(length);
  } else {
    const uint64_t distance = uint64_t(std::max(start, limit)) - uint64_t(std::min(start, limit));
    const uint64_t step = delta > 0 ? uint64_t(delta) : -uint64_t(delta);
    return static_cast<int64_t>(std::min<uint64_t>((distance - 1) / step + 1, INT64_MAX));
  }
}

template <class T>
T read_scalar(const Tensor& x, const char* name) {
  require_dtype(x, get_dtype<T>(), name);
  require(x.size() == 1, name, " must be a single value, but has shape ", x.shape());
  return *x.data<T>();
}

}  // namespace

Tensor make_range(const Tensor& start, const Tensor& limit, const Tensor& delta) {
  require<TypeError>(start.item_size() > 1, "start must have a type of at least 16 bits, not ",
                     start.dtype());
  return visit_number_type(start.dtype(), [&]<class T>(T) {
    const T first = read_scalar<T>(start, "start"), end = read_scalar<T>(limit, "limit");
    const T step = read_scalar<T>(delta, "delta");
    const int64_t length = compute_range_length(first, end, step);
    Tensor out = Tensor::empty(start.dtype(), {length});
    using Wrapping = std::common_type_t<WrappingType<T>, unsigned>;
    T* values = out.data<T>();
    for (int64_t i = 0; i < length; ++i)
      values[i] = T(Wrapping(first) + Wrapping(i) * Wrapping(step));
    return out;
  });
}

}  // namespace qops
