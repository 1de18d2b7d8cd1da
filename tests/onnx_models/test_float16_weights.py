"""float16 weights stay float16 in memory, and give the bytes of the widened weights."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnx_models.model_helpers import load_session, make_model, make_node, make_random_array
from qops.compiler import CompilerOptions, import_graph, optimize_graph
from qops.onnx.reader import read_model
from qops.onnx.source import MemorySource

MATRIX_SHAPES, IMAGE_SHAPES = {"x": (7, 48)}, {"x": (2, 16, 9, 11)}
WIDENING_CAST = make_node("Cast", "stored", "w", to=TensorProto.FLOAT)


def make_branch(*nodes):
    return helper.make_graph(
        nodes, "branch", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
    )


# Each entry is (nodes, input shapes, weight shape).
MODELS = {
    "MatMul": ([make_node("MatMul", "x w", "y")], MATRIX_SHAPES, (48, 131)),
    "Gemm": ([make_node("Gemm", "x w bias", "y")], MATRIX_SHAPES, (48, 40)),
    "Gemm with transB": ([make_node("Gemm", "x w bias", "y", transB=1)], MATRIX_SHAPES, (40, 48)),
    "Transpose": (
        [make_node("Transpose", "w", "t"), make_node("MatMul", "x t", "y")],
        MATRIX_SHAPES,
        (40, 48),
    ),
    "Reshape": (
        [make_node("Reshape", "w shape", "r"), make_node("MatMul", "x r", "y")],
        MATRIX_SHAPES,
        (6, 8, 40),
    ),
    "Conv": ([make_node("Conv", "x w bias", "y", pads=[1, 1, 1, 1])], IMAGE_SHAPES, (40, 16, 3, 3)),
    "grouped Conv": ([make_node("Conv", "x w", "y", group=2)], IMAGE_SHAPES, (38, 8, 3, 2)),
    "Winograd Conv": ([make_node("Conv", "x w", "y")], {"x": (2, 35, 9, 11)}, (40, 35, 3, 3)),
    "depthwise Conv": (
        [make_node("Conv", "x w", "y", group=128)],
        {"x": (1, 128, 5, 5)},
        (128, 1, 3, 3),
    ),
    "pointwise Conv": ([make_node("Conv", "x w", "y")], IMAGE_SHAPES, (70, 16, 1, 1)),
    "tied embedding": (
        [
            make_node("Gather", "w token_ids", "rows"),
            make_node("Transpose", "w", "t"),
            make_node("MatMul", "rows t", "y"),
        ],
        {},
        (40, 48),
    ),
    "subgraph": (
        [
            make_node(
                "If",
                "flag",
                "y",
                then_branch=make_branch(make_node("MatMul", "x w", "a")),
                else_branch=make_branch(
                    make_node("Neg", "x", "n"), make_node("MatMul", "n w", "b")
                ),
            )
        ],
        MATRIX_SHAPES,
        (48, 40),
    ),
}
WIDENED_MODELS = {
    "ConvTranspose": ([make_node("ConvTranspose", "x w", "y")], IMAGE_SHAPES, (16, 9, 3, 3)),
    "Concat": (
        [make_node("Concat", "w w", "c", axis=1), make_node("MatMul", "x c", "y")],
        MATRIX_SHAPES,
        (48, 40),
    ),
    "batched MatMul": ([make_node("MatMul", "x w", "y")], MATRIX_SHAPES, (3, 48, 40)),
    "scaled Conv": (
        [make_node("Conv", "x w", "c"), make_node("Mul", "c factors", "y")],
        IMAGE_SHAPES,
        (40, 16, 3, 3),
    ),
}


def make_models(nodes, input_shapes, weight_shape):
    """Return a model with a float16 weight, the model with that weight widened, and a feed."""
    rng = np.random.default_rng(0)
    weight = make_random_array(rng, np.float16, *weight_shape)
    weight.flat[:3] = 6e-8, -0.0, 65504
    feed = {
        name: make_random_array(rng, np.float32, *shape) for name, shape in input_shapes.items()
    }
    feed |= {"token_ids": np.int64([[3, 39, 3], [0, -1, 7]]), "flag": np.array(False)}
    constants = {"bias": make_random_array(rng, np.float32, 40), "shape": [48, 40]}
    constants["factors"] = make_random_array(rng, np.float32, 40, 1, 1)
    models = [
        make_model([WIDENING_CAST, *nodes], feed, constants=constants | {"stored": x})
        for x in (weight, np.float32(weight))
    ]
    return *models, feed


def assert_output_bytes_equal(models_and_feed, **options):
    *models, feed = models_and_feed
    actual, expected = (load_session(model, **options).run(None, feed)[0] for model in models)
    assert (actual.shape, actual.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize("options", [{}, {"fused": False}, {"quantize": True}], ids=str)
@pytest.mark.parametrize("name", MODELS | WIDENED_MODELS)
def test_results_equal_those_of_widened_weights(name, options, isa):
    assert_output_bytes_equal(make_models(*(MODELS | WIDENED_MODELS)[name]), **options)


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 8, 9, 13, 127, 250, 400])
@pytest.mark.parametrize("column_count", [25, 64, 97])
def test_every_tile_shape(row_count, column_count, isa):
    assert_output_bytes_equal(
        make_models(MODELS["MatMul"][0], {"x": (row_count, 45)}, (45, column_count))
    )


@pytest.mark.parametrize("name", MODELS | WIDENED_MODELS)
def test_weights_are_stored_as_float16_and_never_cast_at_run_time(name):
    model, _, _ = make_models(*(MODELS | WIDENED_MODELS)[name])
    graph = import_graph(read_model(MemorySource(model.SerializeToString())))
    optimize_graph(graph, CompilerOptions())
    weight_dtypes = set()
    for nested in graph.iter_graphs():
        arrays = [*nested.constants.values(), *(x.attrs.get("weight") for x in nested.nodes)]
        weight_dtypes |= {x.dtype.type for x in arrays if np.size(x) > 1000}
        assert not any(x.dynamic_attributes for x in nested.nodes)
        assert not any(x.op == "Cast" and x.inputs[0] in nested.constants for x in nested.nodes)
    assert weight_dtypes == {np.float16 if name in MODELS else np.float32}
