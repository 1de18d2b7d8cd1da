"""The models and inputs that are timed."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

MODEL_TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenetv2_100": "MobileNetV2",
    "mobilenetv3_large_100": "MobileNetV3-Large",
    "efficientnet_b0": "EfficientNet-B0",
    "unet": "U-Net",
    "minilm": "MiniLM",
    "distilbert": "DistilBERT",
}
TEXT_INPUT_NAMES = {
    "minilm": ["input_ids", "attention_mask", "token_type_ids"],
    "distilbert": ["input_ids", "attention_mask"],
}
DEFAULT_IMAGE_SIZE = (224, 224)


@dataclass(frozen=True)
class ModelCase:
    """`size` is (height, width) for an image model and (token_count,) for a text model."""

    model: str
    batch_size: int = 1
    size: tuple[int, ...] = DEFAULT_IMAGE_SIZE
    is_float: bool = False

    @property
    def is_text(self):
        return self.model in TEXT_INPUT_NAMES

    @property
    def formats(self):
        """The file suffixes, as model_files.py defines them, on which qops is timed."""
        if self.is_float:
            return ["f32"]
        return ["dyn"] if self.is_text else ["qdq", "qop"]

    def __str__(self):
        if (self.batch_size, self.size) == (1, DEFAULT_IMAGE_SIZE):
            return MODEL_TITLES[self.model]
        return f"{MODEL_TITLES[self.model]} {'x'.join(map(str, (self.batch_size, *self.size)))}"

    def make_feed(self, model_directory):
        if self.is_text:
            token_ids = np.random.default_rng(0).integers(
                2000, 25000, (self.batch_size, *self.size)
            )
            arrays = token_ids, np.ones_like(token_ids), np.zeros_like(token_ids)
            return dict(zip(TEXT_INPUT_NAMES[self.model], arrays, strict=False))
        images = np.load(model_directory / "images.npy")
        shape = (self.batch_size, 3, *self.size)
        wrapped_indices = [
            np.arange(extent) % source_extent
            for extent, source_extent in zip(shape, images.shape, strict=True)
        ]
        return {"input": np.ascontiguousarray(images[np.ix_(*wrapped_indices)])}

    def prepare_model_file(self, config, model_format):
        """Return the model's path. A non-default image size needs a reshaped temporary copy."""
        path = config.model_directory / f"{self.model}.{model_format}.onnx"
        if self.is_text or self.size == DEFAULT_IMAGE_SIZE:
            return path
        model = onnx.load(path)
        height, width = model.graph.input[0].type.tensor_type.shape.dim[2:]
        height.dim_value, width.dim_value = self.size
        del model.graph.value_info[:]
        onnx.save(onnx.shape_inference.infer_shapes(model), config.scratch_directory / path.name)
        return config.scratch_directory / path.name


MAIN_CASES = [
    ModelCase("resnet18"),
    ModelCase("resnet50"),
    ModelCase("mobilenetv2_100"),
    ModelCase("mobilenetv3_large_100"),
    ModelCase("minilm", 1, (16,)),
    ModelCase("minilm", 1, (128,)),
    ModelCase("minilm", 16, (128,)),
]
FLOAT_CASES = [replace(case, is_float=True) for case in [*MAIN_CASES, ModelCase("unet")]]
EXTRA_CASES = [
    ModelCase("resnet18", 8),
    ModelCase("mobilenetv2_100", 8),
    ModelCase("resnet50", 1, (193, 257)),
    ModelCase("mobilenetv3_large_100", 1, (193, 257)),
    ModelCase("efficientnet_b0"),
    ModelCase("distilbert", 1, (128,)),
    ModelCase("distilbert", 8, (45,)),
]
