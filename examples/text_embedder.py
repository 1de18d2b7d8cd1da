"""Sentence embeddings from an int8 encoder such as all-MiniLM-L6-v2, for the text examples."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import qops

MINILM = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
PADDING = {
    "strategy": "BatchLongest",
    "direction": "Right",
    "pad_id": 0,
    "pad_type_id": 0,
    "pad_token": "[PAD]",
}
TRUNCATION = {"strategy": "LongestFirst", "max_length": MAX_TOKENS, "stride": 0}


def read_encoder(name: str = MINILM) -> tuple[bytes, bytes]:
    """Return the model and tokenizer files of `name`, a directory or a Hugging Face repository."""

    def read_file(file: str) -> bytes:
        path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
        return path.read_bytes()

    return read_file("onnx/model_quantized.onnx"), read_file("tokenizer.json")


class Embedder:
    """Maps texts to unit vectors. A text's vector is independent of the rest of its batch."""

    def __init__(self, model: bytes, tokenizer: bytes, threads: int | None = None) -> None:
        self._session = qops.InferenceSession(model, threads=threads, per_token=True)
        # tokenizers 1.0 kept the file format but renamed the setters, and added a compile step.
        tokenizer_config = json.loads(tokenizer) | {"padding": PADDING, "truncation": TRUNCATION}
        parsed_tokenizer = Tokenizer.from_str(json.dumps(tokenizer_config))
        self._tokenizer = (
            parsed_tokenizer.compile() if hasattr(parsed_tokenizer, "compile") else parsed_tokenizer
        )

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        encodings = self._tokenizer.encode_batch(list(texts))
        arrays = {
            "input_ids": np.array([encoding.ids for encoding in encodings]),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
            "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
        }
        feed = {
            model_input.name: arrays[model_input.name] for model_input in self._session.get_inputs()
        }
        token_embeddings, lengths = (
            self._session.run(None, feed)[0],
            arrays["attention_mask"].sum(axis=1),
        )
        sums = np.array(
            [rows[:n].sum(axis=0) for rows, n in zip(token_embeddings, lengths, strict=True)]
        )
        # NumPy's own sum has a fixed order; a BLAS norm's depends on the CPU.
        return sums / np.sqrt(np.square(sums).sum(axis=1, keepdims=True))
