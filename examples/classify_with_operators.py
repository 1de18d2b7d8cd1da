"""Classify a photograph with an int8 MobileNetV2, one qops operator at a time."""

import qops
from classification import classify_photo, load_photo_argument
from mobilenet import build_quantized_network


def main():
    photo = load_photo_argument(__doc__)
    network = build_quantized_network()
    layers = [conv.build_layer() for conv in network.convs]
    classifier = qops.Linear(network.classifier_weight, network.classifier_bias)

    def compute_logits(image):
        values = [qops.quantize(image, network.input_params)]
        for conv, layer in zip(network.convs, layers, strict=True):
            y = layer(values[-1], conv.out_params, clamp=conv.clamp)
            if conv.residual_index is not None:
                y = qops.add(y, values[conv.residual_index], conv.sum_params, out=y)
            values.append(y)
        pooled = qops.global_avg_pool2d(values[-1])
        return classifier(qops.QTensor(pooled.data[:, :, 0, 0], pooled.params))

    classify_photo("MobileNetV2 in int8, from qops operators", photo, compute_logits)


if __name__ == "__main__":
    main()
