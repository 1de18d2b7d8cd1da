// The extension module qops._core: the Python bindings of the operators and the runtime.
//
//   Input, Output     an input ndarray and the `out` ndarray, as Tensors (operator_arguments.h)
//   ReleasedGil       releases the GIL for the duration of a native call (gil.h)
//   BoundLayer        a Layer with its cost estimate (operators_layers.cpp)
//   CancellationFlag  lets another Python thread terminate a run (program.cpp)
//   SignalPoller      runs Python's signal handlers between the steps of a run (program.cpp)
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "base/float_mode.h"
#include "gil.h"
#include "operators.h"
#include "ops/peak.h"
#include "program.h"
#include "qops/cpu.h"
#include "qops/tensor.h"

namespace py = pybind11;

// threadpoolctl identifies this library by this symbol.
extern "C" PYBIND11_EXPORT void qops_extension() {}

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const qops::TypeError& type_error) {
      py::set_error(PyExc_TypeError, type_error.what());
    }
  });

  qops::python::bind_quantization(module);
  qops::python::bind_pooling(module);
  qops::python::bind_layers(module);
  qops::python::bind_schemas(module);
  qops::python::bind_program(module);

  module.def("available_isas", &qops::available_isas,
             "The targets that this CPU can run, slowest first.");
  module.def("get_isa", &qops::get_isa, "The name of the current target.");
  module.def("set_isa", &qops::set_isa, py::arg("name"),
             "Select the target `name`. Existing layers and sessions keep their original target.");
  module.def("get_num_threads", &qops::get_num_threads, "The maximum thread count of a call.");
  module.def("set_num_threads", &qops::set_num_threads, py::arg("n"),
             "Set the maximum thread count of a call to `n`.");
  module.def(
      "in_standard_float_mode",
      [](const py::function& function) {
        const qops::StandardFloatMode float_mode;
        return function();
      },
      py::arg("function"));
  module.def("measure_peak", &qops::measure_peak, py::arg("integer"),
             py::call_guard<qops::python::ReleasedGil>());
}
