"""A fleet as a table of replicas against versions and labels."""

from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.table import Table

from inferbus_schemas.fleets import Fleet, Replica


def print_fleet(fleet: Fleet, replicas: Mapping[tuple[str, str], Replica]) -> None:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in (fleet.name, "state", *fleet.desired):
        table.add_column(heading, overflow="fold")
    table.add_row("desired", "", *(_versions(model.versions, model.labels) for model in fleet.desired.values()))
    notes = [f"{model} was halted and put back: {halt.reason}" for model, halt in fleet.halts.items()]
    for address in fleet.replicas:
        replica = replicas.get((fleet.name, address))
        served = [replica.models.get(name) if replica else None for name in fleet.desired]
        cells = (_versions(model.versions, model.labels) if model else "-" for model in served)
        table.add_row(address, replica.state.replace("_", " ") if replica else "untouched", *cells)
        notes += [f"{address}: {replica.reason}"] if replica and replica.reason else []
    console = Console(highlight=False, markup=False)
    console.print(table)
    console.print("\n".join([*notes, ""]), end="" if notes else "\n", soft_wrap=True)


def _versions(versions: Iterable[int], labels: Mapping[str, int]) -> str:
    return "  ".join(
        ":".join([str(version), *(k for k, v in sorted(labels.items()) if v == version)]) for version in versions
    )
