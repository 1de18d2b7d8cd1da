"""The rewriter, patterns, shape inference, and the canonicalization passes."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from graph.builder import (
    BOOL,
    FLOAT,
    GraphBuilder,
    apply_all_passes,
    apply_passes,
    load_graph,
    make_model,
    run_graph,
)
from graph.encoders import ATTENTION_PATTERNS, build_encoder
from qops.graph import optimize, passes, pipeline
from qops.graph.evaluate import evaluate_subgraph
from qops.graph.passes.broadcasts import sink_expand
from qops.graph.passes.constant_folding import convert_matmuls_to_linear, fold_constants
from qops.graph.passes.cse import merge_duplicate_nodes, remove_identities
from qops.graph.passes.reshapes import simplify_reshapes
from qops.graph.pattern import AnyValue, Op, Scalar, match_pattern
from qops.graph.rewriter import Rewriter
from qops.graph.verifier import verify_graph


def find_match(pattern, *outputs):
    rewriter = Rewriter(load_graph(make_model(*outputs)))
    return match_pattern(rewriter, pattern, rewriter.get_producer(outputs[0].name))


def test_patterns_commute_sums_and_products_only():
    x, operand = GraphBuilder().add_float_input(3), AnyValue()
    assert find_match(operand * 2 + 1, 1.0 + 2.0 * x)[operand] == x.name
    assert find_match(operand - 1, 1.0 - x) is None
    assert find_match(operand * 2 | operand / 0.5, x / 0.5)
    assert find_match(operand * 2, x * 2.001) is None


def test_repeated_pattern_is_one_value():
    builder, operand = GraphBuilder(), AnyValue()
    x, y = builder.add_float_input(3), builder.add_float_input(3)
    assert find_match(operand * Op("Exp", operand), x.Exp() * x)
    assert find_match(operand * Op("Exp", operand), x.Exp() * y) is None


def test_match_must_be_replaceable():
    x, operand = GraphBuilder().add_float_input(3), AnyValue()
    inner = x.Exp()
    assert find_match(Op("Exp", operand) + Scalar(), inner + 1.0)
    assert find_match(Op("Exp", operand) + Scalar(), inner + 1.0, inner) is None
    assert find_match(Op("Exp", operand) + Scalar(), inner + 1.0, inner.Neg()) is None
    assert find_match(operand + Scalar(), x + np.ones((1, 1))) is None


def test_rank_1_constants_keep_their_axis_if_the_operand_may_be_scalar():
    builder = GraphBuilder()
    x, one = builder.add_float_input(1, 1).Squeeze(), np.ones(1)
    gelu = x * ((x / [2**0.5]).Erf() + one) * [0.5]
    tabulated = (
        builder.add_input(builder.make_integers(1, 1)).Squeeze().DequantizeLinear(0.1) + one
    ).Tanh()
    graph = load_graph(make_model(gelu, tabulated))
    optimize(graph)
    assert [result.shape for result in run_graph(graph, builder.feed)] == [(1,), (1,)]


@pytest.mark.parametrize("attention", ATTENTION_PATTERNS)
def test_inferred_ranks_and_sizes_match_the_run_time_values(attention):
    hidden, _ = build_encoder(ATTENTION_PATTERNS[attention], layer_count=1)
    graph = load_graph(make_model(hidden))
    rewriter = Rewriter(graph)
    names = [name for node in graph.nodes for name in node.outputs]
    arrays = evaluate_subgraph(graph, hidden.builder.feed, names).values()
    for name, array in zip(names, arrays, strict=True):
        assert rewriter.get_rank(name) == array.ndim
        assert rewriter.get_element_count(name) in (None, array.size)


def test_duplicates_merge_and_near_duplicates_do_not():
    x = GraphBuilder().add_float_input(2, 5)
    total = (
        x.add_qdq(0.1)
        + x.add_qdq(0.1)
        + x.add_qdq(0.2)
        + x.LeakyRelu(alpha=0.1)
        + x.LeakyRelu(alpha=0.2)
    )
    ops = apply_passes(total, merge_duplicate_nodes).ops
    assert [ops.count(op) for op in ("QuantizeLinear", "DequantizeLinear", "LeakyRelu")] == [2] * 3


def test_output_needs_an_identity_only_if_its_source_has_other_uses():
    x = GraphBuilder().add_float_input(4)
    y = x.Exp()
    assert apply_passes(y.Identity(), remove_identities).ops == ["Exp"]
    assert apply_passes([y.Identity(), y], remove_identities).ops == ["Exp", "Identity"]
    assert apply_passes(x.Identity(), remove_identities).ops == ["Identity"]


def test_equal_outputs_are_both_kept():
    x = GraphBuilder().add_float_input(4)
    assert len(apply_passes([x.Exp(), x.Exp()], merge_duplicate_nodes).outputs) == 2


def test_dequantized_constants_fold_into_float_layers():
    builder = GraphBuilder()
    features = (
        builder.add_float_input(1, 3, 5, 5).Conv(builder.add_quantized_weight(4, 3, 1, 1)[0])
        * builder.add_quantized_weight(4, 1, 1)[0].Exp()
    )
    result = apply_passes(
        features @ builder.add_quantized_weight(5, 6, axis=1)[0],
        fold_constants,
        convert_matmuls_to_linear,
        tolerance=1e-5,
    )
    assert result.ops == ["Conv", "Mul", "Linear"]
    assert not any(node.dynamic_attributes for node in result.nodes)


def test_folding_never_enlarges_a_constant():
    builder = GraphBuilder()
    outer = builder.add_quantized_weight(40, 1)[0] + builder.add_quantized_weight(1, 40)[0]
    assert apply_passes(builder.add_float_input(1) * outer, fold_constants).ops == ["Add", "Mul"]


def test_unused_nodes_and_constants_are_removed():
    builder = GraphBuilder()
    y = (
        builder.add_float_input(1, 3, 4, 4)
        .add_qdq()
        .Conv(builder.add_quantized_weight(2, 3, 1, 1)[0])
        .add_qdq()
    )
    graph = load_graph(make_model(y))
    optimize(graph)
    assert [node.op for node in graph.nodes] == ["Conv", "DequantizeLinear"]
    assert not graph.constants


def test_weights_are_not_copied():
    builder = GraphBuilder()
    y = (
        builder.add_float_input(2, 8).add_qdq() @ builder.add_quantized_weight(8, 30, axis=1)[0]
    ).add_qdq()
    graph = load_graph(make_model(y))
    (stored_weight,) = graph.constants.values()
    optimize(graph)
    assert np.shares_memory(graph.nodes[0].attrs["weight"], stored_weight)


def test_very_deep_graph_needs_no_recursion():
    y = GraphBuilder().add_float_input(3).add_qdq()
    for _ in range(1500):
        y = y.Reshape([-1]).Neg()
    graph = load_graph(make_model(y.add_qdq()))
    optimize(graph)
    assert graph.nodes[-1].op == "DequantizeLinear"


def add_extent(x, axis):
    return x.Shape().Gather(axis).Unsqueeze([0])


@pytest.mark.parametrize(
    ("build_shape", "is_constant"),
    [
        (lambda x: add_extent(x, 0).Concat(add_extent(x, -2), [2, -1], axis=0), True),
        (lambda x: x.Shape(end=2).Concat([3, 2], axis=0), True),
        (lambda x: x.Shape().Slice([0], [1]).Concat([-1], axis=0), True),
        (lambda x: add_extent(x, 1).Concat(add_extent(x, 0), [6], axis=0), False),
        (lambda x: add_extent(x.Transpose(), 0).Concat([-1], axis=0), False),
    ],
)
def test_reshape_that_keeps_leading_extents_needs_no_shape_nodes(build_shape, is_constant):
    x = GraphBuilder().add_float_input(4, 5, 6)
    assert (
        apply_passes(x.Reshape(build_shape(x)), simplify_reshapes).ops == ["Reshape"]
    ) == is_constant


@pytest.mark.parametrize(("leading_axes", "is_swap"), [((0, 1), True), ((1, 0), False)])
def test_swap_of_axes_through_reshapes_is_a_transpose(leading_axes, is_swap):
    x = GraphBuilder().add_float_input(2, 3, 4, 5)
    matrices = x.Reshape(x.builder.add_constant([-1]).Concat(x.Shape(start=2), axis=0))
    shape = x.builder.add_node(
        "Concat", *(add_extent(x, axis) for axis in (*leading_axes, 3, 2)), axis=0
    )
    y = matrices.Transpose(perm=[0, 2, 1]).Reshape(shape)
    assert (apply_passes(y, simplify_reshapes).ops == ["Transpose"]) == is_swap


@pytest.mark.parametrize(("first_position", "is_always_true"), [(0, True), (-1, False)])
def test_mask_is_converted_before_it_is_broadcast(first_position, is_always_true):
    builder = GraphBuilder()
    key_mask = builder.add_input(builder.make_gaussian(2, 1, 1, 5) > 0)
    positions = builder.add_node("Range", first_position, key_mask.Shape().Gather(3), 1).Unsqueeze(
        [0, 1, 3]
    )
    square = (
        builder.add_node("And", True, positions.GreaterOrEqual(0))
        .And(key_mask)
        .Expand([2, 3, 1, 1])
    )
    inverted = 1.0 - square.Cast(to=FLOAT)
    result = apply_passes(inverted.Cast(to=BOOL).Where(-1e9, inverted), sink_expand)
    assert (
        result.ops[-3:] == ["Where", "Expand", "Expand"] if is_always_true else "And" in result.ops
    )


@pytest.mark.parametrize(
    ("violation", "corrupt_node"),
    [
        ("before its definition", lambda node: node.inputs.__setitem__(0, node.outputs[0])),
        ("redefines", lambda node: node.outputs.append(node.inputs[0])),
        ("undeclared attribute 'gamma'", lambda node: node.attrs.update(gamma=1)),
        ("has 2 inputs", lambda node: node.inputs.extend(node.inputs)),
        ("consumer index", lambda node: node.inputs.clear()),
    ],
)
def test_verifier_reports_violations(builder, violation, corrupt_node):
    graph = load_graph(make_model(builder.add_float_input(3).Exp()))
    rewriter = Rewriter(graph)
    verify_graph(rewriter)
    corrupt_node(graph.nodes[0])
    with pytest.raises(AssertionError, match=violation):
        verify_graph(rewriter)


def test_passes_do_not_import_each_other():
    paths = list(Path(passes.__file__).parent.glob("*.py"))
    assert paths
    assert not [path.name for path in paths if "qops.graph.passes" in path.read_text()]


@pytest.mark.parametrize("budget_bytes", [0, 2**26])
def test_mask_that_every_layer_builds_exists_once(builder, monkeypatch, budget_bytes):
    monkeypatch.setattr("qops.graph.folding.BASE_BUDGET_BYTES", budget_bytes)
    y = builder.add_float_input(1, 200)
    for _ in range(5):
        y = y + builder.add_node("ConstantOfShape", [200, 200]).Trilu()
    result = apply_all_passes(y)
    assert len({node.inputs[1] for node in result.nodes if node.op == "Add"}) == 1
    assert result.ops.count("Trilu") == (budget_bytes == 0)


@pytest.mark.parametrize("quantize", [False, True])
def test_shared_weights_stay_shared(builder, quantize):
    y = builder.add_float_input(2, 8)
    first, second = (builder.add_constant(builder.make_gaussian(8, 8)) for _ in range(2))
    for _ in range(4):
        y = (y @ first) * (y @ second)
    graph = load_graph(make_model(y))
    optimize(graph, quantize=quantize)
    weights = [node.attrs["weight"] for node in graph.nodes if node.op == "Linear"]
    assert len(weights) == 4
    assert all(weight is weights[0] for weight in weights)


@pytest.mark.parametrize("quantize", [False, True])
def test_passes_free_each_weight_that_they_replace(builder, quantize):
    layer_count, size = 16, 256
    y = builder.add_float_input(1, size)
    for _ in range(layer_count):
        y = (y @ builder.make_gaussian(size, size)) * (y @ builder.make_gaussian(size, size))
    graph = load_graph(make_model(y))
    pipeline.run_passes(graph, pipeline.REQUIRED)
    tracemalloc.start()
    try:
        for node in graph.nodes:
            if node.op == "Linear":
                node.attrs["weight"] = node.attrs["weight"].copy()
        weight_bytes, _ = tracemalloc.get_traced_memory()
        optimize(graph, quantize=quantize)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.3 * weight_bytes
