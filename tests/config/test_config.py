import pytest

from inferbus.cli.options import Invocation
from inferbus.config import load_config
from inferbus.errors import ConfigError

SAMPLE = """\
kafka: {bootstrap: "localhost:9092"}
models:
  digits:
    url: http://127.0.0.1:8081
    protocol: v2
    version: 1.10
    timeout: 500ms
    max_batch_bytes: 2MiB
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, encoding="utf-8"):
        (tmp_path / "inferbus.yaml").write_bytes(text.encode(encoding))

    return write


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_values_keep_their_meaning_however_the_file_was_saved(write, encoding, line_end):
    write(SAMPLE.replace("\n", line_end), encoding)
    digits = load_config().models["digits"]
    assert (digits.version, digits.timeout, digits.max_batch_bytes) == ("1.10", 0.5, 2 * 2**20)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("    concurency: 8", "inferbus.yaml:9: models.digits.concurency: unknown key; did you mean `concurrency`?"),
        ("    ordering: keys", "inferbus.yaml:9: models.digits.ordering: unknown value 'keys'; did you mean `key`?"),
        ("    retry: {atempts: 2}", "models.digits.retry.atempts: unknown key; did you mean `attempts`?"),
        ("    deadline: 500", "inferbus.yaml:9: models.digits.deadline: '500' is not a duration"),
        ("    concurrency: 0", "above 0, or `auto`"),
        ("    concurrency: yes", "'yes' is not a whole number"),
        ("    timeout: 1s", "inferbus.yaml:9: `timeout` is given twice"),
        ("\tconcurrency: 1", "indent with spaces"),
        ("    model: ${NOT_SET}", "inferbus.yaml:9: the variable NOT_SET is not set"),
        ("    topics: {results: inferbus.digits.requests}", "a name of its own"),
        ("  other: {url: 'localhost:80'}", "models.other.url: give a URL that starts with"),
        ("  other: {url: 'http://a', max_batch: 8}", "max_batch needs a protocol with rows"),
        ("  other: {protocol: v1}", "inferbus.yaml:9: models.other: give `url` for a model server or `function`"),
        ("  other: {url: 'http://a', protocol: KServe}", "use `v1` or `v2`"),
        ("  max_batch: 8", "models.max_batch: expected keys with values here; if this key belongs to the one above it"),
        ("  a/b: {url: 'http://a'}", "not a valid name"),
        ("x-loop: &a [*a]", "check the aliases"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_its_fix(write, line, message):
    write(SAMPLE + line)
    with pytest.raises(ConfigError) as error:
        load_config()
    assert message in str(error.value)


def test_flags_beat_variables_which_beat_the_file(write, monkeypatch):
    write(SAMPLE)
    monkeypatch.setenv("INFERBUS_BOOTSTRAP", "variable:1")
    monkeypatch.setenv("INFERBUS_MODELS__DIGITS__TIMEOUT", "2s")
    monkeypatch.setenv("INFERBUS_MODELS__DIGITS__CONCURRENCY", "3")
    invocation = Invocation(
        None, ["retry.attempts=7", "allow.versions=[1, 02]"], {"concurrency": ("4", "--concurrency")}
    )

    config = invocation.config_for_model("digits")
    digits = config.models["digits"]
    assert (config.kafka.bootstrap, digits.timeout, digits.concurrency) == ("variable:1", 2, 4)
    assert (digits.retry.attempts, digits.allow.versions) == (7, ["1", "02"])


def test_a_variable_fills_a_value_and_cannot_add_keys(write, monkeypatch):
    monkeypatch.setenv("MODEL", "a: b # c")
    write("x-base: &base {url: 'http://a'}\nmodels: {m: {<<: *base, model: '${MODEL}', concurrency: '${N:-5}'}}")
    model = load_config().models["m"]
    assert (model.url, model.model, model.concurrency) == ("http://a", "a: b # c", 5)
