import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from inferbus.cli.jobs import EXAMPLES, JOBS
from inferbus.cli.main import main


def paths(group=main, prefix=""):
    for name in group.list_commands(None):
        yield prefix + name
        if isinstance(command := group.get_command(None, name), click.Group):
            yield from paths(command, f"{name} ")


def test_the_help_lists_every_command_once_under_its_job():
    sections = CliRunner().invoke(main, ["--help"]).output.split("\n\n")
    listed = {
        heading[:-1]: [row.split()[0] for row in rows if row[2] != " "]
        for heading, *rows in map(str.splitlines, sections)
        if heading[:-1] in JOBS
    }
    assert listed["Call over HTTP"] == ["gateway", "batch-worker"] and [*listed][-1] == "Leave another system"
    assert sorted(name for names in listed.values() for name in names) == main.list_commands(None)


@pytest.mark.parametrize("path", list(paths()))
def test_a_commands_help_has_an_example_that_it_takes(path):
    assert EXAMPLES[path] in CliRunner().invoke(main, [*path.split(), "--help"]).output
    command, arguments = main, shlex.split(EXAMPLES[path])[1:]
    while isinstance(command, click.Group):
        command, arguments = command.get_command(None, arguments[0]), arguments[1:]
    command.make_context(command.name, arguments).close()


def test_a_misspelt_command_gets_a_suggestion():
    assert "did you mean `status`?" in CliRunner().invoke(main, ["stauts"]).output


def complete(folder, line):
    """What bash offers for a tab at the end of the line."""
    words = line.split(" ")
    script = f"""
        eval "$(inferbus completion bash)"
        compopt() {{ echo "$2"; }}
        COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}
        _inferbus_completion inferbus; echo "${{COMPREPLY[@]}}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("inferbus res", ["rescore", "result", "resume"]),
        ("inferbus fleet re", ["reload", "remove", "revert"]),
        ("inferbus forwarder triage --max-b", ["--max-batch"]),
        ("inferbus forwarder triage --ordering ", ["none", "output", "key", "partition"]),
        ("inferbus pause t", ["triage", "tickets"]),
        ("inferbus pause --config other.yaml ", ["churn"]),
        ("inferbus pause --config broken.yaml ", []),
        ("inferbus batch triage -i ", ["default"]),  # the shell's own completion of files
    ],
)
def test_bash_completes(tmp_path, line, offered):
    (tmp_path / "inferbus.yaml").write_text("models: {triage: {}, digits: {}}\npipelines: {tickets: {}}")
    (tmp_path / "other.yaml").write_text("models: {churn: {}}")
    (tmp_path / "broken.yaml").write_text("models: {")
    assert complete(tmp_path, line) == offered
