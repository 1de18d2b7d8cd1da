#include "runtime/integer_inputs.h"

#include "base/check.h"

namespace qops {
namespace {

int64_t read_integer(const Tensor& x, int64_t offset, const char* name) {
  if (x.dtype() == DType::int32) return x.data<int32_t>()[offset];
  require<TypeError>(x.dtype() == DType::int64, name, " must be int32 or int64, not ", x.dtype());
  return x.data<int64_t>()[offset];
}

}  // namespace

Dims to_dims(const Tensor& x, const char* name) {
  require(x.rank() <= 1 && x.size() <= kMaxRank, name, " must list at most ", kMaxRank,
          " integers, but has shape ", x.shape());
  Dims dims;
  for (int i = 0; i < x.size(); ++i) dims.push_back(read_integer(x, i ? i * x.stride(0) : 0, name));
  return dims;
}

int64_t to_integer(const Tensor& x, const char* name) {
  require(x.size() == 1, name, " must be a single value, but has shape ", x.shape());
  return read_integer(x, 0, name);
}

}  // namespace qops
