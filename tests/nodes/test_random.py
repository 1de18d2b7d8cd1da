"""The random nodes, against a NumPy Threefry and against their distributions."""

import math

import numpy as np
import pytest

from nodes.harness import assert_bytes_equal, make_int64, make_random, run_node, run_node_per_layout
from qops import _core

SAMPLE_COUNT = 200_003


def encrypt_counters(counters, key):
    """Return the two words of Threefry-2x32-20 for each of the 64-bit `counters`."""
    counters = np.asarray(counters, np.uint64)
    schedule = [key % 2**32, key >> 32, key % 2**32 ^ key >> 32 ^ 0x1BD11BDA]
    low, high = counters.astype(np.uint32), (counters >> np.uint64(32)).astype(np.uint32)
    for injection in range(6):
        low = low + np.uint32(schedule[injection % 3])
        high = high + np.uint32((schedule[(injection + 1) % 3] + injection) % 2**32)
        for rotation in [(13, 15, 26, 6), (17, 29, 16, 24)][injection % 2] if injection < 5 else ():
            low = low + high
            high = (high << rotation | high >> 32 - rotation) ^ low
    return low, high


def compute_uniform_samples(count, seed, stream_index=0):
    key_low, key_high = encrypt_counters([stream_index], seed)
    words = encrypt_counters(np.arange(count), int(key_low[0]) + (int(key_high[0]) << 32))
    return ((np.stack(words, 1).ravel()[:count] >> 8) / 2**24).astype(np.float32)


def test_reference_matches_the_published_test_vector():
    words = encrypt_counters([0x85A308D3_243F6A88], 0x03707344_13198A2E)
    assert [int(word[0]) for word in words] == [0xC4923A9C, 0x483DF7A0]


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (7, 5), (SAMPLE_COUNT,)])
def test_uniform_samples_are_the_threefry_stream(shape):
    seed = 0x1234_5678_9ABC_DEF0
    expected = compute_uniform_samples(math.prod(shape), seed).reshape(shape)
    assert_bytes_equal(run_node("RandomUniform", make_int64(*shape), seed=seed), expected)


def test_uniform_samples_exclude_the_upper_bound():
    samples = run_node("RandomUniform", make_int64(1000), low=2.0**23, high=2.0**23 + 2)
    assert set(samples) == {2**23, 2**23 + 1}


def test_normal_samples_are_normal_and_uncorrelated():
    samples = run_node("RandomNormal", make_int64(SAMPLE_COUNT), mean=3.0, scale=2.0)
    standardized = (samples.astype(np.float64) - 3) / 2
    probabilities = (1 + np.vectorize(math.erf)(np.sort(standardized) / math.sqrt(2))) / 2
    distance = np.abs(probabilities - np.linspace(0, 1, SAMPLE_COUNT)).max()
    assert distance < 1.95 / math.sqrt(SAMPLE_COUNT)  # Kolmogorov-Smirnov at p = 0.001
    for values in standardized, standardized**2:
        assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / math.sqrt(SAMPLE_COUNT)


def test_executions_under_one_state_read_consecutive_streams():
    definition = _core.ProgramDefinition([0], [1])
    definition.add_step("RandomUniform", "", [0], [1], {"seed": 5}, {})
    executable, state = _core.Executable(definition), _core.ExecutionState()
    for stream_index in range(3):
        (samples,) = executable.run([make_int64(9)], state=state)
        assert_bytes_equal(samples, compute_uniform_samples(9, 5, stream_index))
    assert_bytes_equal(executable.run([make_int64(9)])[0], compute_uniform_samples(9, 5))


def test_multinomial_frequencies_follow_the_softmax():
    probabilities = np.array([[0, 0.1, 0.2, 0, 0.7, 0], [0.5, 0, 0, 0.25, 0.125, 0.125]])
    with np.errstate(divide="ignore"):
        logits = (np.log(probabilities) + 200).astype(np.float32)
    expected, *other_results = run_node_per_layout("Multinomial", logits, sample_size=40_000)
    for classes in other_results:
        assert_bytes_equal(classes, expected)
    frequencies = np.array([np.bincount(row, minlength=6) for row in expected]) / 40_000
    np.testing.assert_allclose(frequencies, probabilities, rtol=0.06)


def test_multinomial_draws_for_different_logits_are_independent():
    classes = [run_node("Multinomial", make_random((1, 2), seed=i) / 100) for i in range(100)]
    assert 30 < np.sum(classes) < 70


@pytest.mark.parametrize(
    ("op", "operand", "attrs", "message"),
    [
        ("RandomUniform", make_int64(2), {"low": 2.0}, "low=2 and high=1"),
        ("RandomNormal", make_int64(2), {"scale": math.nan}, "must be finite"),
        ("RandomNormal", make_int64(-2), {}, "-2"),
        ("Multinomial", np.float32([[0, 1], [0, np.nan]]), {}, "row 1 of logits"),
        ("Multinomial", np.float32([[-np.inf, -np.inf]]), {}, "row 0 of logits"),
        ("Multinomial", make_random((2, 0)), {}, "at least one class"),
        ("Multinomial", make_random((2, 2)), {"sample_size": -1}, "sample_size"),
    ],
)
def test_invalid_arguments(op, operand, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, operand, **attrs)
