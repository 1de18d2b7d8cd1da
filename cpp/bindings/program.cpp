#include "program.h"

#include <pybind11/stl.h>

#include <map>
#include <numeric>

#include "arrays.h"
#include "base/check.h"
#include "gil.h"
#include "runtime/executable.h"

namespace qops::python {
namespace {

struct CancellationFlag {
  std::atomic<bool> is_set = false;
};

// Returns `object`, or an aligned copy of it. Throws if qops has no DType for its elements.
py::object align_array(py::handle object) {
  require<TypeError>(py::isinstance<py::array>(object), "expected a NumPy array, not ",
                     Py_TYPE(object.ptr())->tp_name);
  if (try_borrow(object)) return py::reinterpret_borrow<py::object>(object);
  py::object aligned = object.attr("copy")();
  require<TypeError>(bool(try_borrow(aligned)), "arrays of ",
                     std::string(py::str(object.attr("dtype"))), " are not supported");
  return aligned;
}

// Returns a view that holds a reference to the array `object`.
Tensor share_array(py::handle object) {
  py::object array = align_array(object);
  const Tensor view = try_borrow(array);
  const std::shared_ptr<PyObject> owner(array.release().ptr(), [](PyObject* reference) {
    const py::gil_scoped_acquire gil;
    Py_DECREF(reference);
  });
  return Tensor(view.data(), view.dtype(), view.shape(), view.strides(), owner);
}

void set_attributes(Attributes& attributes, const py::dict& values);

// Numbers and lists of numbers become float32, int64 or bool tensors.
Attributes::Value convert_attribute(const AttributeSchema& attribute_schema, py::handle object) {
  if (py::isinstance<py::str>(object)) return object.cast<std::string>();
  if (py::isinstance<ProgramDefinition>(object)) {
    return std::make_shared<ProgramDefinition>(std::move(object.cast<ProgramDefinition&>()));
  }
  if (attribute_schema.type == AttributeType::node_list) {
    Attributes::NodeList nodes;
    for (const py::handle node : object) {
      const auto [op, values] = node.cast<std::pair<std::string, py::dict>>();
      set_attributes(nodes.emplace_back(get_operator_schema(op)), values);
    }
    return nodes;
  }
  const py::array array(py::reinterpret_borrow<py::object>(object));
  const bool is_float64 =
      array.dtype().kind() == 'f' && array.itemsize() > py::ssize_t{sizeof(float)};
  return share_array(is_float64 ? array.attr("astype")("float32") : py::object(array));
}

void set_attributes(Attributes& attributes, const py::dict& values) {
  for (const auto& [key, value] : values) {
    const auto name = key.cast<std::string>();
    const AttributeSchema& attribute_schema = attributes.schema().get_attribute(name);
    if (!value.is_none()) attributes.set(name, convert_attribute(attribute_schema, value));
  }
}

void add_step(ProgramDefinition& definition, const std::string& op, std::string name,
              std::vector<int> input_ids, std::vector<int> output_ids, const py::dict& values,
              const std::map<std::string, int>& dynamic_attributes) {
  Attributes attributes(get_operator_schema(op));
  try {
    set_attributes(attributes, values);
  } catch (const std::exception&) {
    rethrow_with_node_name(attributes.schema(), name);
  }
  definition.steps.push_back({std::move(attributes),
                              std::move(name),
                              std::move(input_ids),
                              std::move(output_ids),
                              {dynamic_attributes.begin(), dynamic_attributes.end()}});
}

// Runs Python's signal handlers. They run on the main thread only, so any other thread acquires the
// GIL only once.
class SignalPoller {
 public:
  explicit SignalPoller(const ReleasedGil& released_gil) : released_gil_(&released_gil) {}

  void operator()() {
    if (!may_be_main_thread_) return;
    const ReleasedGil::Reacquired gil(*released_gil_);
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    const py::object main_thread = py::module_::import("threading").attr("main_thread")();
    may_be_main_thread_ =
        main_thread.attr("ident").cast<unsigned long>() == PyThread_get_thread_ident();
  }

 private:
  const ReleasedGil* released_gil_;
  bool may_be_main_thread_ = true;
};

std::vector<Tensor> run_without_gil(const Executable& executable, const py::sequence& arrays,
                                    std::optional<std::vector<int>> output_indices,
                                    RunOptions& options) {
  if (!output_indices) {
    output_indices.emplace(executable.output_count());
    std::iota(output_indices->begin(), output_indices->end(), 0);
  }
  std::vector<py::object> aligned_arrays;
  std::vector<Tensor> inputs;
  for (const py::object array : arrays) {
    inputs.push_back(options.allows_views
                         ? share_array(array)
                         : try_borrow(aligned_arrays.emplace_back(align_array(array))));
  }
  const ReleasedGil released_gil;
  options.poll_callback = SignalPoller(released_gil);
  // Passes a copy of `inputs`, so that their owners are released with the GIL held.
  return executable.run(inputs, *output_indices, options);
}

py::list run_executable(const Executable& executable, const py::sequence& arrays,
                        std::optional<std::vector<int>> output_indices, int thread_count,
                        const CancellationFlag* cancellation_flag, ExecutionState* state,
                        const std::optional<py::list>& bound_outputs,
                        std::optional<int64_t> max_allocation_bytes, bool allows_views) {
  RunOptions options = {.thread_count = thread_count, .state = state, .allows_views = allows_views};
  if (cancellation_flag) options.cancellation_flag = &cancellation_flag->is_set;
  if (max_allocation_bytes) options.max_allocation_bytes = *max_allocation_bytes;
  std::vector<py::object> destinations;
  for (size_t i = 0; bound_outputs && i < bound_outputs->size(); ++i) {
    const py::object& destination = destinations.emplace_back((*bound_outputs)[i]);
    const Tensor& view = options.bound_outputs.emplace_back(try_borrow(destination));
    require(destination.is_none() || (view && destination.cast<py::array>().writeable()),
            "bound output ", i, " must be a writable, aligned NumPy array of a supported dtype");
  }
  py::list results;
  for (const Tensor& result :
       run_without_gil(executable, arrays, std::move(output_indices), options)) {
    const size_t index = results.size();
    const bool is_bound = index < destinations.size() && !destinations[index].is_none();
    results.append(is_bound ? destinations[index] : to_numpy(result));
  }
  return results;
}

py::list profile_executable(const Executable& executable, const py::sequence& arrays,
                            int thread_count) {
  std::vector<StepProfile> steps;
  RunOptions options = {.thread_count = thread_count, .profile = &steps};
  run_without_gil(executable, arrays, std::nullopt, options);
  py::list rows;
  for (const StepProfile& step : steps) {
    rows.append(
        py::make_tuple(step.kernel, step.start_seconds, step.duration_seconds, step.multiply_adds));
  }
  return rows;
}

}  // namespace

void bind_program(py::module_& module) {
  using namespace py::literals;
  py::register_local_exception<RunCanceled>(module, "RunCanceled", PyExc_RuntimeError);
  py::class_<CancellationFlag>(module, "CancellationFlag")
      .def(py::init())
      .def_property(
          "is_set", [](const CancellationFlag& flag) { return flag.is_set.load(); },
          [](CancellationFlag& flag, bool is_set) { flag.is_set = is_set; });
  py::class_<ExecutionState>(module, "ExecutionState").def(py::init());
  py::class_<ProgramDefinition>(module, "ProgramDefinition")
      .def(py::init<std::vector<int>, std::vector<int>>(), "input_ids"_a, "output_ids"_a)
      .def(
          "add_constant",
          [](ProgramDefinition& definition, int id, py::handle array) {
            definition.constants.emplace_back(id, share_array(array));
          },
          "id"_a, "array"_a)
      .def("add_step", add_step, "op"_a, "name"_a, "input_ids"_a, "output_ids"_a, "attributes"_a,
           "dynamic_attributes"_a);
  py::class_<Executable>(module, "Executable")
      .def(py::init([](ProgramDefinition& definition) {
             return std::make_unique<Executable>(std::move(definition));
           }),
           "definition"_a)
      .def("run", run_executable, "arrays"_a, "output_indices"_a = py::none(), "thread_count"_a = 0,
           "cancellation_flag"_a = py::none(), "state"_a = py::none(),
           "bound_outputs"_a = py::none(), "max_allocation_bytes"_a = py::none(),
           "allows_views"_a = false)
      .def("profile", profile_executable, "arrays"_a, "thread_count"_a = 0);
}

}  // namespace qops::python
