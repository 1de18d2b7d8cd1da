"""The semantic search example, on a small synthetic model and vocabulary."""

import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from graph.builder import make_model
from graph.encoders import build_encoder

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "semantic_search.py"
LINES = [
    "the ferry leaves at noon",
    "",
    "bees dance",
    "stir the flour slowly",
    "bees dance at noon",
]


@pytest.fixture
def run_search(tmp_path):
    hidden, _ = build_encoder()
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx" / "model_quantized.onnx").write_bytes(make_model(hidden))
    words = ["[PAD]", "[UNK]", *sorted(set(" ".join(LINES).split()))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def run_example(text, *arguments, encoding="utf-8"):
        (tmp_path / "notes.txt").write_bytes(text.encode(encoding))
        command = [
            sys.executable,
            EXAMPLE_PATH,
            "--model",
            tmp_path,
            tmp_path / "notes.txt",
            *arguments,
        ]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run_example


def test_lines_are_sorted_by_similarity_and_numbered(run_search):
    repeated_lines = ["stir the ferry"] * 40  # more than one batch
    output_lines = run_search(
        "\n".join(repeated_lines + LINES), "bees dance", "--top", "99"
    ).stdout.splitlines()
    assert output_lines[0] == "1.000  43: bees dance"
    scores, line_numbers = zip(*(line.split(":")[0].split() for line in output_lines), strict=True)
    assert list(scores) == sorted(scores, key=float, reverse=True)
    assert sorted(map(int, line_numbers)) == [*range(1, 42), 43, 44, 45]
    assert len({score for score, n in zip(scores, line_numbers, strict=True) if int(n) <= 40}) == 1


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_newline_style_and_bom_do_not_change_the_output(run_search, newline):
    result = run_search(newline.join(LINES), "bees", encoding="utf-8-sig")
    assert result.stdout == run_search("\n".join(LINES), "bees").stdout != ""


@pytest.mark.parametrize(
    ("text", "encoding", "options", "expected_message"),
    [
        ("\n", "utf-8", [], "has no text"),
        ("bees", "utf-16", [], "not UTF-8"),
        ("bees", "utf-8", ["--top", "-1"], "at least 1"),
        ("bees", "utf-8", ["--model", EXAMPLE_PATH.parent], "cannot load"),
    ],
)
def test_errors_name_their_cause(run_search, text, encoding, options, expected_message):
    result = run_search(text, "bees", *options, encoding=encoding)
    assert result.returncode == 2
    assert expected_message in result.stderr
