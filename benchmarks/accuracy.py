"""Measure the SNR of quantized models against their float originals, in qops and ONNX Runtime.

    python benchmarks/accuracy.py DIRECTORY [NAME ...]

DIRECTORY holds NAME.f32.onnx with any of NAME.qdq.onnx, NAME.qop.onnx and NAME.dyn.onnx. A model
with a NAME.tokenizer.json reads SENTENCES, and any other reads images.npy. The exit status is 1 if
qops's SNR is over 1 dB below ONNX Runtime's (0 dB in the opt-in modes), or if its bytes change with
the instruction set, the thread count or, in the opt-in modes, the batch.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import qops
from model_engines import create_onnxruntime_session
from report import format_row

Feed = dict[str, NDArray[Any]]

SENTENCES = [
    "Thanks!",
    "Where is the nearest pharmacy?",
    "The ferry was cancelled because of fog.",
    "She tuned the cello twice before the concert began.",
    "Add the flour slowly, and stir until no lumps are left.",
    "My order arrived with a cracked screen and I would like a refund.",
    "Interest rates rose by a quarter of a point, as most economists had expected.",
    "A glacier moves a few centimetres a day, grinding the rock beneath it into fine silt.",
    "The goalkeeper saved two penalties, yet the visitors still lost 3-1 after extra time.",
    "How do I undo the last commit without losing my changes?",
    "Bees tell each other where flowers are by dancing.",
    "Take one tablet every eight hours, with food, for no longer than five days.",
    "The tenant shall give sixty days' written notice before leaving the premises, and shall "
    "return them in the condition in which they were received, fair wear and tear excepted.",
    "It rained all week.",
    "Although the bridge was finished in 1932, the road that it was meant to carry did not reach "
    "the river for another eleven years, and in the meantime farmers used it to dry their hay.",
    "I have never been so bored by a film with so many explosions.",
]


@dataclass
class AccuracyResult:
    """SNRs in dB: each engine against the float model, and qops against the peer."""

    case: str
    peer_db: float
    qops_db: float
    agreement_db: float
    tolerance_db: float
    is_reproducible: bool

    def is_acceptable(self) -> bool:
        return self.is_reproducible and self.qops_db >= self.peer_db - self.tolerance_db

    def __str__(self) -> str:
        agreement_cell = "identical" if self.agreement_db == np.inf else f"{self.agreement_db:.1f}"
        cells = [self.case, f"{self.peer_db:.2f}", f"{self.qops_db:.2f}", agreement_cell]
        cells += [
            "yes" if self.is_reproducible else "NO",
            "ok" if self.is_acceptable() else "FAILED",
        ]
        return format_row(cells)


def compute_snr_db(reference: NDArray[Any], result: NDArray[Any]) -> float:
    signal = reference.astype(np.float64)
    noise_power = np.square(signal - result).sum()
    return float(10 * np.log10(np.square(signal).sum() / noise_power)) if noise_power else np.inf


def check_agreement(
    case: object, expected: NDArray[Any], actual: NDArray[Any], min_snr_db: float
) -> None:
    """Raise unless qops's output `actual` is within `min_snr_db` of ONNX Runtime's `expected`."""
    if actual.shape != expected.shape:
        raise AssertionError(f"{case}: output shape is {actual.shape}; expected {expected.shape}")
    if not (snr_db := compute_snr_db(expected, actual)) >= min_snr_db:
        raise AssertionError(
            f"{case}: SNR against ONNX Runtime is {snr_db:.1f} dB; expected {min_snr_db} or more"
        )


def tokenize_sentences(tokenizer_file: Path) -> Feed:
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    pad_token = next(
        token for token in ("[PAD]", "<pad>") if tokenizer.token_to_id(token) is not None
    )
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad_token), pad_token=pad_token)
    encodings = tokenizer.encode_batch(SENTENCES)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def run_session(session: Any, feed: Feed) -> NDArray[Any]:
    """Return the first output, without the rows of padding tokens."""
    if "images" in feed:
        return np.asarray(session.run(None, {session.get_inputs()[0].name: feed["images"]})[0])
    output = session.run(None, {info.name: feed[info.name] for info in session.get_inputs()})[0]
    return np.asarray(output[feed["attention_mask"] != 0] if output.ndim == 3 else output)


def run_onnxruntime(model: Path, feed: Feed) -> NDArray[Any]:
    return run_session(create_onnxruntime_session(model), feed)


def run_unbatched(session: Any, feed: Feed) -> NDArray[Any]:
    """Run each sentence of `feed` as a batch of one, without padding."""
    lengths = feed["attention_mask"].sum(axis=1)
    feeds = [{k: v[i : i + 1, :n] for k, v in feed.items()} for i, n in enumerate(lengths)]
    return np.concatenate([run_session(session, sentence_feed) for sentence_feed in feeds])


def run_on_all_targets(
    model: Path, feed: Feed, **session_options: Any
) -> tuple[NDArray[Any], bool]:
    """Return qops's output, and whether all targets, thread counts and batchings give its bytes."""
    results = []
    default_isa = qops.get_isa()
    configurations = [(isa, 2) for isa in qops.available_isas()]
    for isa, thread_count in [*configurations, (default_isa, 3), (default_isa, 1)]:
        qops.set_isa(isa)
        session = qops.InferenceSession(model, threads=thread_count, **session_options)
        results.append(run_session(session, feed))
    if session_options and "attention_mask" in feed:
        results.append(run_unbatched(session, feed))
    return results[0], len({result.tobytes() for result in results}) == 1


def measure_model(model_directory: Path, name: str) -> Iterator[AccuracyResult]:
    tokenizer_path = model_directory / f"{name}.tokenizer.json"
    feed = (
        tokenize_sentences(tokenizer_path)
        if tokenizer_path.exists()
        else {"images": np.load(model_directory / "images.npy")}
    )
    float_path = model_directory / f"{name}.f32.onnx"
    float_output = run_onnxruntime(float_path, feed)
    for model_format in ("qdq", "qop", "dyn"):
        model = model_directory / f"{name}.{model_format}.onnx"
        if not model.exists():
            continue
        peer_output = run_onnxruntime(model, feed)
        cases: list[tuple[str, Path, dict[str, bool]]] = [(f"{name}.{model_format}", model, {})]
        if model_format == "dyn":
            cases.append((f"{name}.dyn, per_token", model, {"per_token": True}))
            cases.append((f"{name}.f32, quantize", float_path, {"quantize": True}))
        for case, path, session_options in cases:
            qops_output, is_reproducible = run_on_all_targets(path, feed, **session_options)
            tolerance_db = 0 if session_options else 1
            yield AccuracyResult(
                case,
                compute_snr_db(float_output, peer_output),
                compute_snr_db(float_output, qops_output),
                compute_snr_db(peer_output, qops_output),
                tolerance_db,
                is_reproducible,
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("names", nargs="*", help="models to measure; all by default")
    arguments = parser.parse_args()
    float_paths = sorted(arguments.model_directory.glob("*.f32.onnx"))
    names = arguments.names or [path.name.removesuffix(".f32.onnx") for path in float_paths]
    if not names:
        parser.error(f"no NAME.f32.onnx in {arguments.model_directory}")
    print("| Model | ONNX Runtime, dB | qops, dB | Agreement, dB | Same bytes | Verdict |")
    print("|---|---|---|---|---|---|")
    has_failure = False
    for name in names:
        for result in measure_model(arguments.model_directory, name):
            print(result, flush=True)
            has_failure |= not result.is_acceptable()
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main())
