#include "base/check.h"
#include "operator_arguments.h"
#include "operators.h"
#include "ops/arguments.h"
#include "ops/elementwise/lround.h"
#include "qops/elementwise.h"

namespace qops::python {
namespace {

DType parse_dtype(const py::dtype& dtype) {
  const std::optional<DType> native_dtype = dtype_from_numpy(dtype);
  if (!native_dtype)
    fail<TypeError>("dtype must be uint8 or int8, not ", std::string(py::str(dtype)));
  return *native_dtype;
}

void bind_params(py::module_& module) {
  py::class_<QParams>(module, "QParams", py::module_local())
      .def(py::init([](std::vector<float> scales, const std::vector<int64_t>& zero_points,
                       const py::dtype& dtype, std::optional<int> axis) {
        return axis ? QParams(std::move(scales), zero_points, parse_dtype(dtype), *axis)
                    : QParams(scales.at(0), zero_points.at(0), parse_dtype(dtype));
      }))
      .def("scales",
           [](const QParams& params) { return py::array(params.count(), params.scales()); })
      .def("zero_points",
           [](const QParams& params) { return py::array(params.count(), params.zero_points()); })
      .def("dtype", [](const QParams& params) { return dtype_to_numpy(params.dtype()); })
      .def("axis", &QParams::axis);
}

template <auto kOperator>
py::object run_binary_operator(py::handle a_data, const QParams& a_params, py::handle b_data,
                               const QParams& b_params, const QParams& out_params,
                               py::handle rounding, bool relu, py::handle out_array) {
  const Input a(a_data, "a"), b(b_data, "b");
  const Output out(out_array);
  const BinaryOptions options = {parse_rounding(rounding), parse_clamp(py::none(), relu)};
  const double work = a.shape() == b.shape() ? a.size() : static_cast<double>(a.size()) * b.size();
  return out.make_result(run_releasing_gil(work, [&] {
    return kOperator({a, a_params}, {b, b_params}, out_params, options, out).data;
  }));
}

template <Tensor (*kRound)(const Tensor&)>
py::array run_lround(py::handle array) {
  const Input x(array, "x");
  return to_numpy(run_releasing_gil(x.size(), [&] { return kRound(x); }));
}

}  // namespace

void bind_quantization(py::module_& module) {
  bind_params(module);

  module.def("check_params", [](const QParams& params, py::handle data) {
    validate_params(params, Input(data, "data").shape(), "params");
  });

  module.def("choose_qparams",
             [](py::handle array, const py::dtype& dtype, std::optional<int> axis, bool symmetric) {
               const Input x(array, "x");
               return run_releasing_gil(x.size(), [&, native_dtype = parse_dtype(dtype)] {
                 return choose_qparams(x, native_dtype, axis, symmetric);
               });
             });

  module.def("quantize", [](py::handle array, const QParams& params, py::handle rounding,
                            py::handle out_array) {
    const Input x(array, "x");
    const Output out(out_array);
    return out.make_result(
        run_releasing_gil(x.size(), [&, rounding_mode = parse_rounding(rounding)] {
          return quantize(x, params, rounding_mode, out).data;
        }));
  });

  module.def("dequantize", [](py::handle data, const QParams& params, py::handle out_array) {
    const Input q(data, "q");
    const Output out(out_array);
    return out.make_result(
        run_releasing_gil(q.size(), [&] { return dequantize({q, params}, out); }));
  });

  module.def("add", run_binary_operator<add>);
  module.def("mul", run_binary_operator<mul>);
  module.def("lround", run_lround<lround>);
  module.def("lround_float64", run_lround<lround_float64>);
}

}  // namespace qops::python
