"""DFT and STFT against NumPy in float64, and MelWeightMatrix against ONNX Runtime."""

import numpy as np
import pytest

from nodes.harness import (
    assert_bytes_equal,
    compile_node,
    make_random,
    run_node,
    run_node_per_layout,
)
from onnx_models.model_helpers import make_single_node_model
from onnx_models.oracle import run_onnxruntime


def convert_to_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j][: x.shape[-1]])


def check_transform(op, inputs, expected, **attrs):
    """Assert equal bytes in every layout, and an error within 1e-6 of the largest magnitude."""
    result, *other_results = run_node_per_layout(op, *inputs, **attrs)
    for other_result in other_results:
        assert_bytes_equal(other_result, result)
    assert result.shape == (*expected.shape, 2 if np.iscomplexobj(expected) else 1)
    tolerance = 1e-6 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(convert_to_complex(result), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("length", [*range(1, 18), 49, 97, 210, 400, 512, 1009])
def test_dft_of_every_kind(length):
    real_signal, complex_signal = make_random((19, length, 1)), make_random((3, length, 2))
    check_transform("DFT", [real_signal], np.fft.fft(convert_to_complex(real_signal)))
    check_transform(
        "DFT", [real_signal], np.fft.rfft(real_signal[..., 0].astype(np.float64)), onesided=1
    )
    values = convert_to_complex(complex_signal)
    check_transform("DFT", [complex_signal], np.fft.fft(values))
    check_transform("DFT", [complex_signal], np.fft.ifft(values), inverse=1)
    inputs = [complex_signal, np.array(length)]
    check_transform("DFT", inputs, np.fft.irfft(values, length), inverse=1, onesided=1)


@pytest.mark.parametrize("axis", [0, 1, 2, -2, -4])
@pytest.mark.parametrize("length", [None, 3, 22])
def test_dft_axis_truncation_and_padding(axis, length):
    x = make_random((5, 6, 7, 2))
    inputs = [x, length and np.array(length), np.array(axis)]
    check_transform("DFT", inputs, np.fft.fft(convert_to_complex(x), length, axis % 4))
    expected = np.fft.irfft(convert_to_complex(x), length, axis % 4)
    check_transform("DFT", inputs, expected, inverse=1, onesided=1)


def test_dft_of_a_large_prime_length():
    x = make_random((1, 100_003, 2))
    np.testing.assert_allclose(
        convert_to_complex(run_node("DFT", x)), np.fft.fft(convert_to_complex(x)), atol=1e-3
    )


@pytest.mark.parametrize("length", [11, 20])
def test_dft_does_not_depend_on_the_batch_or_an_earlier_length(length):
    x = make_random((37, length, 2))
    execute_node = compile_node("DFT", [x])
    expected = execute_node([x], 1)[0][33:34]
    execute_node([x[:, :7]], 1)
    assert_bytes_equal(execute_node([x[33:34]], 1)[0], expected)


@pytest.mark.parametrize(("length", "step"), [(20, 5), (400, 160), (13, 1), (3001, 2**62)])
@pytest.mark.parametrize(("part_count", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(length, step, part_count, onesided):
    x, window = make_random((2, 3001, part_count)), make_random(length, seed=1)
    frames = np.lib.stride_tricks.sliding_window_view(convert_to_complex(x), length, 1)[:, ::step]
    bins = np.s_[..., : length // 2 + 1 if onesided else length]
    inputs = [x, np.array(step), window]
    check_transform("STFT", inputs, np.fft.fft(frames * window)[bins], onesided=onesided)
    inputs = [x[..., 0] if part_count == 1 else x, np.array(step), None, np.array(length)]
    check_transform("STFT", inputs, np.fft.fft(frames)[bins], onesided=onesided)


@pytest.mark.parametrize(
    "arguments",
    [
        (80, 400, 16000, 0, 8000),
        (128, 2048, 44100, 20, 20000),
        (8, 16, 8192, 0, 4096),
        (3, 64, 100, 9, 9),
    ],
)
def test_mel_weight_matrix(arguments):
    inputs = [*map(np.array, arguments[:3]), *(np.array(x, np.float32) for x in arguments[3:])]
    (expected,) = run_onnxruntime(*make_single_node_model("MelWeightMatrix", inputs))
    np.testing.assert_allclose(run_node("MelWeightMatrix", *inputs), expected, rtol=1e-6)


SIGNAL = make_random((1, 8, 1))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("DFT", [make_random((4, 3))], {}, "the last of extent 1 or 2"),
        ("DFT", [make_random((4, 2))], {"onesided": 1}, "requires a real signal"),
        ("DFT", [SIGNAL, 0], {}, "transform length"),
        ("DFT", [SIGNAL, 8, -1], {}, "axis -1 holds the real"),
        ("STFT", [SIGNAL, 0], {}, "frame_step must be positive"),
        ("STFT", [SIGNAL, 1, make_random(9)], {}, "length 8, not 9"),
        ("STFT", [SIGNAL, 1, make_random(3), 4], {}, "window must have frame_length=4"),
        ("MelWeightMatrix", [4, 16, 100, np.float32(0), np.float32(90)], {}, "upper_edge_hertz=90"),
        ("MelWeightMatrix", [4, 16, 0, np.float32(0), np.float32(9)], {}, "sample_rate=0"),
    ],
)
def test_invalid_arguments(op, inputs, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *map(np.asarray, inputs), **attrs)
