"""Rank sentences by cosine similarity to the first, with fastembed running int8 MiniLM on qops."""

import argparse
import sys

import numpy as np

import qops

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make a neural network run faster on a CPU?",
    "The ferry to the island leaves at nine.",
    "Eight-bit weights cut a model's latency and memory.",
    "Knead the dough, then leave it somewhere warm for an hour.",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--file", default="onnx/model_quantized.onnx", help=f"path in {MODEL}")
    parser.add_argument("--save", metavar="FILE.npy", help="write the embeddings to this file")
    parser.add_argument("--onnxruntime", action="store_true", help="use ONNX Runtime, to compare")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")

    if not arguments.onnxruntime:
        qops.replace_onnxruntime()  # before fastembed is imported
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(
        MODEL,
        pooling=PoolingType.MEAN,
        normalization=True,
        sources=ModelSource(hf=MODEL),
        dim=384,
        model_file=arguments.file,
    )
    vectors = np.array(list(TextEmbedding(MODEL).embed(arguments.sentences)))

    similarities = vectors @ vectors[0]
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:5.2f}  {arguments.sentences[index]}")
    if arguments.save:
        try:
            np.save(arguments.save, vectors)
        except OSError as error:
            parser.error(f"cannot write {arguments.save}: {error.strerror}")


if __name__ == "__main__":
    main()
