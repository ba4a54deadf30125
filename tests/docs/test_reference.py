import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

from generate.__main__ import files
from inferbus.cli.main import main
from inferbus.config import load_config
from inferbus.runtime.processes import free_port
from tests.support.schemas import validator
from tests.support.servers import TfServing, saved_models
from tests.support.stub import failure, rows

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_files_are_up_to_date():
    stale = [path for path, text in files().items() if (ROOT / path).read_text() != text]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configs_load(page, tmp_path, monkeypatch):
    for link, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text()):
        target = page.parent / link if link else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLBACK_SECRET", "secret")
    (tmp_path / "file").touch()
    for block in blocks(page, "yaml"):
        (tmp_path / "inferbus.yaml").write_text(re.sub(r"_file: [\w./]+", "_file: file", block))
        validator("inferbus.schema.json").validate(yaml.safe_load(block))
        config = load_config()
        assert config.models or config.pipelines


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    words = (shlex.split(re.split(r" [&>|]", line)[0], comments=True) for line in lines)
    return [each[1:] for each in words if each[:1] == ["inferbus"]]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_every_command_is_one_that_the_program_takes(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in commands(page):
        for named in re.findall(r"[\w/]+\.(?:json|jpg)\b", " ".join(arguments)):
            Path(named).parent.mkdir(parents=True, exist_ok=True)
            Path(named).touch()
        command = main
        while isinstance(command, click.Group):
            command, arguments = command.get_command(None, arguments[0]), arguments[1:]
        command.make_context(command.name, arguments).close()


def run_block(bus, page, changes, index=0):
    """Runs a block as it is written, but for its addresses. What it leaves running is stopped with the test."""
    script = blocks(ROOT / page, "sh")[index]
    for old, new in changes.items():
        assert old in script
        script = script.replace(old, str(new))
    bus.env |= {"PATH": f"{Path(sys.executable).parent}:{bus.env['PATH']}", "INFERBUS_KAFKA__PREFIX": bus.name}
    shell = bus.launch(["bash", "-ec", f"{script}echo The end.; wait"])
    shell.wait_for_log("The end.", timeout=240)
    return shell.log


def run_python(bus, page):
    (example,) = blocks(ROOT / page, "python")
    program = example.replace("127.0.0.1:9092", bus.bootstrap)
    return subprocess.run(
        [sys.executable, "-c", program], env=bus.env, capture_output=True, text=True, check=True
    ).stdout


def test_the_readme_serves_a_model_and_sinks_its_results(bus):
    (bus.folder / "examples").symlink_to(ROOT / "examples")
    port = free_port()
    changes = {
        "inferbus kafka &": "",
        "models.py": f"models.py {port}",
        ":8080": f":{port}",
        " send ": " send --timeout 3m ",
    }
    assert '"digit":8' in run_block(bus, "README.md", changes, index=1)
    run_block(bus, "docs/reference/sinks.md", {"digits": "quick"})
    assert [json.loads(line)["status"] for line in (bus.folder / "quick.jsonl").read_text().splitlines()] == ["ok"]


def test_the_readme_enriches_a_topic_and_scores_a_file(bus):
    (bus.folder / "triage.py").write_text(blocks(ROOT / "docs/tutorial.md", "python")[0])
    (bus.folder / "tickets.csv").write_text("id,text\n7,Where is my refund?\n")
    run_block(bus, "README.md", {}, index=3)
    (row,) = csv.DictReader((bus.folder / "scored.csv").read_text().splitlines())
    assert (row["id"], row["prediction"]) == ("7", '{"team": "billing"}')

    bus.send({"text": "My password"}, topic=bus.name)
    run_block(bus, "README.md", {"tickets": bus.name, "output)'": "output)' &"}, index=2)
    (scored,) = bus.watch(f"{bus.name}.scored").wait(1)
    assert scored.json == {"text": "My password", "team": "accounts"}


@pytest.mark.xdist_group("mlserver")
def test_the_batch_and_client_pages_score_flowers(bus, stub, mlserver):
    (bus.folder / "flowers.csv").write_text("id,a,b,c,d\nfirst,5.1,3.5,1.4,0.2\nsecond,6.7,3.0,5.2,2.3\n")
    run_block(bus, "docs/reference/batch.md", {"http://127.0.0.1:8080": mlserver.http})
    scored = list(csv.DictReader((bus.folder / "scored.csv").read_text().splitlines()))
    assert [(row["id"], row["status"]) for row in scored] == [("first", "ok"), ("second", "ok")]

    bus.start("forwarder", "digits", f"--url={stub.url}", "--protocol=v1", "--max-batch=64")
    assert run_python(bus, "docs/reference/client.md").count(" ok\n") == 1001


def test_the_page_on_testing_has_cases_that_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inferbus.yaml").write_text(blocks(ROOT / "docs/guides/enrich-a-topic.md", "yaml")[0])
    Path("inferbus.test.yaml").write_text(blocks(ROOT / "docs/reference/testing.md", "yml")[0])
    assert CliRunner().invoke(main, ["test"]).output.endswith("2 passed, 0 failed\n")


def test_the_page_on_functions_serves_a_saved_model(bus):
    import joblib
    from sklearn.dummy import DummyClassifier

    joblib.dump(DummyClassifier().fit([[0, 0, 0]] * 4, [0, 0, 0, 1]), bus.folder / "churn.joblib")
    (bus.folder / "scoring.py").write_text(blocks(ROOT / "docs/reference/functions.md", "python")[0])
    changes = {" send ": " send --timeout 3m "}
    assert '"output":0.25' in run_block(bus, "docs/reference/functions.md", changes)


def test_the_reloaders_page_rolls_a_version_out_and_back(bus):
    (bus.folder / "server").mkdir()
    with TfServing(bus.folder / "server") as replica:
        log = run_block(
            bus, "docs/reference/reloader.md", {"127.0.0.1:8500": replica.address, "/models/scorer": saved_models()}
        )
        assert f"{replica.address}  in step  1:stable  2:canary" in log
    assert 'key: "stable"\n      value: 1' in bus.run("fleet", "config", "risk/fraud").stdout


def test_the_hook_and_the_protocol_of_ones_own_work(bus, stub):
    examples = [blocks(ROOT / "docs/reference" / page, "python")[0] for page in ("servers.md", "hooks.md")]
    (bus.folder / "mine.py").write_text("".join(examples))
    stub.behaviour = lambda call: failure(400, "not today")
    bus.send(rows(1), "a")
    settings = {"options__route": "/guess", "hooks__custom": {"notify": "mine:notify"}}
    bus.forwarder(stub.url, "mine:Mine", env={"PYTHONUNBUFFERED": "1"}, **settings).wait_for_log("a not today")
    assert stub.calls[0].path == "/guess"


@pytest.mark.heavy
def test_the_tickets_example_sorts_its_tickets():
    done = subprocess.run([sys.executable, ROOT / "examples/tickets/run.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scored, urgent = done.stdout.split("support.urgent")
    teams = dict(re.findall(r"^  (\d)  (\w+)", scored, re.MULTILINE))
    assert teams == {"1": "billing", "2": "platform", "4": "accounts", "5": "accounts"}
    assert sorted(re.findall(r"(\w+) +ticket (\d)", urgent)) == [("globex", "2"), ("umbrella", "5")]
