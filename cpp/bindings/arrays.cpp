#include "arrays.h"

#include "base/check.h"

namespace qops::python {
namespace {

using Api = py::detail::npy_api;

constexpr int kNumpyHalf = 23;  // NPY_HALF, which pybind11 does not declare
// Indexed by DType.
constexpr int kTypeNumbers[] = {Api::NPY_FLOAT_,  Api::NPY_UINT8_, Api::NPY_INT8_,
                                Api::NPY_INT32_,  Api::NPY_INT64_, Api::NPY_BOOL_,
                                Api::NPY_UINT16_, Api::NPY_INT16_, Api::NPY_UINT32_,
                                Api::NPY_UINT64_, kNumpyHalf,      Api::NPY_DOUBLE_};

}  // namespace

std::optional<DType> dtype_from_numpy(const py::dtype& dtype) {
  if (dtype.byteorder() == '>') return std::nullopt;
  const int number = dtype.normalized_num();
  for (size_t i = 0; i < std::size(kTypeNumbers); ++i) {
    if (number == kTypeNumbers[i]) return static_cast<DType>(i);
  }
  return std::nullopt;
}

py::dtype dtype_to_numpy(DType dtype) { return py::dtype(kTypeNumbers[static_cast<int>(dtype)]); }

Tensor try_borrow(py::handle object) {
  if (!py::isinstance<py::array>(object)) return {};
  const auto array = py::reinterpret_borrow<py::array>(object);
  const std::optional<DType> dtype = dtype_from_numpy(array.dtype());
  if (!dtype || !(array.flags() & Api::NPY_ARRAY_ALIGNED_)) return {};
  Dims strides(array.strides(), array.strides() + array.ndim());
  for (int64_t& stride : strides) stride /= get_element_bytes(*dtype);
  return Tensor(array.data(), *dtype, Dims(array.shape(), array.shape() + array.ndim()), strides);
}

py::array to_numpy(const Tensor& tensor) {
  using Owner = std::shared_ptr<const void>;
  Py_intptr_t shape[kMaxRank], strides[kMaxRank];
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    shape[axis] = tensor.dim(axis);
    strides[axis] = tensor.stride(axis) * tensor.item_size();
  }
  // py::array's constructors allocate vectors, which shows on small calls.
  const Api& api = Api::get();
  auto array = py::reinterpret_steal<py::array>(api.PyArray_NewFromDescr_(
      api.PyArray_Type_, dtype_to_numpy(tensor.dtype()).release().ptr(), tensor.rank(), shape,
      strides, tensor.data(), Api::NPY_ARRAY_WRITEABLE_, nullptr));
  if (!array) throw py::error_already_set();
  py::capsule owner(
      new Owner(tensor.owner()), nullptr, +[](PyObject* capsule) {
        delete static_cast<Owner*>(PyCapsule_GetPointer(capsule, nullptr));
      });
  api.PyArray_SetBaseObject_(array.ptr(), owner.release().ptr());
  return array;
}

}  // namespace qops::python
