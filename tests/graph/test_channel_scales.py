"""Per-channel activation scales between a convolution and a depthwise convolution."""

import numpy as np
import pytest

from graph.builder import apply_passes
from qops.graph import pipeline

SCALES = np.float32([0.002, 0.01, 0.02, 0.05])


def run_block(builder, activate, zero_points, group_width=1):
    """Optimize the block, and compare its output with that of the unoptimized graph."""
    x = builder.add_float_input(2, 6, 7, 7).add_qdq()
    expanded = x.Conv(builder.add_quantized_weight(4, 6, 1, 1)[0], builder.make_gaussian(4))
    quantized = activate(expanded).QuantizeLinear(SCALES, zero_points, axis=1)
    weight, _ = builder.add_quantized_weight(8, group_width, 3, 3)
    y = quantized.DequantizeLinear(SCALES, zero_points, axis=1).Conv(
        weight, builder.make_gaussian(8), group=4 // group_width, pads=[1] * 4
    )
    return apply_passes(y, *pipeline.get_passes(per_token=False, quantize=False), tolerance=1e-5)


@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(100), np.int8(-20)])
def test_both_convolutions_run_in_8_bits(builder, zero_point):
    result = run_block(builder, lambda x: x.Relu(), np.full(4, zero_point))
    assert result.ops == ["Conv", "Conv"]
    assert result.nodes[1].attrs["weight"].dtype == np.int8


def test_finite_upper_bound_keeps_the_quantize_node(builder):
    result = run_block(builder, lambda x: x.Clip(0.0, 0.3), np.zeros(4, np.uint8))
    assert result.ops == ["Conv", "QuantizeLinear", "Conv"]


@pytest.mark.parametrize(("zero_points", "group_width"), [([0, 9, 0, 0], 1), ([0] * 4, 2)])
def test_other_forms_stay_float(builder, zero_points, group_width):
    result = run_block(builder, lambda x: x.Relu(), np.uint8(zero_points), group_width)
    assert result.nodes[-1].attrs["weight"].dtype == np.float32
