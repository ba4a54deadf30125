"""The dashboard and the alerts, against a real Prometheus that scrapes running services."""

import json
import math
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support.environments import program
from tests.support.servers import Server, answers
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]


class Prometheus(Server):
    def __init__(self, folder, services):
        super().__init__(folder)
        targets = [{"targets": [service.url.removeprefix("http://") for service in services]}]
        jobs = [{"job_name": "inferbus", "scrape_interval": "1s", "static_configs": targets}]
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": jobs}))

    def command(self):
        places = "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"
        return program("prometheus"), *places, f"--web.listen-address=127.0.0.1:{self.http_port}"

    def is_ready(self):
        return answers(f"{self.http}/-/ready")

    def has_numbers_for(self, query):
        with urllib.request.urlopen(f"{self.http}/api/v1/query?query={urllib.parse.quote(query)}") as response:
            return any(math.isfinite(float(each["value"][1])) for each in json.load(response)["data"]["result"])


@pytest.mark.heavy
@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "config", MONITORING / "prometheus.yml"),
        ("test", "rules", Path(__file__).with_name("alerts_cases.yaml")),
    ],
    ids=["check", "test"],
)
def test_promtool_accepts_the_rules(arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.heavy
def test_every_query_finds_data(bus, stub):
    stub.behaviour = lambda call: failure(500) if call.rows == ["bad"] else None
    branches = [{"name": "items", "each": "request.instances", "input": "{instances: [item]}"}]
    stages = [{"name": "only", "url": stub.url, "protocol": "v1", "http_port": 0, "parallel": branches}]
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {f"{bus.name}-chain": {"stages": stages}}}))
    prefix = {"INFERBUS_KAFKA__PREFIX": bus.name}
    variants = {"v2": {"share": "50%"}, "v3": {"shadow": "100%"}}
    services = [
        bus.start("reloader", "--http-port=0", env=prefix),
        bus.forwarder(stub.url, hooks__custom={"quiet": "builtins:id"}, queues={"bulk": {}}, variants=variants),
        bus.start("stage", f"{bus.name}-chain", "only"),
        bus.start("gateway", "--port=0", env=prefix),
        bus.start("forwarder", f"{bus.name}-a", f"{bus.name}-b", f"--url={stub.url}", "--http-port=0"),
    ]
    services[0].wait_ready()
    bus.send({"fleet": "a/b", "address": "127.0.0.1:1", "state": "up"}, topic=f"{bus.name}.fleets.discovery")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = {target["expr"] for panel in panels for target in panel["targets"]}
    queries |= {selector for rule in RULES for selector in re.findall(r"(?:inferbus_\w+|\bup)(?:{.*?})?", rule["expr"])}
    empty = {query.replace("$model", ".*").replace("$__rate_interval", "1m") for query in queries}

    def none_is_empty():
        for topic in (bus.requests, f"inferbus.{bus.name}-chain.requests"):
            bus.send_all({"good": rows(1), "bad": rows("bad")}, topic=topic)
        empty.difference_update([query for query in empty if prometheus.has_numbers_for(query)])
        return not empty

    with Prometheus(bus.folder, services) as prometheus:
        wait_for(none_is_empty, lambda: f"data for {empty}")
    assert len(queries) > 20
