"""Resize, against ONNX's reference evaluator and NumPy."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from nodes.harness import check_node, make_int64, make_random, run_node

COORDINATE_MODES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
X = make_random((1, 2, 5, 6))


def check_against_onnx_reference(x, roi=None, scales=None, sizes=None, **attrs):
    feed = {"x": x, "roi": roi, "scales": scales, "sizes": sizes}
    names = [name if array is not None else "" for name, array in feed.items()]
    evaluator = ReferenceEvaluator(helper.make_node("Resize", names, ["y"], **attrs))
    (expected,) = evaluator.run(None, {name: feed[name] for name in names if name})
    check_node("Resize", list(feed.values()), expected, atol=5e-6, **attrs)


@pytest.mark.parametrize("coordinate_mode", COORDINATE_MODES)
@pytest.mark.parametrize(
    "attrs",
    [
        *(
            {"nearest_mode": m}
            for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        ),
        {"mode": "linear"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ],
    ids=lambda attrs: "-".join(map(str, attrs.values())),
)
def test_modes(coordinate_mode, attrs):
    check_against_onnx_reference(
        X, sizes=make_int64(1, 2, 10, 3), coordinate_transformation_mode=coordinate_mode, **attrs
    )
    scales = np.float32([1, 1, 0.75, 1.375])
    check_against_onnx_reference(
        X, scales=scales, coordinate_transformation_mode=coordinate_mode, **attrs
    )


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(policy):
    check_against_onnx_reference(
        X, sizes=make_int64(8, 9), axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop_with_extrapolation(mode):
    check_against_onnx_reference(
        X,
        np.float32([0, 0, -0.3, 0.4, 1, 1, 0.8, 1.3]),
        sizes=make_int64(1, 2, 5, 4),
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=10.0,
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
@pytest.mark.parametrize("shape", [(2, 35, 29, 31), (1, 3, 1, 1), (0, 3, 2, 2)])
def test_nearest_repeats_pixels(dtype, shape):
    x = make_random(shape, dtype)
    check_node("Resize", [x, None, np.float32([1, 1, 3, 2])], x.repeat(3, 2).repeat(2, 3))


def make_interpolation_matrix(input_size, output_size):
    positions = (np.arange(output_size) + 0.5) * input_size / output_size - 0.5
    return np.stack(
        [np.interp(positions, np.arange(input_size), row) for row in np.eye(input_size)]
    )


@pytest.mark.parametrize("shape", [(2, 35, 29, 31), (1, 3, 1, 1), (1, 1, 100, 7)])
def test_linear_on_larger_images(shape):
    x = make_random(shape)
    expected = (
        make_interpolation_matrix(shape[2], 50).T @ x @ make_interpolation_matrix(shape[3], 67)
    )
    check_node(
        "Resize",
        [x, None, None, make_int64(*shape[:2], 50, 67)],
        expected,
        atol=3e-5,
        mode="linear",
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_interpolated_8_bit_values_are_rounded_and_saturated(dtype):
    x, scales = make_random((1, 3, 9, 9), dtype), np.float32([1, 1, 2, 2])
    float_result = run_node("Resize", x.astype(np.float32), None, scales, mode="cubic")
    expected = np.rint(float_result).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert (expected != np.rint(float_result)).any()
    np.testing.assert_array_equal(run_node("Resize", x, None, scales, mode="cubic"), expected)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X], "exactly one"),
        ([X, None, np.ones(4, np.float32), make_int64(1, 2, 5, 6)], "exactly one"),
        ([X, None, np.float32([2, 2])], "for 4 axes"),
        *(([X, None, np.float32([1, 1, 1, s])], "cannot scale") for s in (0, -1, np.nan, np.inf)),
        ([X, None, None, make_int64(1, 2, -1, 6)], "negative"),
        ([X, None, None, make_int64(1, 2, 2**40, 2**40)], "too large"),
        ([X[:0], None, None, make_int64(1, 2, 5, 6)], "no elements"),
    ],
)
def test_invalid_arguments(inputs, message):
    with pytest.raises(ValueError, match=message):
        run_node("Resize", *inputs)
