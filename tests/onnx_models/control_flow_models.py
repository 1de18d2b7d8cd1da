"""Small models with subgraphs and sequences. Each builder returns a model and its feed."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnx_models.model_helpers import (
    make_model,
    make_node,
    make_random_array,
    make_value_info,
    split_names,
)


def make_subgraph(nodes, inputs, outputs, constants=None):
    """`inputs` maps names to (dtype, shape) or a TypeProto. `outputs` are names or ValueInfos."""
    return helper.make_graph(
        nodes,
        "subgraph",
        [
            make_value_info(name, *x) if isinstance(x, tuple) else helper.make_value_info(name, x)
            for name, x in inputs.items()
        ],
        [
            helper.make_empty_tensor_value_info(x) if isinstance(x, str) else x
            for x in split_names(outputs)
        ],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()],
    )


def make_if(condition, outputs, then_nodes, else_nodes):
    """Each branch returns the first outputs of its last nodes, one for each of `outputs`."""
    count = len(split_names(outputs))
    then_branch, else_branch = (
        make_subgraph(nodes, {}, [x.output[0] for x in nodes[-count:]])
        for nodes in (then_nodes, else_nodes)
    )
    return make_node("If", [condition], outputs, then_branch=then_branch, else_branch=else_branch)


def make_loop(inputs, outputs, nodes, carried_inputs, body_outputs, constants=None):
    """The body's first inputs are `i` and `condition_in`."""
    body_inputs = {"i": (np.int64, []), "condition_in": (np.bool_, [])} | carried_inputs
    body = make_subgraph(nodes, body_inputs, body_outputs, constants)
    return make_node("Loop", inputs, outputs, body=body)


def make_floats(*shape, seed=0):
    return make_random_array(np.random.default_rng(seed), np.float32, *shape)


def build_nested_if_model(outer=True, inner=False):
    """Sibling branches reuse a name, and the innermost ones capture from two levels."""
    inner_if = make_if(
        "inner", "u", [make_node("Add", "t x", "v")], [make_node("MatMul", "t w", "v")]
    )
    then_nodes = [make_node("Mul", "positive x", "t"), inner_if, make_node("Neg", "u", "n")]
    else_nodes = [make_node("MatMul", "x w", "t"), make_node("Tanh", "t", "u")]
    nodes = [make_node("Relu", "x", "positive"), make_if("outer", "y z", then_nodes, else_nodes)]
    feed = {"x": make_floats(3, 5), "outer": np.array(outer), "inner": np.array([inner])}
    return make_model(nodes, feed, "y z", {"w": make_floats(5, 5, seed=1)}), feed


def build_loop_model(trip_count=5, limit=3):
    """The loop ends after `trip_count` iterations or after iteration `limit`, and grows a cache."""
    body_nodes = [
        make_node("MatMul", "state w", "product"),
        make_node("Add", "product x", "total"),
        make_node("Tanh", "total", "next_state"),
        make_node("Concat", "cache next_state", "next_cache", axis=0),
        make_node("Less", "i limit", "condition_out"),
        make_node("Neg", "next_state", "row"),
    ]
    carried_inputs = {"state": (np.float32, [2, 6]), "cache": (np.float32, [None, 6])}
    body_outputs = [
        "condition_out",
        "next_state",
        "next_cache",
        make_value_info("row", np.float32, [2, 6]),
    ]
    loop = make_loop("count start x x", "y all rows", body_nodes, carried_inputs, body_outputs)
    feed = {"x": make_floats(2, 6), "count": np.array(trip_count), "limit": np.array(limit)}
    constants = {"w": make_floats(6, 6, seed=1), "start": True}
    return make_model([loop], feed, "y all rows", constants), feed


def build_scan_model(**attributes):
    body = make_subgraph(
        [make_node("Mul", "a b", "product"), make_node("Add", "total product", "next_total")],
        dict.fromkeys(("total", "a", "b"), (np.float32, [4, 4])),
        "next_total product next_total",
    )
    body.node.append(make_node("Sub", "next_total initial", "difference"))
    body.output[2].name = "difference"
    scan = make_node("Scan", "initial x w", "y p d", body=body, num_scan_inputs=2, **attributes)
    feed = {"x": make_floats(4, 4, 4), "initial": make_floats(4, 4, seed=1)}
    return make_model([scan], feed, "y p d", {"w": make_floats(4, 4, 4, seed=2)}), feed


def build_sequence_model(row_count=4):
    """Build torch's export of a loop that appends to a list, and more sequence operators."""
    list_type = helper.make_sequence_type_proto(
        helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    body_nodes = [
        make_node("SequenceAt", "rows i", "row"),
        make_node("Sigmoid", "row", "item"),
        make_node("SequenceInsert", "items item", "next_items"),
        make_node("Identity", "condition_in", "condition_out"),
    ]
    body_outputs = ["condition_out", helper.make_value_info("next_items", list_type)]
    nodes = [
        make_node("SplitToSequence", "x", "rows", keepdims=0),
        make_node("SequenceLength", "rows", "count"),
        make_node("SequenceEmpty", "", "empty"),
        make_loop("count start empty", "list", body_nodes, {"items": list_type}, body_outputs),
        make_node("SequenceErase", "list position", "erased"),
        make_node("SequenceInsert", "erased extra first", "inserted"),
        make_node("ConcatFromSequence", "inserted", "y", axis=-1, new_axis=1),
        make_node("SequenceConstruct", "y y", "pair"),
        make_node("Optional", "pair", "optional"),
        make_node("OptionalHasElement", "optional", "has_element"),
        make_node("OptionalGetElement", "optional", "element"),
        make_node("ConcatFromSequence", "element", "z", axis=0),
    ]
    feed = {"x": make_floats(row_count, 3)}
    constants = {"start": True, "position": -2, "first": 0, "extra": make_floats(3, seed=1)}
    return make_model(nodes, feed, "y z has_element", constants), feed


def build_control_flow_samples():
    scan = build_scan_model(scan_input_axes=[1, 0], scan_output_directions=[0, 1])
    return [build_nested_if_model(), build_loop_model(), scan, build_sequence_model()]
