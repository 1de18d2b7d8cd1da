#include "operator_arguments.h"
#include "operators.h"
#include "qops/pooling.h"

namespace qops::python {
namespace {

PoolWindow parse_window(py::handle kernel, py::handle stride, py::handle padding, bool ceil_mode) {
  PoolWindow window = {.kernel = parse_pair(kernel, "kernel"),
                       .padding = parse_padding(padding),
                       .ceil_mode = ceil_mode};
  if (!stride.is_none()) window.stride = parse_pair(stride, "stride");
  return window;
}

double estimate_work(const Tensor& x, const PoolWindow& window) {
  return x.size() * (static_cast<double>(window.kernel[0]) + static_cast<double>(window.kernel[1]));
}

}  // namespace

// `params` is None for an unquantized array.
void bind_pooling(py::module_& module) {
  module.def("avg_pool2d", [](py::handle array, OptionalParams params, py::handle kernel,
                              py::handle stride, py::handle padding, bool ceil_mode,
                              bool count_include_pad, py::handle clamp, OptionalParams out_params) {
    const Input x(array, "x");
    const PoolWindow window = parse_window(kernel, stride, padding, ceil_mode);
    const AverageOptions options = {count_include_pad, parse_clamp(clamp)};
    return to_numpy(run_releasing_gil(estimate_work(x, window), [&] {
      if (!params) return avg_pool2d(x, window, options);
      return avg_pool2d({x, *params}, window, options, out_params).data;
    }));
  });

  module.def("global_avg_pool2d", [](py::handle array, OptionalParams params, py::handle clamp,
                                     OptionalParams out_params) {
    const Input x(array, "x");
    return to_numpy(run_releasing_gil(x.size(), [&, bounds = parse_clamp(clamp)] {
      if (!params) return global_avg_pool2d(x, bounds);
      return global_avg_pool2d({x, *params}, bounds, out_params).data;
    }));
  });

  module.def("max_pool2d",
             [](py::handle array, OptionalParams params, py::handle kernel, py::handle stride,
                py::handle padding, py::handle dilation, bool ceil_mode) {
               const Input x(array, "x");
               PoolWindow window = parse_window(kernel, stride, padding, ceil_mode);
               window.dilation = parse_pair(dilation, "dilation");
               return to_numpy(run_releasing_gil(estimate_work(x, window), [&] {
                 return params ? max_pool2d({x, *params}, window).data : max_pool2d(x, window);
               }));
             });
}

}  // namespace qops::python
