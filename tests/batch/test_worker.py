"""The parts of a batch worker that need no Kafka."""

import asyncio
import gzip
from random import Random

import fsspec
import msgspec
import pytest

from inferbus.config import Config
from inferbus.jobs.catalog import Catalog
from inferbus.jobs.files import open_files
from inferbus.kafka.records import Record
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.window import SharedWindows
from inferbus_batch.worker.lines import Survey, items_of
from inferbus_batch.worker.parts import ERROR, OUTPUT, Parts
from inferbus_schemas.batches import Checkpoint, Order, Progress
from inferbus_schemas.result import Usage
from tests.support.jobs import CHAT, line, lines

CLEAN = lines(["a", "é", "c"])


def surveyed(folder, content):
    (path := folder / "in").write_bytes(content)
    file = InputFile(fsspec.filesystem("file"), str(path), "in", len(content), None, 1000)
    list((survey := Survey(file, CHAT, 10**6)).steps())
    return file, survey


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n", b"\r\n \r\n"),
        CLEAN.decode().encode("utf-16"),
        CLEAN.strip(),
        gzip.compress(CLEAN, mtime=0),
    ],
    ids=["mark", "crlf and blank lines", "utf-16", "no last line end", "gzip"],
)
def test_a_file_as_people_save_it_is_an_ordinary_file(tmp_path, content):
    file, survey = surveyed(tmp_path, content)
    items = items_of(file, CHAT, Config().topics("m"), lambda _: False)
    assert (survey.errors, survey.total, [item.kept["custom_id"] for item in items]) == ([], 3, ["a", "é", "c"])


@pytest.mark.parametrize(
    ("content", "errors"),
    [
        (b"\n", [(None, "empty_file")]),
        (CLEAN + b"[]\n\xff\n", [(4, "invalid_request"), (5, "invalid_json_line")]),
        (line("x" * 2000), [(1, "too_large")]),
        (line("a").replace(b"chat/", b""), [(1, "invalid_url")]),
        (line("a").replace(b"POST", b"GET"), [(1, "invalid_method")]),
        (CLEAN * 500, [(number, "duplicate_custom_id") for number in range(4, 104)]),
        (gzip.compress(CLEAN, mtime=0)[:-20], [(None, "invalid_file")]),
        (gzip.compress(b"\n" * 10**7, mtime=0), [(None, "too_large")]),
    ],
    ids=["empty", "no request", "long line", "url", "method", "repeats", "cut short", "unpacks to too much"],
)
def test_a_bad_file_is_refused_with_line_numbers(tmp_path, content, errors):
    assert [(error.line, error.code) for error in surveyed(tmp_path, content)[1].errors] == errors


@pytest.mark.parametrize("seed", range(10))
def test_whatever_replaced_runs_go_on_storing_each_line_is_in_the_files_once(tmp_path, seed):
    dice, store = Random(seed), open_files(Config(payloads={"store": str(tmp_path)}))

    async def finish_some(parts, share):
        left = [at for at in range(100) if not parts.had(at) and dice.random() < share]
        parts.save((at, "bad" if at % 7 == 0 else None, b"%d" % at) for at in left)
        return await parts.store({}, 0, Usage())

    async def rows():
        checkpoints, runs = [Checkpoint({}, {})], []
        for number in range(8):
            runs.append(Parts(store, "job", f"run{number}", 100, dice.choice(checkpoints)))
            checkpoints += [await finish_some(dice.choice(runs), 0.1) for _ in range(3)]
        last = Parts(store, "job", "last", 100, dice.choice(checkpoints))
        await finish_some(last, 1)
        await finish_some(runs[0], 1)
        assert last.counts() == (100, 15)
        return [b"".join([piece async for piece in last.joined(kind)]).split() for kind in (OUTPUT, ERROR)]

    served, failed = asyncio.run(rows())
    assert sorted(map(int, failed)) == list(range(0, 100, 7)) and sorted(map(int, served + failed)) == list(range(100))


def test_a_replaced_run_cannot_set_a_job_back_or_change_how_it_ended():
    catalog = Catalog()

    def after(entry):
        catalog.apply([Record("t", 0, 0, 0, 0, entry.key.encode(), msgspec.json.encode(entry), None, 0, 0, [])])
        return catalog.job("j").progress.run

    assert after(Order("j", "", "f", 1, CHAT, "24h", 0, 1, 1, [], [], "")) == ""
    assert after(Progress("j", "new", 2, "in_progress")) == "new"
    assert after(Progress("j", "old", 1, "in_progress")) == "new"
    assert after(Progress("j", "new", 2, "completed")) == "new"
    assert after(Progress("j", "newer", 3, "cancelled")) == "new"
    assert not catalog.jobs(only_unfinished=True)


@pytest.mark.parametrize("transit_ms", [2, 300])
def test_jobs_keep_a_slow_model_busy_with_a_short_backlog_however_far_kafka_is(transit_ms):
    windows, at_once, call_ms, sizes = SharedWindows(), 200, 5000, []
    with windows.share("t", None) as window:
        for _ in range(2000):
            queued_ms = max(0, window.size - at_once) / at_once * call_ms
            window.observe(10, transit_ms + queued_ms, window.size, call_ms)
            sizes.append(window.size)
        with windows.share("t", None) as second:
            assert second.size == window.size == -(-sizes[-1] // 2)
    assert at_once <= min(sizes[100:]) and max(sizes) < 2 * at_once
