"""Build float ONNX graphs: timm's image classifiers from their published weights, and a U-Net."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# For each stage of inverted residual blocks: its first block's stride, and its activation.
MOBILENET_V2 = [(stride, "Relu6") for stride in (1, 2, 2, 2, 1, 2, 1)]
MOBILENET_V3 = [(1, "Relu"), (2, "Relu"), (2, "Relu"), *((s, "HardSwish") for s in (2, 1, 2))]
EFFICIENTNET = [(stride, "Silu") for stride, _ in MOBILENET_V2]


class NetworkBuilder:
    """Adds nodes that take their weights from a state dictionary."""

    def __init__(self, weights):
        self.weights, self._nodes, self._constants = weights, [], {}

    def has_layer(self, layer):
        return f"{layer}.weight" in self.weights

    def add_node(self, name, op, *inputs, **attributes):
        self._nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def add_parameters(self, layer, *suffixes):
        names = [f"{layer}.{suffix}" for suffix in suffixes if f"{layer}.{suffix}" in self.weights]
        self._constants |= {name: self.weights[name] for name in names}
        return names

    def add_conv(self, x, layer, norm_layer=None, activation=None, stride=1):
        output_channels, group_channels, kernel_size, _ = self.weights[f"{layer}.weight"].shape
        attributes = {"strides": [stride] * 2, "pads": [kernel_size // 2] * 4}
        attributes["group"] = output_channels if group_channels == 1 else 1
        x = self.add_node(
            layer, "Conv", x, *self.add_parameters(layer, "weight", "bias"), **attributes
        )
        if norm_layer:
            norm_parameters = self.add_parameters(
                norm_layer, "weight", "bias", "running_mean", "running_var"
            )
            x = self.add_node(norm_layer, "BatchNormalization", x, *norm_parameters)
        return self.add_activation(x, activation) if activation else x

    def add_activation(self, x, activation):
        name = f"{x}.{activation}"
        if activation == "Relu6":
            self._constants |= {"zero": np.float32(0), "six": np.float32(6)}
            return self.add_node(name, "Clip", x, "zero", "six")
        if activation in ("Silu", "HardSwish"):
            gate = self.add_activation(x, "Sigmoid" if activation == "Silu" else "HardSigmoid")
            return self.add_node(name, "Mul", x, gate)
        return self.add_node(
            name, activation, x, **({"alpha": 1 / 6} if activation == "HardSigmoid" else {})
        )

    def add_global_pool(self, x):
        return self.add_node("pool", "GlobalAveragePool", x)

    def add_classifier(self, x, layer):
        """Append Flatten and Gemm to `x`, and return the finished model."""
        features = self.add_node("features", "Flatten", x)
        self.add_node(
            "logits", "Gemm", features, *self.add_parameters(layer, "weight", "bias"), transB=1
        )
        return self.make_model("logits", ["batch", len(self.weights[f"{layer}.weight"])])

    def make_model(self, output_name, output_shape):
        image = helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, 224, 224])
        output = helper.make_tensor_value_info(output_name, TensorProto.FLOAT, output_shape)
        constants = [numpy_helper.from_array(np.asarray(x), k) for k, x in self._constants.items()]
        graph = helper.make_graph(self._nodes, "network", [image], [output], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def enumerate_blocks(self, stage, layer):
        """Enumerate the name prefixes of the blocks of `stage`, while they contain `layer`."""
        prefixes = (f"{stage}.{index}." for index in itertools.count())
        return enumerate(
            itertools.takewhile(lambda prefix: self.has_layer(prefix + layer), prefixes)
        )


def build_resnet(weights):
    builder = NetworkBuilder(weights)
    x = builder.add_conv("input", "conv1", "bn1", "Relu", stride=2)
    x = builder.add_node("maxpool", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        for index, block in builder.enumerate_blocks(f"layer{stage}", "conv1"):
            stride = 2 if stage > 1 and index == 0 else 1
            conv_count = 2 + builder.has_layer(f"{block}conv3")
            y = x
            for i in range(1, conv_count + 1):
                options = ("Relu" if i < conv_count else None, stride if i == conv_count - 1 else 1)
                y = builder.add_conv(y, f"{block}conv{i}", f"{block}bn{i}", *options)
            if builder.has_layer(f"{block}downsample.0"):
                x = builder.add_conv(
                    x, f"{block}downsample.0", f"{block}downsample.1", stride=stride
                )
            x = builder.add_activation(builder.add_node(f"{block}sum", "Add", y, x), "Relu")
    return builder.add_classifier(builder.add_global_pool(x), "fc")


def build_inverted_residual_network(weights, stages):
    """Build MobileNetV2, MobileNetV3 or EfficientNet."""
    builder, stem_activation = NetworkBuilder(weights), stages[-1][1]
    x = builder.add_conv("input", "conv_stem", "bn1", stem_activation, 2)
    channels = len(weights["conv_stem.weight"])
    for stage, (first_stride, activation) in enumerate(stages):
        for index, block in builder.enumerate_blocks(f"blocks.{stage}", "conv_dw"):
            stride = first_stride if index == 0 else 1
            has_expansion = builder.has_layer(f"{block}conv_pwl")
            norm_layers = (f"{block}bn{i}" for i in (1, 2, 3))
            y = (
                builder.add_conv(x, f"{block}conv_pw", next(norm_layers), activation)
                if has_expansion
                else x
            )
            y = builder.add_conv(y, f"{block}conv_dw", next(norm_layers), activation, stride)
            if builder.has_layer(f"{block}se.conv_reduce"):
                y = _add_squeeze_excitation(
                    builder, y, f"{block}se", uses_silu=activation == "Silu"
                )
            projection = f"{block}conv_pwl" if has_expansion else f"{block}conv_pw"
            y = builder.add_conv(y, projection, next(norm_layers))
            output_channels = len(weights[f"{projection}.weight"])
            x = (
                builder.add_node(f"{block}sum", "Add", y, x)
                if stride == 1 and output_channels == channels
                else y
            )
            channels = output_channels
    if builder.has_layer("bn2"):
        return builder.add_classifier(
            builder.add_global_pool(builder.add_conv(x, "conv_head", "bn2", stem_activation)),
            "classifier",
        )
    head_prefix = f"blocks.{len(stages)}.0."
    x = builder.add_global_pool(
        builder.add_conv(x, f"{head_prefix}conv", f"{head_prefix}bn1", stem_activation)
    )
    return builder.add_classifier(
        builder.add_conv(x, "conv_head", activation=stem_activation), "classifier"
    )


def _add_squeeze_excitation(builder, x, name, uses_silu):
    hidden_activation, gate = ("Silu", "Sigmoid") if uses_silu else ("Relu", "HardSigmoid")
    y = builder.add_node(f"{name}.mean", "ReduceMean", x, axes=[2, 3])
    y = builder.add_conv(y, f"{name}.conv_reduce", activation=hidden_activation)
    return builder.add_node(
        name, "Mul", x, builder.add_conv(y, f"{name}.conv_expand", activation=gate)
    )


def build_unet(channel_counts=(32, 64, 128, 256)):
    """Build a U-Net with random weights, and one resolution level per entry of `channel_counts`."""
    builder, rng = NetworkBuilder({}), np.random.default_rng(0)

    def add_random_weight(layer, *shape):
        he_std = np.sqrt(2 / np.prod(shape[1:]))
        builder.weights[f"{layer}.weight"] = rng.normal(0, he_std, shape).astype(np.float32)

    def add_double_conv(x, block, input_channels, output_channels):
        for index, channels in enumerate([input_channels, output_channels]):
            add_random_weight(f"{block}.conv{index}", output_channels, channels, 3, 3)
            x = builder.add_conv(x, f"{block}.conv{index}", activation="Relu")
        return x

    x, skip_connections = add_double_conv("input", "stem", 3, channel_counts[0]), []
    levels = list(enumerate(itertools.pairwise(channel_counts)))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    for level, (outer_channels, inner_channels) in levels:
        skip_connections.append(x)
        x = builder.add_node(f"pool{level}", "MaxPool", x, **window)
        x = add_double_conv(x, f"encoder{level}", outer_channels, inner_channels)
    for level, (outer_channels, inner_channels) in reversed(levels):
        layer = f"upsample{level}"
        add_random_weight(layer, inner_channels, outer_channels, 2, 2)
        x = builder.add_node(
            layer, "ConvTranspose", x, *builder.add_parameters(layer, "weight"), **window
        )
        x = builder.add_node(f"concat{level}", "Concat", skip_connections[level], x, axis=1)
        x = add_double_conv(x, f"decoder{level}", 2 * outer_channels, outer_channels)
    add_random_weight("head", 2, channel_counts[0], 1, 1)
    return builder.make_model(builder.add_conv(x, "head"), ["batch", 2, 224, 224])
