"""Build small ONNX models, and run them on qops."""

import numpy as np
from onnx import helper, numpy_helper

import qops

MICROSOFT_DOMAIN = "com.microsoft"


def split_names(names):
    return names.split() if isinstance(names, str) else names


def make_node(op, inputs, outputs, **attributes):
    """Inputs and outputs are lists, or names separated by spaces. `op` may start with a domain."""
    domain, _, name = op.rpartition(".")
    inputs, outputs = split_names(inputs), split_names(outputs)
    return helper.make_node(name, inputs, outputs, domain=domain, **attributes)


def make_value_info(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def make_model(nodes, inputs, outputs="y", constants=None, *, opset=21, functions=()):
    """`inputs` maps names to example arrays or to (dtype, shape). Outputs have no declared type."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            make_value_info(name, *(x if isinstance(x, tuple) else (x.dtype, x.shape)))
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in filter(None, split_names(outputs))],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()],
    )
    versions = {"": opset, MICROSOFT_DOMAIN: 1} | {function.domain: 1 for function in functions}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=functions)


def make_single_node_model(
    op, arrays, *, feed_count=1, outputs="y", opset_version=21, **attributes
):
    """Return a model and its feed. Arrays after the first `feed_count` are initializers."""
    names = ["" if array is None else f"in{i}" for i, array in enumerate(arrays)]
    named_arrays = [(name, np.asarray(x)) for name, x in zip(names, arrays, strict=True) if name]
    feed, nodes = dict(named_arrays[:feed_count]), [make_node(op, names, outputs, **attributes)]
    return make_model(
        nodes, feed, outputs, dict(named_arrays[feed_count:]), opset=opset_version
    ), feed


def load_session(model, *, fused=True, **keywords):
    options = qops.SessionOptions()
    if not fused:
        options.graph_optimization_level = qops.GraphOptimizationLevel.ORT_DISABLE_ALL
    return qops.InferenceSession(model.SerializeToString(), options, **keywords)


def assert_matches(actual, expected, *, rtol=1e-5, atol=1e-5, integer_atol=0):
    """Compare dtypes, shapes and values. `rtol` and `atol` apply to floats only."""
    assert len(actual) == len(expected)
    for actual_array, expected_array in zip(actual, map(np.asarray, expected), strict=True):
        assert (actual_array.dtype, actual_array.shape) == (
            expected_array.dtype,
            expected_array.shape,
        )
        if actual_array.dtype.kind == "f":
            np.testing.assert_allclose(actual_array, expected_array, rtol=rtol, atol=atol)
        elif integer_atol:
            np.testing.assert_allclose(
                actual_array.astype(int), expected_array.astype(int), rtol=0, atol=integer_atol
            )
        else:
            np.testing.assert_array_equal(actual_array, expected_array)


def make_random_array(rng, dtype, *shape):
    """Return standard normal floats, or uniform integers over the full range of `dtype`."""
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
