#include <pybind11/native_enum.h>
#include <pybind11/stl.h>

#include "arrays.h"
#include "program.h"
#include "runtime/expression.h"
#include "runtime/operator.h"

namespace qops::python {

void bind_schemas(py::module_& module) {
  module.def("is_expression_step", is_expression_step);

  py::native_enum<AttributeType>(module, "AttributeType", "enum.Enum")
      .value("BOOLEAN", AttributeType::boolean)
      .value("INTEGER", AttributeType::integer)
      .value("FLOAT32", AttributeType::float32)
      .value("CHOICE", AttributeType::choice)
      .value("STRING", AttributeType::string)
      .value("INTEGER_LIST", AttributeType::integer_list)
      .value("TENSOR", AttributeType::tensor)
      .value("NODE_LIST", AttributeType::node_list)
      .value("SUBPROGRAM", AttributeType::subprogram)
      .finalize();
  py::native_enum<Trait>(module, "Trait", "enum.Enum")
      .value("ELEMENTWISE", Trait::elementwise)
      .value("REARRANGES", Trait::rearranges)
      .value("SELECTS_ELEMENTS", Trait::selects_elements)
      .value("COPIES_ELEMENTS", Trait::copies_elements)
      .value("READS_SHAPE_ONLY", Trait::reads_shape_only)
      .value("REDUCES", Trait::reduces)
      .value("WORKS_ALONG_AXIS", Trait::works_along_axis)
      .value("ACTIVATION", Trait::activation)
      .value("LAYER", Trait::layer)
      .value("COMPUTE_BOUND", Trait::compute_bound)
      .value("UNDEFINED_AT_ZERO", Trait::undefined_at_zero)
      .value("STATEFUL", Trait::stateful)
      .finalize();
  py::native_enum<RankRule>(module, "RankRule", "enum.Enum")
      .value("UNKNOWN", RankRule::unknown)
      .value("SCALAR", RankRule::scalar)
      .value("VECTOR", RankRule::vector)
      .value("MATRIX", RankRule::matrix)
      .value("FIRST_INPUT", RankRule::first_input)
      .value("FIRST_INPUT_THEN_SCALARS", RankRule::first_input_then_scalars)
      .value("BROADCAST", RankRule::broadcast)
      .value("MATMUL", RankRule::matmul)
      .value("LINEAR", RankRule::linear)
      .value("WEIGHT", RankRule::weight)
      .value("SHAPE_INPUT", RankRule::shape_input)
      .value("EXPAND", RankRule::expand)
      .value("GATHER", RankRule::gather)
      .value("REDUCE", RankRule::reduce)
      .value("SQUEEZE", RankRule::squeeze)
      .value("UNSQUEEZE", RankRule::unsqueeze)
      .value("DECLARED", RankRule::declared)
      .finalize();
  // Returns tuples: binding a class for each schema type would add seconds to the build.
  module.def("get_operator_schemas", [] {
    py::list schemas;
    for (const OpSchema* schema : list_operator_schemas()) {
      py::list inputs, attributes;
      for (const InputSchema& input : schema->inputs) {
        inputs.append(py::make_tuple(input.name, input.is_optional, input.is_variadic));
      }
      for (const AttributeSchema& attribute : schema->attributes) {
        attributes.append(py::make_tuple(attribute.name, attribute.type, attribute.default_value,
                                         attribute.is_required, attribute.choices));
      }
      schemas.append(py::make_tuple(schema->name, inputs, attributes, schema->traits,
                                    schema->rank_rule, schema->min_rank, schema->max_output_count,
                                    schema->non_selecting_choices));
    }
    return schemas;
  });
}

}  // namespace qops::python
