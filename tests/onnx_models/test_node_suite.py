"""ONNX's own node tests: each one passes or is rejected at load."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import qops
from onnx_models.model_helpers import assert_matches, load_session


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():  # the generators overflow on purpose
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def convert_to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def run_case(session, case):
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        actual = session.run(None, dict(zip(names, map(convert_to_array, inputs), strict=True)))
        expected = list(map(convert_to_array, outputs))
        if "bernoulli" in case.name:  # the expected samples come from NumPy's generator
            assert set(np.unique(actual)) <= {0, 1}
            actual, expected = ([np.zeros_like(x) for x in xs] for xs in (actual, expected))
        # An inverse DFT's expected output has a float32 rounding error of 1.9e-7 at an exact 0.
        atol = 2e-7 if case.name.startswith("test_dft_inverse") else case.atol
        assert_matches(actual, expected, rtol=case.rtol, atol=atol)


def test_every_case_passes_or_is_rejected(cases, isa):
    pass_count, failures = 0, []
    for case in cases:
        try:
            session = load_session(case.model)
        except qops.ModelError:
            continue
        try:
            run_case(session, case)
            pass_count += 1
        except (AssertionError, ValueError, TypeError) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    assert pass_count >= 1500
