#include "operator_arguments.h"

#include <algorithm>

#include "base/check.h"
#include "ops/arguments.h"

namespace qops::python {
namespace {

std::string format_repr(py::handle value) { return py::repr(value); }

bool is_sequence(py::handle value) {
  if (py::isinstance<py::array>(value)) return py::reinterpret_borrow<py::array>(value).ndim() == 1;
  return py::isinstance<py::tuple>(value) || py::isinstance<py::list>(value);
}

int64_t parse_integer(py::handle value, const char* name) {
  // Values beyond int64 saturate, and the operator's range check then rejects them.
  const Py_ssize_t integer = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (integer != -1 || !PyErr_Occurred()) return integer;
  PyErr_Clear();
  fail<TypeError>(name, " must contain only integers, not ", format_repr(value));
}

template <size_t kCount>
std::array<int64_t, kCount> parse_integers(py::handle value, const char* name,
                                           const char* accepted_forms) {
  std::array<int64_t, kCount> integers;
  if (!is_sequence(value)) {
    integers.fill(parse_integer(value, name));
    return integers;
  }
  const auto items = py::reinterpret_borrow<py::sequence>(value);
  const size_t count = items.size();
  if (count != 2 && count != kCount)
    fail(name, " must be ", accepted_forms, ", not ", format_repr(value));
  for (size_t i = 0; i < kCount; ++i)
    integers[i] = parse_integer(py::object(items[i % count]), name);
  return integers;
}

float parse_bound(const py::object& value, float default_bound) {
  if (value.is_none()) return default_bound;
  const double bound = PyFloat_AsDouble(value.ptr());
  if (bound != -1 || !PyErr_Occurred()) return static_cast<float>(bound);
  PyErr_Clear();
  fail<TypeError>("clamp must contain only numbers or None, not ", format_repr(value));
}

py::handle require_writable(py::handle out) {
  require(!py::isinstance<py::array>(out) || py::reinterpret_borrow<py::array>(out).writeable(),
          "out is read-only");
  return out;
}

}  // namespace

Input::Input(py::handle object, const char* name) {
  if (object.is_none()) return;
  require<TypeError>(py::isinstance<py::array>(object), name, " must be an array, not ",
                     Py_TYPE(object.ptr())->tp_name);
  const auto array = py::reinterpret_borrow<py::array>(object);
  require(array.ndim() <= kMaxRank, name, " has more than ", kMaxRank, " dimensions: its rank is ",
          array.ndim());
  Tensor& tensor = *this;
  if ((tensor = try_borrow(array))) return;
  if (!dtype_from_numpy(array.dtype())) {
    fail<TypeError>(name, " must not be ", std::string(py::str(array.dtype())));
  }
  copy_ = array.attr("copy")("K");
  tensor = try_borrow(copy_);
}

Output::Output(py::handle array) : Input(require_writable(array), "out"), array_(array) {}

py::object Output::make_result(const Tensor& result) const {
  if (!*this) return to_numpy(result);
  if (copy_) array_[py::ellipsis()] = copy_;
  return py::reinterpret_borrow<py::object>(array_);
}

std::array<int64_t, 2> parse_pair(py::handle value, const char* name) {
  return parse_integers<2>(value, name, "an integer or (height, width)");
}

std::array<int64_t, 4> parse_padding(py::handle value) {
  return parse_integers<4>(value, "padding",
                           "an integer, (height, width) or (top, left, bottom, right)");
}

Clamp parse_clamp(py::handle value, bool relu) {
  Clamp clamp;
  if (!value.is_none()) {
    if (!is_sequence(value)) fail<TypeError>("clamp must be (min, max), not ", format_repr(value));
    const auto bounds = py::reinterpret_borrow<py::sequence>(value);
    if (bounds.size() != 2) fail("clamp must be (min, max), not ", format_repr(value));
    clamp = {parse_bound(bounds[0], clamp.min), parse_bound(bounds[1], clamp.max)};
    validate_clamp(clamp);
  }
  if (relu) clamp.min = std::clamp(0.0f, clamp.min, clamp.max);
  return clamp;
}

Rounding parse_rounding(py::handle value) {
  const auto has_name = [&](const char* name) {
    return PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), name) == 0;
  };
  if (has_name("half_even")) return Rounding::half_even;
  if (has_name("half_away")) return Rounding::half_away;
  fail("rounding must be 'half_even' or 'half_away', not ", format_repr(value));
}

}  // namespace qops::python
