"""Add a column of MiniLM embeddings to a Parquet file of texts, on a Dask cluster.

Per-token mode makes each embedding independent of its batch, and qops gives the same bytes on every
CPU, so the output does not depend on the cluster. Only this process reads and writes files.
"""

import argparse
import collections
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster, WorkerPlugin, get_worker

import qops
import text_embedder

EMBEDDING_FIELD = pa.field("embedding", pa.list_(pa.float32()))
TASKS_PER_THREAD = 2  # enough to keep workers busy, and few enough to bound memory

cloudpickle.register_pickle_by_value(text_embedder)  # workers have no copy of this directory


class EmbedderPlugin(WorkerPlugin):
    """Serialized with the model's bytes. Each current or future worker loads the model once."""

    name = "qops-embedder"

    def __init__(self):
        self.encoder_files = text_embedder.read_encoder()

    def setup(self, worker):
        # A worker's own threads share the session, so each call uses one thread.
        self.embedder = text_embedder.Embedder(*self.encoder_files, threads=1)


def embed_on_worker(texts):
    """Return a unit vector for each of `texts`, or None where the text is None."""
    vectors = get_worker().plugins[EmbedderPlugin.name].embedder([text or "" for text in texts])
    return [None if text is None else v for text, v in zip(texts, vectors, strict=True)]


def embed_batches(client, batches, column):
    """Yield each batch with its embeddings, in order."""
    client.register_plugin(EmbedderPlugin())
    client.wait_for_workers(1)
    max_pending_count = TASKS_PER_THREAD * sum(client.nthreads().values())
    pending = collections.deque()

    def collect_oldest_batch():
        batch, future = pending.popleft()
        return batch.append_column(EMBEDDING_FIELD, pa.array(future.result(), EMBEDDING_FIELD.type))

    for batch in batches:
        texts = batch[column].to_pylist()
        pending.append((batch, client.submit(embed_on_worker, texts, pure=False)))
        if len(pending) > max_pending_count:
            yield collect_oldest_batch()
    while pending:
        yield collect_oldest_batch()


def check_columns(schema, column):
    if column not in schema.names:
        raise ValueError(f"there is no column {column!r}: choose --column from {schema.names}")
    if schema.names.count(column) > 1:
        raise ValueError(f"more than one column is named {column!r}")
    column_type = schema.field(column).type
    value_type = column_type.value_type if pa.types.is_dictionary(column_type) else column_type
    if value_type not in (pa.string(), pa.large_string(), pa.string_view()):
        raise ValueError(f"column {column!r} holds {column_type}, not text")
    if EMBEDDING_FIELD.name in schema.names:
        raise ValueError(f"there is already a column {EMBEDDING_FIELD.name!r}")


@contextlib.contextmanager
def connect_client(scheduler, workers):
    with contextlib.ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
        )
        yield stack.enter_context(Client(cluster))


def embed_file(arguments):
    # Spark's INT96 timestamps are in microseconds; as nanoseconds, the year 9999 would wrap.
    source = pq.ParquetFile(arguments.source, coerce_int96_timestamp_unit="us")
    check_columns(source.schema_arrow, arguments.column)
    batches = source.iter_batches(arguments.batch_size)
    with tempfile.TemporaryDirectory(dir=arguments.target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, "partial.parquet")
        with (
            connect_client(arguments.scheduler, arguments.workers) as client,
            pq.ParquetWriter(temporary_path, source.schema_arrow.append(EMBEDDING_FIELD)) as writer,
        ):
            for batch in embed_batches(client, batches, arguments.column):
                writer.write_batch(batch)
        if arguments.target.exists():
            shutil.copymode(arguments.target, temporary_path)
        temporary_path.replace(arguments.target)
    print(f"Wrote {source.metadata.num_rows} rows to {arguments.target}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--column", default="text", help="the column to embed (default: text)")
    parser.add_argument("--batch-size", type=int, default=128, help="texts per task")
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument("--scheduler", metavar="tcp://HOST:PORT", help="use a running cluster")
    cluster.add_argument(
        "--workers", type=int, default=qops.get_num_threads(), help="local cluster size"
    )
    arguments = parser.parse_args()
    if min(arguments.batch_size, arguments.workers) < 1:
        parser.error("--batch-size and --workers must be at least 1")
    if arguments.source.is_dir():
        parser.error(f"{arguments.source} is a directory: pass one Parquet file at a time")
    if arguments.target.is_dir() or not arguments.target.parent.is_dir():
        parser.error(f"{arguments.target} must name a file in an existing directory")
    try:
        embed_file(arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot embed {arguments.source}: {error}")


if __name__ == "__main__":
    main()
