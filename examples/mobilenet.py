"""MobileNetV2 from timm's published weights, calibrated and quantized with qops operators alone."""

from dataclasses import dataclass

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import qops
from classification import preprocess_photo

# The first block of each of these stages has stride 2.
STRIDED_STAGES = {1, 2, 3, 5}
RELU6 = (0.0, 6.0)


@dataclass
class Conv:
    """A convolution with its batch norm folded in.

    `residual_index` is the index of the earlier convolution whose input is added to the output.
    """

    weight: np.ndarray | qops.QTensor
    bias: np.ndarray
    stride: int = 1
    clamp: tuple[float, float] | None = RELU6
    residual_index: int | None = None
    # Calibration chooses these, for the result before and after the residual is added.
    out_params: qops.QParams | None = None
    sum_params: qops.QParams | None = None

    @property
    def groups(self):
        return self.weight.shape[0] if self.weight.shape[1] == 1 else 1

    @property
    def padding(self):
        return self.weight.shape[2] // 2

    def build_layer(self):
        return qops.Conv2d(
            self.weight, self.bias, stride=self.stride, padding=self.padding, groups=self.groups
        )


@dataclass
class Network:
    input_params: qops.QParams
    convs: list[Conv]
    classifier_weight: qops.QTensor
    classifier_bias: np.ndarray


def load_float_convs(weights):
    def load_conv(name, norm_name, prefix="", **options):
        def get_norm_parameter(parameter_name):
            return weights[f"{prefix}{norm_name}.{parameter_name}"]

        norm_scale = get_norm_parameter("weight") / np.sqrt(
            get_norm_parameter("running_var") + 1e-5
        )
        weight = weights[f"{prefix}{name}.weight"] * norm_scale[:, None, None, None]
        return Conv(
            weight,
            get_norm_parameter("bias") - get_norm_parameter("running_mean") * norm_scale,
            **options,
        )

    convs = [
        load_conv("conv_stem", "bn1", stride=2),
        load_conv("conv_dw", "bn1", "blocks.0.0."),
        load_conv("conv_pw", "bn2", "blocks.0.0.", clamp=None),
    ]
    for stage, block_count in enumerate([2, 3, 4, 3, 3, 1], start=1):
        for block in range(block_count):
            prefix = f"blocks.{stage}.{block}."
            stride = 2 if block == 0 and stage in STRIDED_STAGES else 1
            convs += [
                load_conv("conv_pw", "bn1", prefix),
                load_conv("conv_dw", "bn2", prefix, stride=stride),
                load_conv(
                    "conv_pwl",
                    "bn3",
                    prefix,
                    clamp=None,
                    residual_index=len(convs) if block else None,
                ),
            ]
    return [*convs, load_conv("conv_head", "bn2")]


def quantize_weight(weight):
    return qops.quantize(weight, qops.choose_qparams(weight, np.int8, axis=0, symmetric=True))


def build_quantized_network():
    """Quantize the weights, and calibrate each activation's range on three sample photos."""
    weights = load_file(hf_hub_download("timm/mobilenetv2_100.ra_in1k", "model.safetensors"))
    photos = skimage.data.astronaut(), skimage.data.coffee(), skimage.data.rocket()
    values = [np.concatenate([preprocess_photo(photo) for photo in photos])]
    convs = load_float_convs(weights)
    for conv in convs:
        y = conv.build_layer()(values[-1], clamp=conv.clamp)
        conv.weight, conv.out_params = quantize_weight(conv.weight), qops.choose_qparams(y)
        if conv.residual_index is not None:
            y += values[conv.residual_index]
            conv.sum_params = qops.choose_qparams(y)
        values.append(y)
    classifier = quantize_weight(weights["classifier.weight"]), weights["classifier.bias"]
    return Network(qops.choose_qparams(values[0]), convs, *classifier)
