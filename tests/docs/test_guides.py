"""Follows the tutorial and each guide as a reader would.

A block that starts with `# FILE` is saved, and an `sh` block is run. A `text` block is what the block before it must
print, where `…` stands for anything. `console` blocks need a cluster or change the machine, and are not run.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from inferbus.runtime.processes import free_port
from tests.support.environments import program
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
# These change nothing, so a reader who was too quick for the service can run them again.
ONLY_LOOKS = re.compile(r"(inferbus (status|errors|compare|usage|result|tail|traffic \w+\n)|inferbus send .*REFUND)")


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def lacking(expected, printed):
    squeezed = re.sub(r" +", " ", printed)
    patterns = {line: ".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in expected.splitlines()}
    return [line for line, pattern in patterns.items() if not re.search(pattern, squeezed)]


class Reader:
    def __init__(self, bus):
        self.bus, self.up, self.port = bus, None, free_port()
        bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
        bus.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{bus.env['PATH']}"
        (bus.folder / "deploy").symlink_to(ROOT / "deploy")
        (bus.folder / "examples").symlink_to(ROOT / "examples")
        (bus.folder / "exported").touch()

    def follow(self, page):
        text = page.read_text().replace("127.0.0.1:9092", self.bus.bootstrap).replace("8700", str(self.port))
        text = text.replace("127.0.0.1:8000", f"127.0.0.1:{free_port()}")
        text = text.replace("support.", f"{self.bus.name}-support.")
        for tool in (tool for tool in ("kcat", "helm") if f"\n{tool} " in text):
            self.bus.env["PATH"] += f"{os.pathsep}{program(tool).parent}"
        for topic in re.findall(r"-P -t (\S+)", text):
            self.bus.create(topic)  # the tests' broker creates none by itself
        found = blocks(text)
        assert any(language == "text" for language, _ in found)
        for (language, block), (following, expected) in zip(found, [*found[1:], ("", "")], strict=True):
            if block == "inferbus up\n":
                self.restart()
            elif language == "sh":
                self.run(block, expected if following == "text" else "")
            elif self.up and block.startswith("# inferbus.yaml") and expected != "inferbus up\n":
                self.change_config(block)
            elif language not in ("text", "console"):
                self.save(block)

    def save(self, block):
        (self.bus.folder / re.match(r"# (\S+)\n", block)[1]).write_text(block)

    def change_config(self, block):
        seen = len(self.up.log)
        self.save(block)
        wait_for(
            lambda: re.search(r"(?s)has changed.*(model|main) is ready.*serving ", self.up.log[seen:]),
            lambda: self.up.log,
        )

    def restart(self):
        assert not self.up or self.up.stop() == 0
        self.up = self.bus.start("up")
        self.up.wait_for_log("Everything has started")

    def run(self, script, expected):
        def attempt():
            # Through a file, since what a block leaves in the background must outlive it.
            whole = f'. ./exported; (set -e\n{script}export -p > exported); echo "It ended with $?."; exec sleep 600'
            shell = self.bus.launch(["bash", "-c", whole])
            self.status, self.printed = int(shell.wait_for_log(r"It ended with (\d+)\.", 180)[1]), shell.log
            return not lacking(expected, self.printed)

        if ONLY_LOOKS.match(script):
            wait_for(attempt, lambda: f"{lacking(expected, self.printed)} in:\n{self.printed}", pause=1)
        else:
            assert attempt(), f"{script}did not print {lacking(expected, self.printed)}:\n{self.printed}"
        assert bool(self.status) == bool(re.search(r'Error: model|"status":"error"|[1-9] failed', expected)), (
            self.printed
        )


@pytest.mark.parametrize("page", [TUTORIAL, *sorted(ROOT.glob("docs/guides/*.md"))], ids=lambda page: page.stem)
def test_a_reader_sees_what_the_page_says(bus, page):
    reader = Reader(bus)
    reader.save(next(block for language, block in blocks(TUTORIAL.read_text()) if language == "python"))
    reader.follow(page)
