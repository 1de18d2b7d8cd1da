"""Find the lines of a text file that are semantically most similar to a question.

    pip install tokenizers huggingface_hub
    python examples/semantic_search.py notes.txt "how do I get my money back?"

The default model is the int8 all-MiniLM-L6-v2 (23 MB), downloaded on first use. It reads the first
256 tokens of a line.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from text_embedder import MINILM, Embedder, read_encoder

BATCH_SIZE = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="UTF-8 text, one passage per line")
    parser.add_argument("question")
    parser.add_argument("--top", type=int, default=5, help="number of lines to print")
    parser.add_argument(
        "--model",
        default=MINILM,
        help="a repository or directory with tokenizer.json and onnx/model_quantized.onnx",
    )
    arguments = parser.parse_args()
    if arguments.top < 1:
        parser.error("--top must be at least 1")
    sys.stdout.reconfigure(errors="backslashreplace")
    try:
        text = arguments.file.read_text(encoding="utf-8-sig")
    except OSError as error:
        parser.error(f"cannot read {arguments.file}: {error.strerror}")
    except UnicodeError as error:
        parser.error(f"{arguments.file} is not UTF-8 text; convert it to UTF-8 ({error})")
    lines = [
        (line_number, line) for line_number, line in enumerate(text.split("\n"), 1) if line.strip()
    ]
    if not lines:
        parser.error(f"{arguments.file} has no text")

    try:
        embedder = Embedder(*read_encoder(arguments.model))
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {arguments.model}: {error}")
    texts = [line for _, line in lines]
    vectors = np.concatenate(
        [embedder(texts[i : i + BATCH_SIZE]) for i in range(0, len(texts), BATCH_SIZE)]
    )
    similarities = vectors @ embedder([arguments.question])[0]
    for index in np.argsort(-similarities, kind="stable")[: arguments.top]:
        line_number, line = lines[index]
        print(f"{similarities[index]:.3f}  {line_number}: {line}")


if __name__ == "__main__":
    main()
