// Conversion between NumPy arrays and Tensors.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <optional>

#include "qops/tensor.h"

namespace qops::python {

namespace py = pybind11;

std::optional<DType> dtype_from_numpy(const py::dtype& dtype);
py::dtype dtype_to_numpy(DType dtype);

// Returns a view of `object` if it is an aligned, native-order ndarray of a supported dtype, and
// otherwise an undefined Tensor. The view is valid for the lifetime of `object`.
Tensor try_borrow(py::handle object);

// Returns an ndarray that shares ownership of the memory of `tensor`. `tensor` must own that
// memory, which must not belong to an Arena.
py::array to_numpy(const Tensor& tensor);

}  // namespace qops::python
