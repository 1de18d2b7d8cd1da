import pickle

import numpy as np
import pytest

import qops
from operators import block_reference
from operators.block_reference import make_random_blocks, multiply_in_int8, pack_levels
from operators.support import (
    LAYOUTS,
    assert_arrays_equal,
    check_on_all_targets,
    copy_next_to_guard_page,
    make_random_floats,
)
from qops import BlockQTensor, Linear, QParams, quantize_blocks

for_each_bit_width = pytest.mark.parametrize("bits", [2, 4, 8])
for_each_symmetry = pytest.mark.parametrize("symmetric", [True, False])


def make_weight(blocks, depth, bits, block_size, symmetric):
    levels, scales, zero_points = blocks
    return BlockQTensor(
        pack_levels(levels, bits),
        scales,
        None if symmetric else zero_points,
        shape=(len(levels), depth),
        bits=bits,
        block_size=block_size,
    )


def check_product(x, blocks, bits, block_size, symmetric, bias=None):
    weight = make_weight(blocks, x.shape[1], bits, block_size, symmetric)
    expected = multiply_in_int8(x, *blocks, block_size, bias)
    guarded_x = copy_next_to_guard_page(x)
    check_on_all_targets(lambda: Linear(weight, bias)(guarded_x), expected)


@for_each_symmetry
@for_each_bit_width
@pytest.mark.parametrize("block_size", [16, 32, 256])
def test_quantize_blocks_matches_the_reference(rng, bits, block_size, symmetric):
    weight = make_random_floats(rng, (7, 300))
    weight[0], weight[1], weight[2] = 0, np.abs(weight[1]), -np.abs(weight[2])
    weight[3] *= np.float32(1e-44)
    weight[4, :2] = 3e38, -3e38
    levels, scales, zero_points = block_reference.quantize_weight(
        weight, bits, block_size, symmetric
    )
    result = quantize_blocks(weight, bits=bits, block_size=block_size, symmetric=symmetric)
    assert (result.shape, result.bits, result.block_size) == ((7, 300), bits, block_size)
    assert_arrays_equal(result.data, pack_levels(levels, bits))
    assert_arrays_equal(result.scales, scales)
    if symmetric:
        assert result.zero_points is None
    else:
        assert_arrays_equal(result.zero_points, zero_points)
    with np.errstate(over="ignore"):
        expected = block_reference.dequantize_weight(levels, scales, zero_points, block_size)
    assert_arrays_equal(qops.dequantize(result), expected[:, :300])


@for_each_symmetry
@for_each_bit_width
def test_quantization_error_is_at_most_one_scale(rng, bits, symmetric):
    weight = make_random_floats(rng, (9, 64))
    result = quantize_blocks(weight, bits=bits, symmetric=symmetric)
    bound = np.abs(result.scales).repeat(32, axis=1) * 1.001
    assert (np.abs(qops.dequantize(result) - weight) <= bound).all()


@for_each_symmetry
@for_each_bit_width
@pytest.mark.parametrize("block_size", [16, 32, 64, 128, 256])
def test_products_of_every_format(rng, bits, block_size, symmetric):
    depth = 2 * block_size + 5
    blocks = make_random_blocks(rng, (41, depth), bits, block_size, symmetric)
    x, bias = make_random_floats(rng, (13, depth)), make_random_floats(rng, 41)
    check_product(x, blocks, bits, block_size, symmetric, bias)


@pytest.mark.parametrize(
    ("row_count", "depth", "column_count"),
    [(1, 1, 1), (2, 31, 15), (3, 32, 17), (5, 33, 32), (7, 96, 33), (1, 512, 700), (211, 160, 130)],
)
def test_row_and_column_tails(rng, row_count, depth, column_count):
    blocks = make_random_blocks(rng, (column_count, depth), 4, 32, True)
    check_product(make_random_floats(rng, (row_count, depth)), blocks, 4, 32, True)


@for_each_symmetry
@for_each_bit_width
@pytest.mark.parametrize("block_size", [32, 256])
def test_extreme_operands_do_not_saturate(rng, bits, block_size, symmetric):
    levels, scales, zero_points = make_random_blocks(rng, (4, 256), bits, block_size, symmetric)
    levels[:2], levels[2:] = 2**bits - 1, 0
    if not symmetric:
        zero_points[::2], zero_points[1::2] = 0, 2**bits - 1
    x = np.float32([[1], [-1], [1], [-1], [1]]).repeat(256, axis=1)
    check_product(x, (levels, scales, zero_points), bits, block_size, symmetric)


def test_zero_tiny_and_huge_activations(rng):
    x = make_random_floats(rng, (5, 64)) * np.float32([[0], [1e-44], [1e-37], [1e-35], [1e36]])
    check_product(x, make_random_blocks(rng, (9, 64), 4, 32, True), 4, 32, True)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_activation_makes_only_its_row_nan(rng, isa, value):
    layer = Linear(quantize_blocks(make_random_floats(rng, (20, 64))))
    x = make_random_floats(rng, (5, 64))
    expected = layer(x)
    x[[1, 4], 37], expected[[1, 4]] = value, np.nan
    assert_arrays_equal(layer(x), expected)


@for_each_bit_width
def test_single_rows_are_bit_identical_to_a_batch(rng, isa, bits):
    layer = Linear(quantize_blocks(make_random_floats(rng, (70, 200)), bits=bits))
    x = make_random_floats(rng, (27, 200))
    assert_arrays_equal(np.stack([layer(row) for row in x]), layer(x))


@pytest.mark.parametrize("copy_array", LAYOUTS)
def test_memory_order_does_not_change_the_result(rng, copy_array):
    weight, x = make_random_floats(rng, (20, 70)), make_random_floats(rng, (2, 2, 3, 70))
    expected = Linear(quantize_blocks(weight, symmetric=False))(x)
    blocks = quantize_blocks(copy_array(weight[None, None])[0, 0], symmetric=False)
    arrays = (
        copy_array(a[None, None])[0, 0] for a in (blocks.data, blocks.scales, blocks.zero_points)
    )
    copied = BlockQTensor(*arrays, shape=blocks.shape)
    assert_arrays_equal(qops.dequantize(copied), qops.dequantize(blocks))
    assert_arrays_equal(Linear(copied)(copy_array(x)), expected)


def test_clamp_out_and_out_params(rng, isa):
    layer = Linear(quantize_blocks(make_random_floats(rng, (19, 40))))
    x, out = make_random_floats(rng, (6, 40)), np.empty((6, 19), np.float32)
    y, params = layer(x), QParams(0.1, 128)
    assert layer(x, clamp=(-1, 2), out=out) is out
    assert_arrays_equal(out, y.clip(-1, 2))
    assert_arrays_equal(layer(x, params), qops.quantize(y, params))


@pytest.mark.parametrize(("row_count", "depth", "column_count"), [(0, 8, 3), (5, 0, 3), (5, 8, 0)])
def test_empty_operands(isa, row_count, depth, column_count):
    weight, bias = np.ones((column_count, depth), np.float32), np.ones(column_count, np.float32)
    y = Linear(quantize_blocks(weight), bias)(np.ones((row_count, depth), np.float32))
    assert_arrays_equal(y, np.ones((row_count, column_count), np.float32))


@for_each_symmetry
def test_a_layer_copies_its_weight_and_pickles(rng, symmetric):
    weight = quantize_blocks(make_random_floats(rng, (9, 70)), block_size=64, symmetric=symmetric)
    layer, x = Linear(weight, make_random_floats(rng, 9)), make_random_floats(rng, (3, 70))
    expected = layer(x)
    weight.data[:] = 0
    restored = pickle.loads(pickle.dumps(layer))
    assert_arrays_equal(restored(x), expected)
    assert repr(restored) == "<qops.Linear: 4 bits [9, 70]>"
    assert repr(restored.weight) == "<qops.BlockQTensor: 4 bits [9, 70], blocks of 64>"
    with pytest.raises(pickle.UnpicklingError, match="format 99"):
        weight.__setstate__(weight.__getstate__() | {"format": 99})


def test_invalid_arguments_name_the_cause():
    weight = np.ones((2, 40), np.float32)
    blocks = quantize_blocks(weight)
    data, scales, shape = blocks.data, blocks.scales, blocks.shape
    zero_points = np.full((2, 2), 16, np.uint8)
    for message, call in {
        "bits must be 2, 4 or 8, not 3": lambda: quantize_blocks(weight, bits=3),
        "block_size must be .*, not 48": lambda: quantize_blocks(weight, block_size=48),
        "weight must be finite": lambda: quantize_blocks(weight * np.nan),
        r"weight must have shape \[out, in\]": lambda: quantize_blocks(weight[0]),
        "data must have shape": lambda: BlockQTensor(data[:, 1:], scales, shape=shape),
        "data has 2 rows": lambda: BlockQTensor(data, scales, shape=(3, 40)),
        "shape must be": lambda: BlockQTensor(data, scales, shape=40),
        "scales must have shape": lambda: BlockQTensor(data, scales[0], shape=shape),
        "zero_points must be below 16": lambda: BlockQTensor(
            data, scales, zero_points, shape=shape
        ),
        "x must have shape": lambda: Linear(blocks)(weight[:, 1:]),
        "x must be float32": lambda: Linear(blocks)(qops.quantize(weight, QParams(1))),
        "bias must be float32": lambda: Linear(blocks, np.int32([1, 2])),
        "not a BlockQTensor": lambda: qops.Conv2d(blocks),
        "out must be None": lambda: qops.dequantize(blocks, out=weight),
        "use qops.dequantize": lambda: np.asarray(blocks),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
