"""Download or build the benchmarks' models, skipping those that DIRECTORY already has.

    python benchmarks/model_files.py DIRECTORY [NAME ...]

NAME.f32.onnx is the float model. ONNX Runtime's quantizer makes an image model's NAME.qdq.onnx
(int8 activations) and NAME.qop.onnx (QOperator format, uint8 activations), and a text model's
NAME.dyn.onnx. The U-Net has only the float file.
"""

import argparse
import functools
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.numpy import load_file

import image_networks as networks

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1)
IMAGENET_STD = np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1)


def make_image_crops(seed, crop_count=16):
    """Return normalized random crops of the public-domain and CC0 photographs in scikit-image."""
    import skimage.data
    from PIL import Image

    rng, crops = np.random.default_rng(seed), []
    for name in np.resize(["astronaut", "chelsea", "coffee", "rocket"], crop_count):
        image = Image.fromarray(getattr(skimage.data, name)())
        crop_size = rng.uniform(0.6, 1) * min(image.size)
        x, y = rng.uniform(0, np.subtract(image.size, crop_size))
        crops.append(image.resize((224, 224), box=(x, y, x + crop_size, y + crop_size)))
    return np.ascontiguousarray(
        (np.float32(crops).transpose(0, 3, 1, 2) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    )


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, images):
        self._feeds = ({"input": image[None]} for image in images)

    def get_next(self):
        return next(self._feeds, None)


def quantize_image_model(path_stem, images):
    """Write the QDQ and QOperator files of the float model at `path_stem`.f32.onnx."""
    float_file = f"{path_stem}.f32.onnx"
    quantization.quant_pre_process(float_file, float_file, skip_symbolic_shape=True)
    for suffix, quant_format, activation_type in (
        ("qdq", "QDQ", "QInt8"),
        ("qop", "QOperator", "QUInt8"),
    ):
        quantization.quantize_static(
            float_file,
            f"{path_stem}.{suffix}.onnx",
            CalibrationReader(images),
            quant_format=quantization.QuantFormat[quant_format],
            activation_type=quantization.QuantType[activation_type],
            per_channel=True,
        )


def build_image_model(path_stem, weights_tag, stages=None):
    weights = load_file(
        hf_hub_download(f"timm/{path_stem.name}.{weights_tag}", "model.safetensors")
    )
    model = (
        networks.build_inverted_residual_network(weights, stages)
        if stages
        else networks.build_resnet(weights)
    )
    onnx.save(model, f"{path_stem}.f32.onnx")
    quantize_image_model(path_stem, make_image_crops(seed=0))


def build_unet(path_stem):
    onnx.save(networks.build_unet(), f"{path_stem}.f32.onnx")


def download_minilm(path_stem):
    files = {"dyn.onnx": "onnx/model_quantized.onnx", "f32.onnx": "onnx/model.onnx"}
    for suffix, file in (files | {"tokenizer.json": "tokenizer.json"}).items():
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), f"{path_stem}.{suffix}")


def export_distilbert(path_stem):
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(
                repository, attn_implementation="eager"
            )

        def forward(self, token_ids, mask):
            return self.model(input_ids=token_ids, attention_mask=mask).last_hidden_state

    repository, names = "distilbert/distilbert-base-uncased", ["input_ids", "attention_mask"]
    attention_mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    torch.onnx.export(
        Encoder().eval(),
        (attention_mask * 1000, attention_mask),
        f"{path_stem}.f32.onnx",
        input_names=names,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in [*names, "last_hidden_state"]},
        opset_version=17,
        dynamo=False,
    )
    quantization.quantize_dynamic(
        f"{path_stem}.f32.onnx", f"{path_stem}.dyn.onnx", per_channel=True
    )
    shutil.copyfile(hf_hub_download(repository, "tokenizer.json"), f"{path_stem}.tokenizer.json")


def _make_image_builder(weights_tag, stages=None):
    return functools.partial(build_image_model, weights_tag=weights_tag, stages=stages)


BUILDERS = {
    "resnet18": _make_image_builder("a1_in1k"),
    "resnet50": _make_image_builder("a1_in1k"),
    "mobilenetv2_100": _make_image_builder("ra_in1k", networks.MOBILENET_V2),
    "mobilenetv3_large_100": _make_image_builder("ra_in1k", networks.MOBILENET_V3),
    "efficientnet_b0": _make_image_builder("ra_in1k", networks.EFFICIENTNET),
    "unet": build_unet,
    "minilm": download_minilm,
    "distilbert": export_distilbert,
}


def ensure_models(model_directory, names):
    """Build the missing models. The float file is moved last, so an interrupted build reruns."""
    model_directory.mkdir(parents=True, exist_ok=True)
    if not (model_directory / "images.npy").exists():
        np.save(model_directory / "images.npy", make_image_crops(seed=1))
    for name in names:
        float_file = f"{name}.f32.onnx"
        if (model_directory / float_file).exists():
            continue
        print(f"Building {name} in {model_directory}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=model_directory) as scratch_directory:
            BUILDERS[name](Path(scratch_directory, name))
            for file in sorted(
                Path(scratch_directory).iterdir(), key=lambda file: file.name == float_file
            ):
                file.replace(model_directory / file.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("names", nargs="*", default=list(BUILDERS), help=", ".join(BUILDERS))
    arguments = parser.parse_args()
    if unknown_names := sorted(set(arguments.names) - set(BUILDERS)):
        parser.error(f"unknown model {', '.join(unknown_names)}; choose {', '.join(BUILDERS)}")
    ensure_models(arguments.model_directory, arguments.names)


if __name__ == "__main__":
    main()
