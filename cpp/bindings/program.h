// The Python interface of the runtime.
#pragma once

#include <pybind11/pybind11.h>

namespace qops::python {

// ProgramDefinition, Executable and the objects that a run takes.
void bind_program(pybind11::module_& module);
// get_operator_schemas() and the types of its result.
void bind_schemas(pybind11::module_& module);

}  // namespace qops::python
