// Parsing of the operators' arguments. The Python package has already converted lists, other array
// libraries and other float types, and errors here name the argument.
#pragma once

#include <pybind11/stl.h>

#include <array>

#include "arrays.h"
#include "gil.h"
#include "qops/quantization.h"

namespace qops::python {

// An ndarray as a Tensor, backed by an aligned copy if it is unaligned. Undefined for None.
class Input : public Tensor {
 public:
  Input(py::handle array, const char* name);

 protected:
  py::object copy_;
};

// The `out` argument.
class Output : public Input {
 public:
  explicit Output(py::handle array);

  // Returns the operator's Python result for `result`, after writing any aligned copy back to
  // `out`.
  py::object make_result(const Tensor& result) const;

 private:
  py::handle array_;
};

// `value` is one integer for both axes, or (height, width).
std::array<int64_t, 2> parse_pair(py::handle value, const char* name);
// `value` is one integer, (height, width) or (top, left, bottom, right).
std::array<int64_t, 4> parse_padding(py::handle value);
// `value` is None, or (min, max) with None for no bound.
Clamp parse_clamp(py::handle value, bool relu = false);
Rounding parse_rounding(py::handle value);

// Not a pointer, for which pybind11 takes half a microsecond to read None.
using OptionalParams = const std::optional<QParams>&;

// Calls `compute` with the GIL released, unless `work`, in elements, takes only microseconds:
// reacquiring the GIL from a busy thread can take milliseconds.
template <class Compute>
auto run_releasing_gil(double work, const Compute& compute) {
  std::optional<ReleasedGil> released;
  if (work > 32768) released.emplace();
  return compute();
}

}  // namespace qops::python
