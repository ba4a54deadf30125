"""Reads files as a job does, with no Kafka."""

import io
import json
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import pyarrow
import pyarrow.parquet

from inferbus_batch.inputs import read_input
from inferbus_batch.inputs.item import Problem, ReadOptions
from inferbus_batch.inputs.sources import open_sources


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def reader_of(files, given=(), encoding=None, limit=2**20, **options):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_files(Path(folder), files)
        with open_sources(given or list(files), encoding, limit, any_name=options.get("format") == "files") as sources:
            yield read_input(sources, ReadOptions(**options))


def read(name, content, encoding=None, limit=2**20, **options):
    with reader_of({name: content}, (), encoding, limit, **options) as reader:
        items = list(reader.items())
    assert len(items) == reader.count
    return items


def seen(items):
    return [(item.line, body_of(item)) for item in items]


def body_of(item):
    return item.body.message if isinstance(item.body, Problem) else json.loads(item.body)


def parquet(columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()
