"""Box selection, image sampling and window indices, against ONNX Runtime."""

import numpy as np
import pytest

from nodes.harness import check_node, make_int64, make_random, run_node
from onnx_models.model_helpers import make_single_node_model
from onnx_models.oracle import run_onnxruntime


def check_against_onnxruntime(op, inputs, atol=0.0, **attrs):
    (expected,) = run_onnxruntime(*make_single_node_model(op, inputs, **attrs))
    check_node(op, inputs, expected, atol=atol, **attrs)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize(
    ("limit", "iou_threshold", "score_threshold"),
    [
        (2**40, 0.5, None),
        (7, 0.05, 0.5),
        (300, 0, -1),
        (40, 1, 2),
        (0, 0.5, 0),
        (-1, 0.5, 0),
        (5, 0.5, 9),
    ],
)
def test_non_max_suppression(center_point_box, limit, iou_threshold, score_threshold):
    boxes, scores = make_random((2, 1003, 4)), np.round(make_random((2, 9, 1003), seed=1), 1)
    thresholds = [x if x is None else np.float32([x]) for x in (iou_threshold, score_threshold)]
    inputs = [boxes, scores, make_int64(min(limit, 2**31 - 1)), *thresholds]
    check_against_onnxruntime("NonMaxSuppression", inputs, center_point_box=center_point_box)


def test_non_max_suppression_with_nonfinite_scores_and_no_boxes():
    boxes, scores = np.zeros((1, 4, 4), np.float32), np.float32([[[np.nan, -np.inf, np.inf, 0]]])
    limit = make_int64(2**63 - 1)
    check_node("NonMaxSuppression", [boxes, scores, limit], [[0, 0, 2], [0, 0, 3], [0, 0, 1]])
    no_rows = np.zeros((0, 3), np.int64)
    check_node("NonMaxSuppression", [boxes, scores, limit, None, np.float32(np.inf)], no_rows)
    check_node("NonMaxSuppression", [boxes[:, :0], scores[..., :0], limit], no_rows)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode, padding_mode, align_corners):
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    shapes = [((2, 3, 5, 7), (2, 41, 67, 2)), ((2, 77, 6, 2), (2, 3, 7, 2))]
    if mode != "cubic":  # ONNX Runtime has no tricubic interpolation
        shapes += [((1, channels, 3, 4, 5), (1, 2, 3, 5, 3)) for channels in (2, 5)]
    for image_shape, grid_shape in shapes:
        inputs = [make_random(image_shape), make_random(grid_shape, seed=1)]
        check_against_onnxruntime("GridSample", inputs, atol=5e-5, **attrs)


@pytest.mark.parametrize("channel_count", [1, 9])
def test_grid_sample_with_nonfinite_values_and_one_pixel(channel_count):
    x = np.full((1, channel_count, 1, 1), np.inf, np.float32)
    grid = np.float32([[[[np.nan, 0], [0, np.inf], [-3e38, 0], [0, 9]]]])
    shape = (1, channel_count, 1, 4)
    check_node("GridSample", [x, grid], np.zeros(shape, np.float32))
    for padding_mode in "border", "reflection":
        attrs = {"padding_mode": padding_mode, "align_corners": 1}
        check_node("GridSample", [np.ones_like(x), grid], np.ones(shape, np.float32), **attrs)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 3, 150, 170), (2, 1, 3, 4, 5)])
def test_affine_grid(size, align_corners):
    inputs = [make_random((2, len(size) - 2, len(size) - 1)), make_int64(*size)]
    check_against_onnxruntime("AffineGrid", inputs, atol=1e-5, align_corners=align_corners)


@pytest.mark.parametrize("sampling_ratio", [0, 1, 9])
@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, transformation, sampling_ratio):
    rng = np.random.default_rng(0)
    corners = np.sort(rng.uniform(-8, 45, (40, 2, 2)), axis=1).reshape(40, 4).astype(np.float32)
    corners[0] = 4
    check_against_onnxruntime(
        "RoiAlign",
        [make_random((2, 77, 17, 19)), corners, rng.integers(0, 2, 40)],
        atol=2e-5,
        mode=mode,
        coordinate_transformation_mode=transformation,
        sampling_ratio=sampling_ratio,
        spatial_scale=0.5,
        output_height=3,
        output_width=5,
    )


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_with_many_samples_per_pixel(mode):
    inputs = [np.ones((1, 1, 4, 4), np.float32), np.float32([[0, 0, 4, 4]]), make_int64(0)]
    check_node(
        "RoiAlign", inputs, np.ones((1, 1, 1, 1)), rtol=1e-3, mode=mode, sampling_ratio=2**18
    )


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("shape", "attrs"),
    [
        ((2, 3, 19), {"kernel_shape": [3], "pads": [1, 2], "dilations": [2]}),
        ((2, 9, 40, 41), {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1}),
        ((1, 2, 5, 6), {"kernel_shape": [5, 6]}),
        ((2, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "pads": [1, 0, 1, 0, 2, 1]}),
    ],
)
def test_max_pool_indices(shape, attrs, dtype, storage_order):
    x = np.random.default_rng(0).integers(1, 9, shape).astype(dtype)  # with many ties
    attrs = attrs | {"storage_order": storage_order}
    expected = run_onnxruntime(
        *make_single_node_model("MaxPool", [x], outputs="y indices", **attrs)
    )
    check_node("MaxPoolWithIndices", [x], expected, output_count=2, **attrs)


@pytest.mark.parametrize(
    ("image_shape", "block_shape", "block_count", "attrs"),
    [
        ([9], [3], 7, {}),
        ([60, 70], [3, 2], 30 * 23, {"strides": [2, 3], "pads": [1, 0, 1, 0]}),
        ([2, 5], [2, 2], 8 * 4, {"dilations": [1, 3], "pads": [4, 1, 3, 1]}),
        ([3, 4, 5], [2, 1, 3], 2 * 4 * 3, {}),
    ],
)
def test_col2im(image_shape, block_shape, block_count, attrs):
    columns = make_random((2, 3 * np.prod(block_shape), block_count))
    inputs = [columns, make_int64(*image_shape), make_int64(*block_shape)]
    check_against_onnxruntime("Col2Im", inputs, atol=1e-6, **attrs)


IMAGE, BOXES, SCORES = make_random((1, 2, 3, 3)), make_random((1, 3, 4)), make_random((1, 2, 3))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("NonMaxSuppression", [BOXES, SCORES[..., :2]], "boxes and scores must be"),
        ("NonMaxSuppression", [BOXES, SCORES, 1, np.float32(1.5)], "iou_threshold .* not 1.5"),
        ("GridSample", [IMAGE, make_random((1, 2, 2, 3))], "does not fit x"),
        ("GridSample", [IMAGE[..., :0], make_random((1, 2, 2, 2))], "pixels"),
        ("AffineGrid", [make_random((1, 2, 2)), [1, 1, 2, 2]], "does not fit size"),
        ("RoiAlign", [IMAGE, BOXES[0], [0, 0, 1]], "index 1 is out of range"),
        ("RoiAlign", [IMAGE, BOXES[0], [0, 0]], "rois and batch_indices"),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1, 1e30]]), [0]], "at most 1048576 samples"),
        ("RoiAlign", [IMAGE, np.float32([[0, np.nan, 1, 1]]), [0]], "must be finite"),
        ("Col2Im", [SCORES, [9], [2]], "has 8 blocks"),
    ],
)
def test_invalid_arguments(op, inputs, message):
    with pytest.raises(ValueError, match=message):
        run_node(op, *map(np.asarray, inputs))
