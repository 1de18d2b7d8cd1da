// Bindings of the operator API. A quantized tensor is passed as an ndarray and its QParams.
#pragma once

#include <pybind11/pybind11.h>

namespace qops::python {

// Registers QParams, so it must be called before the other two.
void bind_quantization(pybind11::module_& module);
void bind_pooling(pybind11::module_& module);
void bind_layers(pybind11::module_& module);

}  // namespace qops::python
