"""If, Loop, Scan, sequences and optionals."""

import itertools
import json
import signal
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

import qops
from onnx_models.control_flow_models import (
    build_loop_model,
    build_nested_if_model,
    build_scan_model,
    build_sequence_model,
    make_floats,
    make_if,
    make_loop,
    make_subgraph,
)
from onnx_models.model_helpers import assert_matches, load_session, make_model, make_node
from onnx_models.oracle import run_onnxruntime
from onnx_models.samples import build_encoder
from qops.cli import main
from qops.compiler import CompilerOptions, import_graph, optimize_graph
from qops.errors import RunTerminatedError
from qops.onnx.limits import MAX_NODES, MAX_SUBGRAPH_DEPTH
from qops.onnx.reader import read_model
from qops.onnx.source import FileSource

X = make_floats(3, 5)
FEED = {"x": X, "flag": np.array(True)}
FALSE_FEED = FEED | {"flag": np.array(False)}


def assert_matches_onnxruntime(model, feed):
    expected = run_onnxruntime(model, feed)
    for fused in (True, False):
        assert_matches(load_session(model, fused=fused).run(None, feed), expected)


def get_profiled_ops(session, feed):
    return [step.op for step in session.profile(feed)]


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product([True, False], repeat=2)))
def test_nested_if(outer, inner, isa):
    assert_matches_onnxruntime(*build_nested_if_model(outer, inner))


@pytest.mark.parametrize(("trip_count", "limit"), [(0, 9), (-1, 9), (1, 9), (20, 99), (2**62, 6)])
def test_loop(trip_count, limit, isa):
    assert_matches_onnxruntime(*build_loop_model(trip_count, limit))


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_axes": [1, -1], "scan_input_directions": [1, 0]},
        {"scan_output_axes": [2, -2], "scan_output_directions": [1, 0]},
    ],
)
def test_scan(attributes, isa):
    assert_matches_onnxruntime(*build_scan_model(**attributes))


def test_scan_inputs_must_have_equal_lengths():
    model, feed = build_scan_model()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(ValueError, match=r"scan input 1 has length 4, but .* length 3"):
        load_session(model).run(None, feed | {"x": feed["x"][:3]})


def test_sequences_and_optionals(isa):
    assert_matches_onnxruntime(*build_sequence_model())


@pytest.mark.parametrize("split", [2, [1, 0, 4]])
def test_split_to_sequence(split):
    nodes = [
        make_node("SplitToSequence", "x split", "parts", axis=-1),
        make_node("SequenceAt", "parts last", "y"),
        make_node("SequenceLength", "parts", "count"),
    ]
    model = make_model(nodes, {"x": X}, "y count", {"split": split, "last": -1})
    assert_matches_onnxruntime(model, {"x": X})


def test_appending_leaves_the_input_sequence_unchanged():
    nodes = [
        make_node("SequenceConstruct", "x", "base"),
        make_node("SequenceInsert", "base a", "with_a"),
        make_node("SequenceInsert", "base b", "with_b"),
        *(
            make_node("ConcatFromSequence", x, f"{x}_y", axis=0)
            for x in ("base", "with_a", "with_b")
        ),
    ]
    model = make_model(nodes, {"x": X}, "base_y with_a_y with_b_y", {"a": X + 1, "b": X + 2})
    expected = [X, np.concatenate([X, X + 1]), np.concatenate([X, X + 2])]
    assert_matches(load_session(model).run(None, {"x": X}), expected)


def test_empty_optional():
    element_type = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    nodes = [
        make_node("Optional", "", "none", type=element_type),
        make_node("OptionalHasElement", "none", "y"),
    ]
    assert_matches(load_session(make_model(nodes, {})).run(None, {}), [False])


@pytest.mark.parametrize(
    ("last_node", "message"),
    [
        (
            make_node("Identity", "list", "y"),
            r"'y' is sequence\(float32\); outputs must be tensors",
        ),
        (make_node("Relu", "list", "y"), r"'list' is sequence\(float32\), not float32"),
        (make_node("SequenceLength", "x", "y"), "'x' is float32, not a sequence"),
        (make_node("SequenceInsert", "list flag", "y"), "'flag' is bool, not float32"),
        (
            make_if("flag", "y", [make_node("Neg", "x", "t")], [make_node("Not", "flag", "t")]),
            "of else_branch is bool, not float32",
        ),
        (
            make_if("flag", "y", [make_node("Neg", "x", "t")], [make_node("Neg", "t", "u")]),
            "reads 't.*', which is undefined",
        ),
        (
            make_if("flag", "y", [make_node("Neg", "y", "t")], [make_node("Neg", "x", "t")]),
            "has a cycle",
        ),
        (
            make_if("flag", "y", [make_node("Unknown", "x", "t")], [make_node("Neg", "x", "t")]),
            r"\(Unknown\): the operator is not supported",
        ),
        (
            make_loop(["", "", "x"], "y", [], {}, "condition_in x"),
            "body has 2 inputs .*, not 3 and 2",
        ),
    ],
)
def test_invalid_models_are_rejected(last_node, message):
    with pytest.raises(qops.ModelError, match=message):
        load_session(make_model([make_node("SequenceConstruct", "x", "list"), last_node], FEED))


def test_sequence_position_is_checked():
    nodes = [
        make_node("SequenceConstruct", "x x", "list"),
        make_node("SequenceAt", "list position", "y"),
    ]
    session = load_session(make_model(nodes, {"x": X, "position": np.array(0)}))
    for position in (2, -3):
        with pytest.raises(ValueError, match=f"position {position} is out of range"):
            session.run(None, {"x": X, "position": np.array(position)})


def test_if_on_a_constant_is_inlined():
    """The other branch is unsupported, and both inlined branches define `t`."""
    nodes = [
        make_if(
            "true_constant", "a", [make_node("Neg", "x", "t")], [make_node("Unknown", "x", "t")]
        ),
        make_if(
            "true_constant", "y", [make_node("Exp", "a", "t")], [make_node("Unknown", "x", "t")]
        ),
    ]
    session = load_session(make_model(nodes, {"x": X}, constants={"true_constant": True}))
    assert_matches(session.run(None, {"x": X}), [np.exp(-X)])
    assert get_profiled_ops(session, {"x": X}) == ["Expression"]


@pytest.mark.parametrize("is_negated", [False, True])
@pytest.mark.parametrize("factor_row_count", [1, 2])
def test_if_on_equal_extents_is_removed_only_if_provable(factor_row_count, is_negated):
    """A factor with two rows may broadcast x, so the product's row count is not provably x's."""
    nodes = [
        make_node("Mul", "x factor", "product"),
        make_node("Shape", "x", "x_shape"),
        make_node("Shape", "product", "product_shape"),
        make_node("Gather", "x_shape axis", "x_row_count"),
        make_node("Gather", "product_shape axis", "product_row_count"),
        make_node("Equal", "x_row_count product_row_count", "is_equal"),
        make_node("Not" if is_negated else "Identity", "is_equal", "condition"),
        make_if(
            "condition",
            "y",
            [make_node("Identity", "x", "t")],
            [make_node("Identity", "product", "t")],
        ),
    ]
    x, factor = np.ones((1, 3), np.float32), np.full((factor_row_count, 1), 5, np.float32)
    constants = {"axis": np.int64(0), "factor": factor}
    session = load_session(make_model(nodes, {"x": (np.float32, [None, 3])}, constants=constants))
    is_equal = factor_row_count == 1
    assert_matches(session.run(None, {"x": x}), [x if is_equal != is_negated else x * factor])
    assert ("If" not in get_profiled_ops(session, {"x": x})) == is_equal


def test_branch_with_invalid_shapes_fails_only_if_it_runs():
    nodes = [
        make_if("flag", "y", [make_node("Neg", "x", "t")], [make_node("Squeeze", "w axes", "t")])
    ]
    session = load_session(make_model(nodes, FEED, constants={"w": X, "axes": [0]}))
    assert_matches(session.run(None, FEED), [-X])
    with pytest.raises(ValueError, match=r"If node 'y'.*Squeeze"):
        session.run(None, FALSE_FEED)


def test_body_input_shadows_an_outer_name():
    body_nodes = [make_node("Add", "x alias", "total")]
    loop = make_loop(
        ["count", "", "x"], "y", body_nodes, {"x": (np.float32, None)}, "condition_in total"
    )
    model = make_model(
        [make_node("Identity", "x", "alias"), loop], {"x": X}, constants={"count": 3}
    )
    assert_matches(load_session(model).run(None, {"x": X}), [4 * X])


def test_carried_value_may_change_its_rank():
    """Softmax before opset 13 flattens at `axis`, so a wrong rank would give other values."""
    body_nodes = [make_node("Unsqueeze", "v", "next", axes=[0])]
    loop = make_loop(
        ["count", "", "x"], "z", body_nodes, {"v": (np.float32, [3, 5])}, "condition_in next"
    )
    nodes = [loop, make_node("Softmax", "z", "y", axis=1)]
    model = make_model(nodes, {"x": X}, constants={"count": 1}, opset=11)
    assert_matches(load_session(model).run(None, {"x": X}), [np.exp(X[None]) / np.exp(X).sum()])


def test_scan_output_must_keep_its_shape():
    body_nodes = [make_node("Range", "zero i one", "row")]
    loop = make_loop(["count", ""], "y", body_nodes, {}, "condition_in row", {"zero": 0, "one": 1})
    with pytest.raises(ValueError, match=r"shape \[1\] in iteration 1, but \[0\] in iteration 0"):
        load_session(make_model([loop], {}, constants={"count": 2})).run(None, {})


def test_results_share_no_memory_with_inputs_or_each_other():
    branch = make_subgraph([], {}, "x x w")
    nodes = [make_node("If", "flag", "a b c", then_branch=branch, else_branch=branch)]
    session = load_session(make_model(nodes, FEED, "a b c", {"w": X}))
    results = session.run(None, FEED)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([X, *results], 2))
    results[2][:] = 0
    assert_matches(session.run(None, FEED), [X, X, X])


def test_float16_outputs_keep_their_type():
    then_nodes = [make_node("Neg", "x_float16", "a"), make_node("Neg", "x", "b")]
    feed = FEED | {"x_float16": X.astype(np.float16)}
    model = make_model([make_if("flag", "y z", then_nodes, then_nodes)], feed, "y z")
    assert_matches(load_session(model).run(None, feed), [-feed["x_float16"], -X])


def test_functions_inside_subgraphs_and_subgraphs_inside_functions():
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    leaky_relu = make_node("LeakyRelu", "a", "t")
    leaky_relu.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    body = [make_if("c", "r", [leaky_relu], [make_node("local.Double", "a", "t")])]
    functions = [
        helper.make_function(
            "local", "Double", ["a"], ["r"], [make_node("Add", "a a", "r")], opsets
        ),
        helper.make_function("local", "Select", ["c", "a"], ["r"], body, opsets, ["slope"]),
    ]
    nodes = [
        make_node("local.Select", "flag x", "t", slope=0.5),
        make_node("local.Select", "flag t", "y", slope=0.25),
    ]
    session = load_session(make_model(nodes, FEED, functions=functions))
    assert_matches(session.run(None, FEED), [np.where(X < 0, X / 8, X)])
    assert_matches(session.run(None, FALSE_FEED), [4 * X])


def build_deep_model(depth):
    nested_node = make_node("Neg", "x", "y")
    for _ in range(depth):
        nested_node = make_if("flag", "y", [nested_node], [make_node("Abs", "x", "y")])
    return make_model([nested_node], FEED)


def test_nesting_limit():
    assert_matches(load_session(build_deep_model(MAX_SUBGRAPH_DEPTH)).run(None, FEED), [-X])
    with pytest.raises(qops.ModelError, match=f"nested over {MAX_SUBGRAPH_DEPTH} deep"):
        load_session(build_deep_model(MAX_SUBGRAPH_DEPTH + 1))


def test_nested_nodes_count_toward_the_node_limit():
    """Each function calls the previous one in both branches, which doubles the node count."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    functions, call = [], make_node("Not", "flag", "t")
    for index in range(MAX_NODES.bit_length()):
        body = [make_if("flag", "r", [call], [call])]
        functions.append(helper.make_function("local", f"F{index}", ["flag"], ["r"], body, opsets))
        call = make_node(f"local.F{index}", "flag", "t")
    with pytest.raises(qops.ModelError, match=f"more than {MAX_NODES} nodes"):
        load_session(make_model([call], FEED, "t", functions=functions))


@pytest.fixture
def infinite_loop_session():
    """The loop's body has no nodes."""
    loop = make_loop(["", "", "x"], "y", [], {"v": (np.float32, None)}, "condition_in v")
    return load_session(make_model([loop], {"x": X}))


def test_terminate_ends_an_infinite_loop(infinite_loop_session):
    options = qops.RunOptions()
    timer = threading.Timer(0.05, setattr, (options, "terminate", True))
    timer.start()
    with pytest.raises(RunTerminatedError):
        infinite_loop_session.run(None, {"x": X}, options)
    timer.join()


def test_keyboard_interrupt_ends_an_infinite_loop(infinite_loop_session):
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            infinite_loop_session.run(None, {"x": X})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def test_long_loops():
    """A loop that copied its sequence or scan output in each iteration would run for minutes."""
    count = 200_000
    model, feed = build_sequence_model(count)
    y, _, _ = load_session(model).run(None, feed)
    np.testing.assert_allclose(y.T[1:-1], 1 / (1 + np.exp(-feed["x"][:-2])), atol=1e-6)
    loop = make_loop(["count", ""], "y", [], {}, "condition_in i")
    session = load_session(make_model([loop], {}, constants={"count": count}))
    assert_matches(session.run(None, {}), [np.arange(count)])


def build_merged_model():
    """Both branches multiply by the same three weights, as in a merged decoder."""
    nodes = [make_node("MatMul", f"x w{name}", name) for name in "qkv"] + [
        make_node("Max", "q k v", "t")
    ]
    constants = {f"w{name}": make_floats(5, 8, seed=ord(name)) for name in "qkv"}
    merged = make_if("flag", "y", nodes, [*nodes, make_node("Neg", "t", "u")])
    return make_model([merged], FEED, constants=constants)


def write_model(model, directory):
    path = directory / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("quantize", [False, True])
def test_branches_share_their_fused_weights(quantize, tmp_path):
    graph = import_graph(read_model(FileSource(write_model(build_merged_model(), tmp_path))))
    optimize_graph(graph, CompilerOptions(quantize=quantize))
    first, second = (
        x.attrs["weight"]
        for nested in graph.iter_graphs()
        for x in nested.nodes
        if x.op == "Linear"
    )
    assert first.shape == (24, 5)
    assert first.dtype == (np.int8 if quantize else np.float32)
    assert first.ctypes.data == second.ctypes.data


def test_modes_inside_subgraphs():
    model = build_merged_model()
    assert_matches(
        load_session(model, quantize=True).run(None, FEED),
        load_session(model).run(None, FEED),
        atol=0.2,
    )
    with pytest.raises(qops.ModelError, match=r"per_token .* layers inside an If"):
        load_session(model, per_token=True)


def build_encoder_with_if(op, value):
    """Add the output `selected`: `op` of `value`, inside an If on the shape of the input."""
    model, feed = build_encoder(is_quantized=False)
    branch = [make_node(op, value, "result")]
    model.graph.node.extend(
        [
            make_node("Identity", model.graph.output[0].name, "tokens"),
            make_node("Shape", "ids", "shape"),
            make_node("ReduceMax", "shape", "size"),
            make_node("Equal", "size size", "flag"),
            make_if("flag", "selected", branch, branch),
        ]
    )
    model.graph.output.add(name="selected")
    return model, feed


def test_per_token_accepts_an_if_on_shapes():
    model, feed = build_encoder_with_if("Neg", "shape")
    _, selected = load_session(model, per_token=True).run(None, feed)
    assert_matches([selected], [[-2, -3]])


def test_per_token_rejects_an_if_on_tokens():
    model, _ = build_encoder_with_if("ReduceMean", "tokens")
    with pytest.raises(qops.ModelError, match="this If may read padded tokens"):
        load_session(model, per_token=True)


def test_dequantized_outer_weight_gives_an_integer_layer():
    branch = [
        make_node("QuantizeLinear", "x scale", "xq"),
        make_node("DequantizeLinear", "xq scale", "xd"),
        make_node("MatMul", "xd w", "t"),
    ]
    nodes = [make_node("DequantizeLinear", "wq scale", "w"), make_if("flag", "y", branch, branch)]
    constants = {"scale": np.float32(0.02), "wq": np.arange(-20, 20, dtype=np.int8).reshape(5, 8)}
    model = make_model(nodes, FEED, constants=constants)
    assert_matches_onnxruntime(model, FEED)
    assert not load_session(model).notes


def test_profile_sums_iterations_and_omits_the_other_branch():
    model, feed = build_loop_model(trip_count=7, limit=99)
    steps = load_session(model).profile(feed)
    assert steps[0].op == "Loop"
    assert sum(step.multiply_adds for step in steps) == 7 * 2 * 6 * 6
    nodes = [make_if("flag", "y", [make_node("Neg", "x", "t")], [make_node("Abs", "x", "t")])]
    session = load_session(make_model(nodes, FEED))
    assert get_profiled_ops(session, FEED) == ["If", "Neg"]
    assert get_profiled_ops(session, FALSE_FEED) == ["If", "Abs"]


def test_inspect_lists_nested_steps(tmp_path, capsys):
    main(["inspect", str(write_model(build_merged_model(), tmp_path)), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert report["nodes_in_file"] == 10
    assert [step["op"] for step in report["steps"]].count("Linear") == 2
