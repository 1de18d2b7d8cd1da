"""Graph slicing, evaluation and constant folding."""

import numpy as np
import pytest

import qops
from graph.builder import GraphBuilder, load_graph, make_model
from qops.graph import optimize
from qops.graph.evaluate import evaluate_subgraph
from qops.graph.folding import ConstantFolder
from qops.graph.ir import Node
from qops.graph.subgraph import extract_subgraph, find_dependent_values


@pytest.mark.parametrize("transform", [None, optimize])
def test_subgraph_starts_at_a_fed_intermediate(transform):
    builder = GraphBuilder()
    intermediate = builder.add_float_input(3).Exp()
    product = intermediate * 2.0
    output = product.Neg()
    graph = load_graph(make_model(output))
    feeds = {intermediate.name: np.float32([1, 2, 3])}
    assert [node.op for node in extract_subgraph(graph, feeds, [product.name]).nodes] == ["Mul"]
    results = evaluate_subgraph(graph, feeds, [product.name, intermediate.name], transform)
    assert [array.tolist() for array in results.values()] == [[2, 4, 6], [1, 2, 3]]
    assert [node.op for node in graph.nodes] == ["Exp", "Mul", "Neg"]
    assert find_dependent_values(graph.nodes, product.name) == {product.name, output.name}


def fold_expand(constant_folder, element_count):
    constants = {"x": np.float32([1]), "shape": np.int64([element_count])}
    return constant_folder.fold_node(Node("Expand", ["x", "shape"], ["y"]), constants)


def test_identical_nodes_share_one_folded_array():
    constant_folder = ConstantFolder(0)
    assert fold_expand(constant_folder, 1000)[0] is fold_expand(constant_folder, 1000)[0]
    assert fold_expand(constant_folder, 1001)[0].tolist() == [1] * 1001


def test_nodes_over_the_budget_are_not_folded_but_shape_arithmetic_is(monkeypatch):
    monkeypatch.setattr("qops.graph.folding.BASE_BUDGET_BYTES", 2**20)
    constant_folder = ConstantFolder(0)
    assert fold_expand(constant_folder, 2**38) is None
    assert fold_expand(constant_folder, 2**18) is not None
    assert fold_expand(constant_folder, 2**12) is None
    assert fold_expand(constant_folder, 4)[0].tolist() == [1] * 4


def test_folded_transpose_is_a_view():
    weight = np.arange(600, dtype=np.float32).reshape(3, 4, 50)
    node = Node("Transpose", ["w"], ["y"], {"perm": [2, 0, 1]})
    (result,) = ConstantFolder(0).fold_node(node, {"w": weight})
    assert np.shares_memory(result, weight)
    np.testing.assert_array_equal(result, np.moveaxis(weight, 2, 0))


def test_invalid_constant_operands_raise_model_error():
    constants = {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)}
    with pytest.raises(qops.ModelError, match="broadcast"):
        ConstantFolder(0).fold_node(Node("Add", ["a", "b"], ["y"]), constants)
