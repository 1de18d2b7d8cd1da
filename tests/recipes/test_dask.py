"""The Dask example's output equals a single process's, for any partitioning of the texts."""

import runpy
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

SCRIPT = "embed_parquet_on_dask.py"
TEXTS = [f"Note {i}: " + "the river rose again overnight, " * (i % 7) for i in range(20)]
TEXTS += ["", None, "Ünïcödé and 漢字", "far too long " * 200]


@pytest.fixture(scope="module")
def expected_embeddings():
    """The embedding of each of TEXTS, computed with batch size 1 in this process."""
    module = runpy.run_path(Path(__file__).parents[2] / "examples" / "text_embedder.py")
    embedder = module["Embedder"](*module["read_encoder"]())
    assert np.linalg.norm(embedder(TEXTS[:1])) == pytest.approx(1)
    return [None if text is None else embedder([text])[0].tolist() for text in TEXTS]


@pytest.fixture
def input_path(tmp_path):
    path = tmp_path / "texts.parquet"
    pq.write_table(pa.table({"id": range(len(TEXTS)), "text": TEXTS}), path, row_group_size=10)
    return path


def test_local_cluster(run_example, input_path, expected_embeddings):
    output_path = input_path.with_name("out.parquet")
    run_example(SCRIPT, input_path, output_path, "--workers", 2, "--batch-size", 3)
    columns = {"id": list(range(len(TEXTS))), "text": TEXTS, "embedding": expected_embeddings}
    assert pq.read_table(output_path).to_pydict() == columns


def test_existing_scheduler(run_example, input_path, expected_embeddings):
    output_path = input_path.with_name("out.parquet")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster:
        run_example(
            SCRIPT,
            input_path,
            output_path,
            "--scheduler",
            cluster.scheduler_address,
            "--batch-size",
            7,
        )
    assert pq.read_table(output_path)["embedding"].to_pylist() == expected_embeddings


@pytest.mark.parametrize(
    ("column", "expected_message"), [("body", "no column 'body'"), ("id", "not text")]
)
def test_an_invalid_column_writes_nothing(run_example, input_path, column, expected_message):
    error = run_example(
        SCRIPT,
        input_path,
        input_path.with_name("out.parquet"),
        "--column",
        column,
        expect_failure=True,
    )
    assert expected_message in error
    assert list(input_path.parent.iterdir()) == [input_path]


def test_a_file_from_spark_is_replaced_in_place_without_data_loss(run_example, input_path):
    columns = {"text": ["a", "b"], "until": [datetime(9999, 12, 31), datetime(1, 1, 1)]}
    pq.write_table(pa.table(columns), input_path, flavor="spark", store_schema=False)
    input_path.chmod(0o600)
    run_example(SCRIPT, input_path, input_path, "--workers", 1)
    assert pq.read_table(input_path).drop_columns("embedding").to_pydict() == columns
    assert input_path.stat().st_mode & 0o777 == 0o600


def test_invalid_paths_and_schemas_are_rejected(run_example, input_path):
    directory = input_path.parent
    assert "is a directory" in run_example(SCRIPT, directory, input_path, expect_failure=True)
    for output_path in (directory, directory / "absent" / "out.parquet"):
        assert "must name a file" in run_example(
            SCRIPT, input_path, output_path, expect_failure=True
        )
    pq.write_table(pa.table([["a"], ["b"]], names=["text", "text"]), input_path)
    assert "more than one column" in run_example(
        SCRIPT, input_path, input_path, expect_failure=True
    )
