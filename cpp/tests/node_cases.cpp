// The runtime's nodes, other than layers.
#include "digest.h"
#include "ops/movement/copy.h"
#include "runtime/operator.h"
#include "runtime/unary.h"

namespace qops::test {
namespace {

// Registers a case for each node, under the node's name.
struct NodeCases {
  NodeCases(const std::vector<std::string>& ops, void (*run)(Digest&, const std::string&)) {
    for (const std::string& op : ops) Case(op, [=](Digest& digest) { run(digest, op); });
  }
};

void run_unary_node(Digest& digest, const std::string& op, const AttributeList& attributes) {
  for (const Tensor& x :
       {make_special_floats(), make_float_bit_patterns({3001}), make_floats({1001}, 0, 128),
        make_floats({1003}, 0, 8), make_floats({1005}, 0, 1), make_floats({3})}) {
    digest.run_node(op, {x}, attributes);
  }
}

std::vector<std::string> list_unary_names() {
  std::vector<std::string> names;
  for (const OpSchema& schema : list_unary_schemas()) names.push_back(schema.name);
  return names;
}

const NodeCases kUnary(list_unary_names(), [](Digest& digest, const std::string& op) {
  run_unary_node(digest, op, {});
  if (op == "Gelu") run_unary_node(digest, op, {{"approximate", "tanh"}});
  if (op == "Clip") run_unary_node(digest, op, {{"min", 0.0f}, {"max", 6.0f}});
});

// Every pair of special values, then each broadcast pattern.
void run_binary_node(Digest& digest, const std::string& op, const AttributeList& attributes = {}) {
  digest.run_node(op, {make_special_floats().unsqueezed(1), make_special_floats()}, attributes);
  digest.run_node(op, {make_float_bit_patterns({2001}), make_float_bit_patterns({2001}, 1)},
                  attributes);
  for (DType dtype : kNumberTypes) {
    for (int64_t n : {1, 7, 16, 67}) {
      const Tensor x = make_sample(dtype, {3, n});
      for (const Dims& shape : {Dims{3, n}, Dims{n}, Dims{3, 1}}) {
        const Tensor y =
            dtype == DType::float32 ? make_floats(shape) : make_integers(dtype, shape, 1, 9);
        digest.run_node(op, {x, y}, attributes);
      }
    }
  }
}

const NodeCases kBinary({"Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu", "Pow", "Equal", "Less",
                         "LessOrEqual", "Greater", "GreaterOrEqual"},
                        [](Digest& digest, const std::string& op) { run_binary_node(digest, op); });

const Case kMod("Mod", [](Digest& digest) {
  run_binary_node(digest, "Mod", {{"fmod", 1}});
  digest.run_node("Mod", {make_integers(DType::int32, {67}), Tensor::scalar(-7)});
});

const Case kLogic("logic", [](Digest& digest) {
  for (int64_t n : kLengths) {
    const Tensor a = make_integers(DType::boolean, {n}), b = make_integers(DType::boolean, {n}, 1);
    for (const char* op : {"And", "Or", "Xor"}) digest.run_node(op, {a, b});
    digest.run_node("Not", {a});
    digest.run_node("IsNaN", {make_float_bit_patterns({9 * n})});
    for (DType dtype : kNumberTypes) {
      digest.run_node("Where", {a, make_sample(dtype, {2, n}), make_sample(dtype, {2, 1})});
    }
  }
});

const Case kCast("Cast", [](Digest& digest) {
  for (const char* to : {"float32", "uint8", "int8", "int32", "int64", "bool", "float16"}) {
    for (const Tensor& x : {make_special_floats(), make_float_bit_patterns({999}),
                            make_integers(DType::boolean, {67})}) {
      digest.run_node("Cast", {x}, {{"to", to}});
    }
    for (DType dtype : kNumberTypes)
      digest.run_node("Cast", {make_sample(dtype, {259})}, {{"to", to}});
  }
  // Rounding to double first would make each of these a tie, and then round it down.
  digest.run_node(
      "Cast", {make_int64_list({0x4000004000000001, 0x1000001000000001, -0x4000004000000001, 1})},
      {{"to", "float32"}});
});

const Case kQuantizedNodes("quantized_nodes", [](Digest& digest) {
  for (DType dtype : kQuantizedTypes) {
    for (int64_t n : kLengths) {
      const QTensor a = make_qtensor(dtype, {2, n}), b = make_qtensor(dtype, {n}, 1);
      const AttributeList output = make_param_attributes("y", QParams(0.05f, 17, dtype));
      const AttributeList operands =
          make_param_attributes("a", a.params) + make_param_attributes("b", b.params) + output;
      digest.run_node("QAdd", {a.data, b.data}, operands);
      digest.run_node("QMul", {a.data, b.data}, operands);
      digest.run_node("Lookup", {a.data}, {{"table", make_integers(dtype, {256})}});
      digest.run_node("Lookup", {a.data}, {{"table", make_floats({256})}});
      digest.run_node("QuantizeLinear", {make_floats_with_specials({n}, 4)}, output);
      digest.run_node("DequantizeLinear", {a.data},
                      make_param_attributes("x", make_per_axis_params(dtype, 1, n, 1, false)));
      digest.run_node("DynamicQuantizeLinear", {make_floats_with_specials({n}, 100)}, {}, 3);
    }
  }
  digest.run_node("DequantizeLinear", {make_integers(DType::int32, {67})},
                  {{"x_scale", 0.3f}, {"x_zero_point", Tensor::scalar(0)}});
});

const Case kPools("pool_nodes", [](Digest& digest) {
  const QTensor q = make_qtensor(DType::uint8, {1, 19, 9, 11});
  const AttributeList window = {{"kernel_shape", make_int64_list({3, 2})},
                                {"auto_pad", "same_upper"}};
  for (const Tensor& planar : {q.data, make_floats_with_specials(q.data.shape(), 200)}) {
    const AttributeList scaling =
        is_8bit(planar.dtype())
            ? make_param_attributes("x", q.params) + make_param_attributes("y", QParams(0.01f, 99))
            : AttributeList();
    for (const Tensor& x : {planar, make_channels_last(planar)}) {
      digest.run_node("AveragePool", {x}, window + scaling);
      digest.run_node("MaxPool", {x}, window);
      digest.run_node("GlobalAveragePool", {x}, scaling);
      digest.run_node("GlobalMaxPool", {x});
    }
  }
});

const NodeCases kSoftmax({"Softmax", "LogSoftmax"}, [](Digest& digest, const std::string& op) {
  for (int64_t n : kLengths) {
    digest.run_node(op, {make_floats({3, n}, 0, 64)});
    for (int axis : {0, 1})
      digest.run_node(op, {make_floats_with_specials({5, n}, 100)}, {{"axis", axis}});
  }
  digest.run_node(op, {make_floats({90, 400})});
});

const NodeCases kNorms({"LayerNormalization", "RMSNormalization"}, [](Digest& digest,
                                                                      const std::string& op) {
  for (int64_t n : kLengths) {
    digest.run_node(
        op, {make_floats_with_specials({5, n}, 300), make_floats({n}), make_floats({n}, 1)});
  }
  digest.run_node(op, {make_floats({130, 384}), make_floats({384})});
  digest.run_node(op, {make_floats({83, 21}).swapped(0, 1), make_floats({83})});
});

const Case kExpression("Expression", [](Digest& digest) {
  Attributes::NodeList steps;
  for (const char* op : {"Mul", "Add", "Sin", "Sub"}) steps.emplace_back(get_operator_schema(op));
  const AttributeList attributes = {{"steps", steps},
                                    {"operands", make_int64_list({0, 1, 2, 1, 3, 3, 4, 0})},
                                    {"input_count", 2}};
  for (const Dims& shape : {Dims{5, 7}, Dims{3001, 3}, Dims{70, 131}}) {
    const Tensor x = make_floats_with_specials(shape, 300);
    digest.run_node("Expression", {x, make_floats({shape[1]})}, attributes);
    digest.run_node("Expression", {x, make_floats({shape[0], 1})}, attributes);
    digest.run_node("Expression", {x, make_floats({shape[1], shape[0]}).swapped(0, 1)}, attributes);
  }
});

// Zeros of both signs tie, and the selected one must not depend on the vector width.
Tensor make_signed_zeros(const Dims& shape) {
  const Tensor bits = make_integers(DType::int32, shape);
  for (int64_t i = 0; i < bits.size(); ++i) bits.data<int32_t>()[i] &= INT32_MIN;
  return bits.reinterpreted(DType::float32);
}

const NodeCases kReductions(
    {"ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax", "ReduceMean", "ReduceL2"},
    [](Digest& digest, const std::string& op) {
      for (int64_t n : kLengths) {
        std::vector<Tensor> inputs = {make_floats_with_specials({3, 5, n}, 300),
                                      make_signed_zeros({3, 5, n})};
        if (op != "ReduceL2")
          inputs.push_back(make_integers(n % 2 ? DType::int32 : DType::int64, {3, 5, n}));
        if (op == "ReduceMin" || op == "ReduceMax")
          inputs.push_back(make_integers(kQuantizedTypes[n % 2], {3, 5, n}));
        for (const Tensor& x : inputs) {
          for (const Tensor& axes :
               {make_int64_list({2}), make_int64_list({1}), make_int64_list({0, 2})})
            digest.run_node(op, {x, axes});
        }
      }
      for (int64_t n : {700, 3001, 300000}) digest.run_node(op, {make_floats({n})});
    });

const Case kRanking("ranking", [](Digest& digest) {
  for (DType dtype : {DType::float32, DType::int32, DType::int64}) {
    const Tensor x = make_sample(dtype, {9, 67});
    for (int axis : {0, 1}) {
      for (const char* op : {"ArgMin", "ArgMax"}) digest.run_node(op, {x}, {{"axis", axis}});
      digest.run_node("TopK", {x, make_int64_list({5})}, {{"axis", axis}}, 2);
      digest.run_node("CumSum", {x, make_int64_list({axis})});
    }
  }
});

const Case kResize("Resize", [](Digest& digest) {
  const Tensor planar = make_floats({1, 5, 7, 19});
  const float scale_factors[] = {1, 1, 1.7f, 0.6f};
  for (const Tensor& x : {planar, make_channels_last(planar)}) {
    for (const char* mode : {"nearest", "linear", "cubic"}) {
      digest.run_node("Resize", {x, {}, Tensor(scale_factors, {4})}, {{"mode", mode}});
      digest.run_node("Resize", {x, {}, {}, make_int64_list({1, 5, 4, 41})},
                      {{"mode", mode},
                       {"antialias", int{mode[0] != 'n'}},
                       {"coordinate_transformation_mode", "align_corners"}});
    }
  }
});

const Case kMovement("movement", [](Digest& digest) {
  for (DType dtype : {DType::uint8, DType::float32, DType::int64}) {
    for (int64_t n : kLengths) {
      digest.run_node("Transpose", {make_sample(dtype, {n, 37})});
      digest.run_node("Transpose", {make_sample(dtype, {3, n})});
      digest.run_node("Transpose", {make_sample(dtype, {n, 3})});
    }
    const Tensor x = make_sample(dtype, {1, 8, 6, 22});
    for (const char* op : {"Identity", "Flatten", "Squeeze", "Shape", "Size", "Trilu"}) {
      digest.run_node(op, {x});
    }
    digest.run_node("Reshape", {make_channels_last(x), make_int64_list({-1, 11})});
    digest.run_node("Unsqueeze", {x, make_int64_list({2})});
    digest.run_node("Expand", {x.sliced(3, 0, 1), make_int64_list({2, 8, 6, 19})});
    digest.run_node("Slice", {x, make_int64_list({-1, 1}), make_int64_list({0, 22}),
                              make_int64_list({2, 3}), make_int64_list({-1, 2})});
    digest.run_node("Split", {x}, {{"axis", 3}}, 2);
    digest.run_node("Concat", {x, make_channels_last(x)}, {{"axis", 1}});
    digest.run_node("Tile", {x, make_int64_list({1, 2, 1, 3})});
    for (const char* mode : {"constant", "edge", "reflect", "wrap"}) {
      digest.run_node("Pad", {x, make_int64_list({0, 0, 1, 3, 0, 1, 2, 5})}, {{"mode", mode}});
    }
    for (const char* op : {"DepthToSpace", "SpaceToDepth"})
      digest.run_node(op, {x}, {{"blocksize", 2}});
    const Tensor indices = make_integers(DType::int64, {1, 8, 6, 5}, -6, 5);
    digest.run_node("Gather", {x, make_int64_list({3, -1, 0})}, {{"axis", 2}});
    digest.run_node("GatherElements", {x, indices}, {{"axis", 3}});
    const Tensor rank3_x = x.selected(0, 0),
                 coordinates = make_integers(DType::int64, {4, 2}, 0, 5);
    digest.run_node("GatherND", {rank3_x, coordinates});
    digest.run_node("ScatterND", {rank3_x, coordinates, make_sample(dtype, {4, 22})},
                    {{"reduction", "add"}});
  }
  digest.run_node("ConstantOfShape", {make_int64_list({3, 5})});
  digest.run_node("Range", {Tensor::scalar(0.1f), Tensor::scalar(9.0f), Tensor::scalar(0.3f)});
});

}  // namespace
}  // namespace qops::test
