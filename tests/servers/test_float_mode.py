"""Results do not depend on the caller's rounding mode or flush-to-zero flags."""

import contextlib
import ctypes
import platform

import numpy as np
import pytest
import torch

import qops
from servers.support import INPUT_FACTORIES, build_workload, run_workload

FE_UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
SUBNORMAL = np.float32(2.0**-140)


@contextlib.contextmanager
def use_nonstandard_float_mode():
    libm = ctypes.CDLL("libm.so.6")
    previous_rounding_mode = libm.fegetround()
    try:
        assert libm.fesetround(FE_UPWARD) == 0
        assert torch.set_flush_denormal(True)
        yield
        assert libm.fegetround() == FE_UPWARD
        assert (SUBNORMAL * np.float32(3)).tobytes() == bytes(4)
    finally:
        libm.fesetround(previous_rounding_mode)
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("kind", ["vision", "encoder"])
def test_a_session_ignores_the_float_mode(kind, models, threads):
    x = INPUT_FACTORIES[kind](6)
    expected = run_workload(build_workload(kind, models), x)
    with use_nonstandard_float_mode():
        assert run_workload(build_workload(kind, models), x) == expected


def test_operators_round_to_even_and_keep_subnormals(isa, threads):
    half_integers = np.arange(400_000, dtype=np.float32) % 500 / 2
    expected_data, unit_params, subnormal_params = (
        np.rint(half_integers).astype(np.uint8),
        qops.QParams(1),
        qops.QParams(SUBNORMAL),
    )
    with use_nonstandard_float_mode():
        quantized = qops.quantize(half_integers, unit_params)
        dequantized = qops.dequantize(qops.QTensor(expected_data, subnormal_params))
    np.testing.assert_array_equal(quantized.data, expected_data)
    np.testing.assert_array_equal(dequantized, expected_data * SUBNORMAL)
