"""The reference pages of the manual."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import yaml
from pydantic import BaseModel

from inferbus.cli.jobs import EXAMPLES, JOBS
from inferbus.cli.main import main, summary
from inferbus.config import KafkaSettings, ModelSettings, StepSettings
from inferbus.config.batches import BatchesSettings
from inferbus.config.events import EmitSettings, RegistrySettings, SourceSettings
from inferbus.config.forwarder import NameSettings, QueueSettings
from inferbus.config.gateway import GatewaySettings
from inferbus.config.payloads import PayloadSettings
from inferbus.config.pipeline import PipelineSettings
from inferbus.config.prompt import PromptSettings
from inferbus.config.reloader import ReloaderSettings
from inferbus.config.settings import LogSettings, TracingSettings
from inferbus.config.stage import BranchSettings, LinkSettings, StageSettings
from inferbus.config.variants import VariantSettings, WithVariants
from inferbus.telemetry.metrics import CATALOGUE

CONFIGURATION = """\
# Configuration

```yaml
kafka: {bootstrap: "${BROKERS:-localhost:9092}"}
models:
  digits: {url: "grpc://127.0.0.1:8081", protocol: v2, concurrency: 8, max_batch: 64}
```

The file is `--config`, or `./inferbus.yaml`. Flags override variables, which override the file.

- `--set kafka.partitions=8` sets any key. For `forwarder` and `stage`, a key of the model or stage needs no prefix.
- A flag's variable is its name: `INFERBUS_MAX_BATCH`. Any key has one too: `INFERBUS_KAFKA__SESSION_TIMEOUT`.
- `${VAR}` and `${VAR:-default}` in a value are read from the environment, and `$${` writes `${`.
- Durations need a unit (`500ms`, `30s`, `5m`, `1h`). Sizes may have one (`512KiB`, `8MB`).
- `inferbus check` tries a config. For help in an editor, start the file with
  `# yaml-language-server: $schema=PATH/TO/schemas/inferbus.schema.json`.
- Top-level keys that start with `x-` are ignored, so they can hold YAML anchors.
"""

COMMANDS = """\
# Commands

`inferbus COMMAND --help` lists a command's flags. All but `completion` take `--bootstrap`, `--kafka-properties`,
`--config` and `--set`. `inferbus completion --help` says how to have your shell complete commands, flags and names.
"""

METRICS = """\
# Metrics

`--http-port` serves these, on loopback unless `--http-host` says otherwise.

| route | answers 200 |
|---|---|
| `/healthz` | while the process responds, whatever the broker and the model do |
| `/readyz` | while it is in its group, its model is up and its outcomes are being written; a 503 gives the reason |
| `/metrics` | with the metrics below, for Prometheus |

A forwarder's `stage` label is its name. A hook has the same series, with `model="NAME.hook.HOOK"`.
So has a shadow, with `model="NAME.shadow.VARIANT"`.

| metric | type | labels | meaning |
|---|---|---|---|
"""


def keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from keys(type(field.default), f"{prefix}{name}.")
            continue
        shown = "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
        choices = [f"`{choice}`" for choice in getattr(field.annotation, "__args__", ()) if isinstance(choice, str)]
        meaning = f"{field.description} One of {', '.join(choices)}." if choices else field.description
        yield f"| `{prefix}{field.alias or name}` | {'' if field.default in (None, '') else shown} | {meaning} |\n"


def beyond(section: type[BaseModel], *others: type[BaseModel]) -> list[str]:
    shared = {row for other in others for row in keys(other)}
    return [row for row in keys(section) if row not in shared]


def command_rows(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        command: click.Command | None = main
        for word in path.split():
            assert isinstance(command, click.Group)
            command = command.get_command(click.Context(main), word)
        assert command
        yield f"| `{path}` | {summary(command)} | `{EXAMPLES[path]}` |\n"


def commands() -> str:
    heading = "| command | does | example |\n|---|---|---|\n"
    return COMMANDS + "".join(f"\n## {job}\n\n{heading}{''.join(command_rows(paths))}" for job, paths in JOBS.items())


def alerts() -> str:
    (group,) = yaml.safe_load((Path(__file__).parents[1] / "deploy/monitoring/alerts.yaml").read_text())["groups"]
    rows = (f"| `{rule['alert']}` | {rule['annotations']['description']} |\n" for rule in group["rules"])
    return f"\n## Alerts\n\n| alert | what it means, and what to do |\n|---|---|\n{''.join(rows)}"


def files() -> dict[str, str]:
    tables = {
        "Top level": [
            *keys(KafkaSettings, "kafka."),
            *keys(PayloadSettings, "payloads."),
            *keys(RegistrySettings, "schema_registry."),
            *keys(LogSettings, "log."),
            *keys(TracingSettings, "tracing."),
        ],
        "A model or a stage": keys(WithVariants),
        "One of its `variants`, beside its keys for a server and for calls": beyond(VariantSettings, StepSettings),
        "Its `prompt`, whose other keys go into the chat request": keys(PromptSettings),
        "A model or a pipeline": keys(NameSettings),
        "One of its `queues`": keys(QueueSettings),
        "Its `source`": keys(SourceSettings),
        "An entry of its `emit`": keys(EmitSettings),
        "A model only, under `models.NAME`": beyond(ModelSettings, WithVariants, NameSettings),
        "A pipeline only, under `pipelines.NAME`": beyond(PipelineSettings, NameSettings),
        "A stage or a branch": beyond(LinkSettings, WithVariants),
        "A stage only": beyond(StageSettings, LinkSettings, WithVariants),
        "A branch only, in a stage's `parallel`": beyond(BranchSettings, LinkSettings),
        "The gateway, under `gateway`": keys(GatewaySettings),
        "Files and batches, under `batches`": keys(BatchesSettings),
        "The reloader, under `reloader`": keys(ReloaderSettings),
    }
    sections = (
        f"\n## {title}\n\n| key | default | meaning |\n|---|---|---|\n{''.join(rows)}" for title, rows in tables.items()
    )
    metrics = (
        f"| `{entry.name}` | {entry.kind} | {', '.join(entry.labels)} | {entry.meaning} |\n" for entry in CATALOGUE
    )
    return {
        "docs/reference/commands.md": commands(),
        "docs/reference/configuration.md": CONFIGURATION + "".join(sections),
        "docs/reference/metrics.md": METRICS + "".join(metrics) + alerts(),
    }
