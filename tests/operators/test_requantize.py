import itertools

import numpy as np
import pytest

import qops
from operators import reference
from operators.support import (
    LENGTHS,
    QUANTIZED_DTYPES,
    assert_arrays_equal,
    check_on_all_targets,
    choose_saturating_params,
    make_random_bytes,
    make_random_floats,
    make_random_params,
)
from qops import QParams

VARIANTS = list(itertools.product(["TENSOR", "GROUP", "OUT_CHANNEL"], *[[False, True]] * 4))


class GroupedProduct:
    """A grouped A @ B, as requantize's arguments and as zero-point-corrected accumulators."""

    def __init__(self, rng, shape, granularity, groups=1, a_symmetric=False, b_symmetric=False):
        row_count, depth, column_count = shape
        a = make_random_bytes(rng, (groups, row_count, depth), np.uint8).astype(np.int64)
        b = make_random_bytes(rng, (groups, depth, column_count // groups), np.int8).astype(
            np.int64
        )
        scale_count = {"TENSOR": 1, "GROUP": groups, "OUT_CHANNEL": column_count}[granularity]
        self.a_params = QParams(0.03, 0 if a_symmetric else int(rng.integers(1, 256)))
        scales = rng.uniform(0.01, 0.02, scale_count)
        zero_points = rng.choice([-128, -5, 3, 127], scale_count) * (not b_symmetric)
        self.b_params = (
            QParams(scales[0], zero_points[0], np.int8)
            if granularity == "TENSOR"
            else QParams(scales, zero_points, np.int8, axis=1)
        )
        centered_b = b - np.repeat(zero_points, column_count // scale_count).reshape(groups, 1, -1)
        self.acc = np.hstack(a @ b).astype(np.int32)
        self.accumulators = np.hstack((a - self.a_params.zero_point) @ centered_b)
        self.scale = self.a_params.scale * np.repeat(
            np.float32(scales), column_count // scale_count
        )
        self.options = {
            "row_offsets": None if b_symmetric else a.sum(axis=2).T.astype(np.int32),
            "col_offsets": None if a_symmetric else centered_b.sum(axis=1).ravel().astype(np.int32),
            "groups": groups,
        }

    def requantize(self, out_params=None, **options):
        return qops.requantize(
            self.acc, self.a_params, self.b_params, out_params, **self.options, **options
        )

    def check_all_outputs(self, bias=None, relu=False):
        float_result = reference.apply_output_stage(self.accumulators, self.scale)
        for out_params in (
            None,
            choose_saturating_params(float_result),
            choose_saturating_params(float_result, np.int8),
        ):
            clamp = reference.get_relu_clamp(relu)
            expected = reference.apply_output_stage(
                self.accumulators, self.scale, bias, out_params, clamp
            )
            check_on_all_targets(
                lambda: self.requantize(out_params, bias=bias, relu=relu), expected
            )


@pytest.mark.parametrize(
    ("granularity", "a_symmetric", "b_symmetric", "has_bias", "relu"), VARIANTS
)
def test_all_48_variants(rng, granularity, a_symmetric, b_symmetric, has_bias, relu):
    assert len(VARIANTS) == 48
    for groups in (3, 37) if granularity == "GROUP" else (1, 3):
        product = GroupedProduct(rng, (7, 20, 222), granularity, groups, a_symmetric, b_symmetric)
        biases = [10 * make_random_floats(rng, 222), rng.integers(-30000, 30000, 222, np.int32)]
        for bias in biases if has_bias else [None]:
            product.check_all_outputs(bias, relu)


def test_every_loop_tail(rng):
    for column_count in LENGTHS:
        GroupedProduct(rng, (3, 9, column_count), "OUT_CHANNEL").check_all_outputs(
            make_random_floats(rng, column_count)
        )


@pytest.mark.parametrize("shape", [(1, 4, 100_002), (20_001, 4, 6), (301, 4, 514)], ids=str)
def test_blocks_large_enough_for_threads(rng, shape):
    GroupedProduct(rng, shape, "GROUP", groups=2).check_all_outputs(
        make_random_floats(rng, shape[2]), relu=True
    )


def test_a_strided_block_writes_only_its_own_elements(rng, isa):
    product = GroupedProduct(rng, (9, 16, 70), "OUT_CHANNEL")
    accumulator_buffer = np.full((12, 100), 2**31 - 1, np.int32)
    accumulator_buffer[2:11, 5:75] = product.acc
    product.acc = accumulator_buffer[2:11, 5:75]
    for out_params, dtype in (None, np.float32), (make_random_params(rng, scale=1), np.uint8):
        output_buffer, expected = np.full((2, 11, 83), 77, dtype)
        expected[1:10, 3:73] = reference.apply_output_stage(
            product.accumulators, product.scale, out_params=out_params
        )
        product.requantize(out_params, out=output_buffer[1:10, 3:73])
        assert_arrays_equal(output_buffer, expected)


@pytest.mark.parametrize("dtype", QUANTIZED_DTYPES)
def test_ties_round_to_even(dtype):
    acc = np.arange(-300, 300, dtype=np.int32).reshape(6, 100)
    input_params, out_params = QParams(0.5), QParams(0.5, 33, dtype)
    expected = reference.saturate(np.rint(acc / 2) + 33, dtype)
    check_on_all_targets(
        lambda: qops.requantize(acc, input_params, input_params, out_params), expected
    )


@pytest.mark.parametrize("large_operand", ["acc", "row_offsets", "col_offsets", "bias"])
def test_sums_beyond_int32_do_not_wrap(rng, large_operand):
    shapes = {"acc": (6, 40), "row_offsets": 6, "col_offsets": 40, "bias": 40}
    arrays = {name: rng.integers(-9000, 9000, shape, np.int32) for name, shape in shapes.items()}
    arrays[large_operand] = rng.choice(
        np.int32([-(2**31), 2**31 - 1, 2**30, -12345]), shapes[large_operand]
    )
    acc = arrays.pop("acc")
    a_params, b_params = QParams(0.5, 255), QParams(0.25, -128, np.int8)
    accumulators = (
        acc - 255 * np.int64(arrays["col_offsets"]) + 128 * np.int64(arrays["row_offsets"])[:, None]
    )
    for out_params in (
        None,
        choose_saturating_params(
            reference.apply_output_stage(accumulators, np.float32(0.125), arrays["bias"])
        ),
    ):
        expected = reference.apply_output_stage(
            accumulators, np.float32(0.125), arrays["bias"], out_params
        )
        check_on_all_targets(
            lambda: qops.requantize(acc, a_params, b_params, out_params, **arrays), expected
        )


@pytest.mark.parametrize("tiny_scale", [1e20, 1.0, 1e-9, 1e-20, 1e-38, 1e-45])
def test_a_pruned_channel_keeps_its_bias(tiny_scale):
    acc, bias = np.int32([[0, 100, 0], [0, -100, 0]]), np.float32([3.0, 0.5, -2.0])
    b_params, out_params = (
        QParams([tiny_scale, 0.1, tiny_scale], 0, np.int8, axis=1),
        QParams(0.05, 100),
    )
    expected = np.uint8([[160, 130, 60], [160, 90, 60]])
    check_on_all_targets(
        lambda: qops.requantize(acc, QParams(0.1), b_params, out_params, bias=bias), expected
    )


@pytest.mark.parametrize("name", ["row_offsets", "col_offsets"])
def test_a_missing_offset_is_an_error(rng, name):
    product = GroupedProduct(rng, (2, 3, 4), "TENSOR")
    product.options[name] = None
    with pytest.raises(ValueError, match=name):
        product.requantize()


def test_offsets_may_be_numpy_sums(rng):
    a, b = make_random_bytes(rng, (3, 5), np.uint8), make_random_bytes(rng, (5, 4), np.int8)
    y = qops.requantize(
        qops.matmul_int(a, b),
        QParams(1.0, 7),
        QParams(1.0, -2, np.int8),
        row_offsets=a.sum(axis=1),
        col_offsets=b.sum(axis=0) + 5 * 2,
    )
    assert_arrays_equal(y, np.float32((np.int64(a) - 7) @ (np.int64(b) + 2)))
