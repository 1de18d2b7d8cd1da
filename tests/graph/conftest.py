import pytest

from graph.builder import GraphBuilder
from qops.graph import pipeline
from qops.graph.verifier import verify_graph


@pytest.fixture
def builder():
    return GraphBuilder()


@pytest.fixture(autouse=True)
def verified_pipeline(monkeypatch):
    """Makes `optimize` run the verifier after every pass."""
    get_passes = pipeline.get_passes

    def get_verified_passes(**modes):
        return [step for run_pass in get_passes(**modes) for step in (run_pass, verify_graph)]

    monkeypatch.setattr(pipeline, "get_passes", get_verified_passes)
