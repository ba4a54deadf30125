import os
import signal
from copy import deepcopy

import pytest

from inferbus.config import Config, load_config, watch
from inferbus.config.changes import Snapshot, check_name_may_change
from inferbus.errors import ConfigError
from inferbus.local.lineup import Lineup

MODEL = {"url": "http://model"}
TWO = "models:\n  a: {url: 'http://a'}\n  b: {url: 'http://b'}\n"


def pipeline(*names, **more):
    return Config(pipelines={"p": {"stages": [MODEL | {"name": name} | more for name in names]}})


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Gives a watcher whose files settle at once, with its file."""
    monkeypatch.setattr(watch, "SETTLED_AFTER", 0)
    monkeypatch.setattr(watch, "RETRY_INTERVAL", 0)
    (tmp_path / "first").mkdir()
    (tmp_path / "first/inferbus.yaml").write_text(TWO)
    (tmp_path / "..data").symlink_to("first")
    (file := tmp_path / "inferbus.yaml").symlink_to("..data/inferbus.yaml")
    before = signal.getsignal(signal.SIGHUP)
    yield watch.ConfigWatcher(str(file), lambda: load_config(file)), file
    signal.signal(signal.SIGHUP, before)


def test_the_swap_of_a_config_maps_link_is_a_change(watched, tmp_path):
    watcher, _ = watched
    assert watcher.poll() is None
    (tmp_path / "second").mkdir()
    (tmp_path / "second/inferbus.yaml").write_text(TWO.replace("//b", "//c"))
    (tmp_path / "..new").symlink_to("second")
    (tmp_path / "..new").replace(tmp_path / "..data")
    old, new = watcher.snapshot, watcher.poll()
    assert [name for name in "ab" if old.settings_of(name) != new.settings_of(name)] == ["b"]
    assert watcher.poll() is None


def test_a_file_that_is_half_written_empty_or_gone_is_not_taken(watched):
    watcher, file = watched
    with file.open("w") as writer:
        writer.write(TWO[: TWO.index("  b")])
        writer.flush()
        assert watcher.poll() is None
        writer.write("  c: {url: 'http://c'}\n")
    assert watcher.poll().names() == {"a", "c"}
    for spoil, words in ((lambda: file.write_text(""), "is empty"), (file.unlink, "cannot read")):
        spoil()
        assert watcher.poll() is None and words in watcher.refusal
    assert watcher.snapshot.names() == {"a", "c"}


def test_without_watch_only_sighup_reads_the_file_again(watched):
    watcher, file = watched
    file.write_text(TWO + "watch: false\n")
    assert watcher.poll()
    file.write_text(TWO.replace("b:", "c:") + "watch: false\n")
    assert watcher.poll() is None
    os.kill(os.getpid(), signal.SIGHUP)
    assert watcher.poll().names() == {"a", "c"}


def test_a_file_that_the_config_refers_to_is_part_of_it_but_a_token_is_not(tmp_path):
    for name in ("probe", "token"):
        (tmp_path / name).write_text("1")
    config = Config(models={"a": MODEL | {"probe_file": tmp_path / "probe", "token_file": tmp_path / "token"}})
    first = deepcopy(Snapshot(config).settings_of("a"))
    (tmp_path / "token").write_text("2")
    assert Snapshot(config).settings_of("a") == first
    (tmp_path / "probe").write_text("2")
    assert Snapshot(config).settings_of("a") != first


@pytest.mark.parametrize(
    ("new", "key"),
    [
        (pipeline("y", "x"), "stages"),
        (pipeline("x"), "stages"),
        (pipeline("x", "y", delivery="exactly-once"), "delivery"),
    ],
)
def test_a_change_that_would_strand_or_repeat_requests_needs_a_full_stop(new, key):
    check_name_may_change(pipeline("x", "y"), pipeline("x", "new", "y", max_wait="1s"), "p")
    with pytest.raises(ConfigError, match=f"`{key}` needs a full stop"):
        check_name_may_change(pipeline("x", "y"), new, "p")


def test_up_moves_no_name_and_keeps_the_stages_of_a_pipeline_whose_change_is_refused():
    lineup = Lineup()
    first = lineup.follow(Config(models=dict.fromkeys("abcde", MODEL)))
    assert first["forwarder a e"] == ("forwarder", "a", "e")
    second = lineup.follow(Config(models=dict.fromkeys("cdef", MODEL)))
    assert second.keys() == first.keys() - {"forwarder b"} | {"forwarder f"}
    assert lineup.follow(pipeline("x", "y")).keys() == lineup.follow(pipeline("z")).keys() == {"stage p/x", "stage p/y"}
