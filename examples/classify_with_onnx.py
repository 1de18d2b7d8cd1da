"""Write the int8 MobileNetV2 as an ONNX model in QDQ form, and run it in an InferenceSession."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import qops
from classification import classify_photo, load_photo_argument
from mobilenet import build_quantized_network


def export_onnx_model(network):
    nodes, constants = [], []

    def add_constant(array):
        constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(constants)}"))
        return constants[-1].name

    def add_node(op, *inputs, **attributes):
        names = [x if isinstance(x, str) else add_constant(x) for x in inputs]
        nodes.append(helper.make_node(op, names, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def add_conversion(op, x, params):
        return add_node(op, x, params.scale, np.asarray(params.zero_point, params.dtype), axis=0)

    def add_qdq_pair(x, params):
        return add_conversion(
            "DequantizeLinear", add_conversion("QuantizeLinear", x, params), params
        )

    def add_quantized_weight(q):
        return add_conversion("DequantizeLinear", q.data, q.params)

    values = [add_qdq_pair("image", network.input_params)]
    for conv in network.convs:
        attributes = {
            "strides": [conv.stride] * 2,
            "pads": [conv.padding] * 4,
            "group": conv.groups,
        }
        y = add_node("Conv", values[-1], add_quantized_weight(conv.weight), conv.bias, **attributes)
        y = add_qdq_pair(
            add_node("Clip", y, *np.float32(conv.clamp)) if conv.clamp else y, conv.out_params
        )
        if conv.residual_index is not None:
            y = add_qdq_pair(add_node("Add", y, values[conv.residual_index]), conv.sum_params)
        values.append(y)
    pooled, params = add_node("GlobalAveragePool", values[-1]), network.convs[-1].out_params
    features = add_qdq_pair(add_node("Flatten", add_qdq_pair(pooled, params)), params)
    y = add_node(
        "Gemm",
        features,
        add_quantized_weight(network.classifier_weight),
        network.classifier_bias,
        transB=1,
    )

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info(y, TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "mobilenetv2", [image], [logits], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main():
    photo = load_photo_argument(__doc__)
    session = qops.InferenceSession(
        export_onnx_model(build_quantized_network()).SerializeToString()
    )
    classify_photo(
        "The same network as an ONNX model, in qops.InferenceSession",
        photo,
        lambda image: session.run(None, {"image": image})[0],
    )


if __name__ == "__main__":
    main()
