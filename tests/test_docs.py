"""The Python snippets of the README and the docs run, each page in a separate namespace."""

import re
from pathlib import Path

import numpy as np
import pytest

from onnx_models.model_helpers import make_model, make_node

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:.*quantize_per_tensor.*deprecated")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if SNIPPET_PATTERN.search(page.read_text())],
    ids=lambda p: p.name,
)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Snippets may assume that model.onnx and its input `images` exist.
    images = np.ones((1, 3, 8, 8), np.float32)
    model = make_model(
        [make_node("GlobalAveragePool", "input", "logits")], {"input": images}, "logits"
    )
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    text, namespace = page.read_text(), {"images": images}
    for snippet in SNIPPET_PATTERN.finditer(text):
        # Leading blank lines make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, snippet.start(1)) + snippet[1]
        exec(compile(source, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
