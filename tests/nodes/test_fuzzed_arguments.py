"""Fuzz the nodes: any arguments give either an exception or equal bytes on every target."""

import random

import numpy as np
import pytest

import qops
from nodes.harness import ALL_DTYPES, assert_bytes_equal, to_channels_last, to_strided
from qops import _core
from qops.graph.schemas import SCHEMAS

SEED_COUNT = 400
MAX_BYTES = 1 << 20
EXTREME_INTEGERS = [2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
EXTREME_FLOATS = [0, -0.0, -1, 1e-45, 1e-9, 1e9, 3e38, np.inf, -np.inf, np.nan]

# One letter per input: d is data, i indices, l a list of integers, n an integer scalar, f a list of
# floats and e a scalar of the data's dtype. The capital letters are in SHAPE_TEMPLATES.
SIGNATURES = {
    "Abs ArgMax ArgMin Cast DepthToSpace Flatten LogSoftmax Shape Sin Softmax": "d",
    "Gelu Sign SpaceToDepth Transpose": "d",
    "Add Div Equal Less Max Mod Pow PRelu RMSNormalization Xor": "dd",
    "Concat LayerNormalization Where": "ddd",
    "Expand ReduceL2 ReduceMax ReduceMean ReduceProd Reshape Split Squeeze Tile Unsqueeze": "dl",
    "CumSum TopK Trilu": "dn",
    "Gather GatherElements GatherND": "di",
    "ConstantOfShape": "l",
    "Pad": "dlel",
    "Range": "eee",
    "Resize": "dffl",
    "ScatterND": "did",
    "Slice": "dllll",
    "Acosh Atanh LogCumSumExp Multinomial NonZero Tan Unique": "d",
    "BitwiseAnd ShiftLeft ShiftRight": "dd",
    "RandomNormal RandomUniform": "l",
    "CumProd": "dn",
    "ScatterElements": "did",
    "AffineGrid": "TZ",
    "Col2Im": "CPP",
    "DFT": "Snn",
    "GridSample": "XG",
    "MaxPoolWithIndices": "X",
    "MelWeightMatrix": "nnnee",
    "NonMaxSuppression": "BVnee",
    "RoiAlign": "XRI",
    "STFT": "SnWn",
}
# The dtype and shape of inputs whose shapes must agree. A letter is an extent that the inputs of
# one case share, and a digit is a fixed extent.
SHAPE_TEMPLATES = {
    "B": (np.float32, "nk4"),
    "C": (np.float32, "nck"),
    "G": (np.float32, "nkc2"),
    "I": (np.int64, "k"),
    "P": (np.int64, "1"),
    "R": (np.float32, "k4"),
    "S": (np.float32, "nwc"),
    "T": (np.float32, "n23"),
    "V": (np.float32, "nck"),
    "W": (np.float32, "k"),
    "X": (np.float32, "nchw"),
    "Z": (np.int64, "4"),
}
INPUT_KINDS = {op: kinds for ops, kinds in SIGNATURES.items() for op in ops.split()}
MODES = {
    "Pad": ["constant", "edge", "reflect", "wrap"],
    "Resize": ["nearest", "linear", "cubic"],
    "DepthToSpace": ["DCR", "CRD"],
    "GridSample": ["linear", "nearest", "cubic"],
    "RoiAlign": ["avg", "max"],
}
BOOLEAN_ATTRIBUTES = (
    "allowzero antialias exclude_outside exclusive fmod keepdims largest reverse upper "
    "align_corners ceil_mode center_point_box inverse onesided sorted storage_order"
)
OUTPUT_COUNTS = {
    "LayerNormalization": 3,
    "Split": 2,
    "TopK": 2,
    "MaxPoolWithIndices": 2,
    "Unique": 4,
}


class ArgumentGenerator:
    """Draws mostly valid arguments, which pass the initial validation, and 8% outliers."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.dtype = self.rng.choice([np.float32] * 4 + ALL_DTYPES)
        self.shape = [
            self.draw_extent() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 8]))
        ]
        self.list_length = self.rng.choice([1, len(self.shape)])
        self.named_extents = {letter: self.draw_extent() for letter in "nchwk"}

    def draw_is_outlier(self):
        return self.rng.random() < 0.08

    def draw_extent(self):
        return self.rng.choice([0, 17] if self.draw_is_outlier() else [1, 2, 2, 3, 4])

    def draw_integer(self):
        return self.rng.choice(
            EXTREME_INTEGERS if self.draw_is_outlier() else [-2, -1, 0, 0, 1, 1, 2, 3]
        )

    def draw_float(self):
        return self.rng.choice(
            EXTREME_FLOATS if self.draw_is_outlier() else [0.3, 0.5, 1, 1, 1.7, 2]
        )

    def draw_array(self, shape, dtype):
        dtype = self.rng.choice(ALL_DTYPES) if self.draw_is_outlier() else dtype
        draw_element = self.draw_float if dtype == np.float32 else self.draw_integer
        x = np.resize(np.array([draw_element() for _ in range(7)]).astype(dtype), shape)
        broadcast_view = np.broadcast_to(x[..., :1], x.shape) if x.ndim else x
        return self.rng.choice([x, to_channels_last(x), to_strided(x), broadcast_view])

    def draw_input(self, kind):
        if kind in SHAPE_TEMPLATES:
            dtype, template = SHAPE_TEMPLATES[kind]
            shape = [int(self.named_extents.get(letter, letter)) for letter in template]
            shape = [self.draw_extent() if self.draw_is_outlier() else x for x in shape]
            return self.draw_array(shape, dtype)
        if kind in "di":
            shape = [
                self.draw_extent() if self.draw_is_outlier() else extent for extent in self.shape
            ]
            return self.draw_array(shape, self.dtype if kind == "d" else np.int64)
        shape = [self.list_length * self.rng.choice([1, 1, 2])] if kind in "lf" else []
        return self.draw_array(shape, {"e": self.dtype, "f": np.float32}.get(kind, np.int64))

    def draw_sampling_attributes(self, op):
        attrs = {name: self.draw_float() for name in ("high", "mean", "scale", "spatial_scale")}
        for name in "output_height", "output_width", "sample_size", "sampling_ratio":
            attrs[name] = abs(max(self.draw_integer(), -3))
        axis_count = 1 if op == "Col2Im" else 2
        for name, count in {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 2}.items():
            minimum = int(name != "pads")
            attrs[name] = [max(self.draw_integer(), minimum) for _ in range(count * axis_count)]
        return attrs | {
            "coordinate_transformation_mode": self.rng.choice(["half_pixel", "output_half_pixel"]),
            "padding_mode": self.rng.choice(["zeros", "border", "reflection"]),
            "reduction": self.rng.choice(["none", "add", "mul", "min", "max"]),
        }

    def draw_attributes(self, op):
        attrs = {name: self.rng.randrange(2) for name in BOOLEAN_ATTRIBUTES.split()}
        attrs |= {name: self.draw_integer() for name in ("axis", "blocksize", "start", "end")}
        coordinate_modes = ["half_pixel_symmetric", "align_corners", "tf_crop_and_resize"]
        attrs |= {
            "mode": self.rng.choice(MODES.get(op, ["CRD"])),
            "coordinate_transformation_mode": self.rng.choice(coordinate_modes),
            "keep_aspect_ratio_policy": self.rng.choice(["stretch", "not_larger", "not_smaller"]),
            "batch_dims": self.rng.choice([0, self.draw_integer()]),
            "to": self.rng.choice(
                ["float32", "uint8", "int8", "int32", "int64", "bool", "float16"]
            ),
        }
        if op != "Resize":
            attrs |= self.draw_sampling_attributes(op)
        return {name: value for name, value in attrs.items() if name in SCHEMAS[op].attributes}


def run_fuzz_case(op, seed):
    """Run `op` on the arguments drawn from `seed`, and return whether it accepted them."""
    generator, kinds = ArgumentGenerator(seed), INPUT_KINDS[op]
    arrays = [generator.draw_input(kind) for kind in kinds]
    input_ids, output_ids = (
        list(range(len(arrays))),
        [5 + i for i in range(OUTPUT_COUNTS.get(op, 1))],
    )
    node_input_ids = [i if i == 0 or generator.rng.random() < 0.8 else -1 for i in input_ids]
    definition, results = _core.ProgramDefinition(input_ids, output_ids), []
    try:
        definition.add_step(op, "", node_input_ids, output_ids, generator.draw_attributes(op), {})
        executable = _core.Executable(definition)
        for isa in qops.available_isas():
            qops.set_isa(isa)
            results.append(executable.run(arrays, None, 1, max_allocation_bytes=MAX_BYTES))
    except (ValueError, TypeError, MemoryError):
        assert not results, seed
        return False
    for target_results in results[1:]:
        for result, reference in zip(target_results, results[0], strict=True):
            assert_bytes_equal(result, reference)
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", INPUT_KINDS)
def test_random_arguments(op):
    accepted = [run_fuzz_case(op, seed) for seed in range(SEED_COUNT)]
    assert any(accepted)
