import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from generate.__main__ import files
from inferbus.config import load_config
from tests.support.stub import rows

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_generated_files_are_up_to_date():
    stale = [path for path, text in files().items() if (ROOT / path).read_text() != text]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configs_load(page, tmp_path, monkeypatch):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLBACK_SECRET", "secret")
    (tmp_path / "file").touch()
    for block in blocks(page, "yaml"):
        (tmp_path / "inferbus.yaml").write_text(re.sub(r"_file: [\w./]+", "_file: file", block))
        jsonschema.validate(yaml.safe_load(block), json.loads((ROOT / "schemas/inferbus.schema.json").read_text()))
        config = load_config()
        assert config.models or config.pipelines


def test_the_readmes_python_gets_a_result(bus, stub):
    bus.forwarder(f"{stub.url}/predict", "http")
    (example,) = blocks(ROOT / "README.md", "python")
    program = example.replace("127.0.0.1:9092", bus.bootstrap).replace('"mine"', repr(bus.name))
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert (printed, stub.calls[0].json) == ("ok {'predictions': [[1, 2, 3]]}\n", rows([1, 2, 3]))
