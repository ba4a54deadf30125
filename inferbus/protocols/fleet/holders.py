"""Decides which replicas to call for a label or a version, from what the reloader has published. No I/O."""

from inferbus.kafka.fleets import FleetStates
from inferbus_schemas.fleets import Replica


class NotServed(Exception):
    pass


def holders(states: FleetStates, name: str, model: str, asked: str) -> dict[str, int]:
    """Returns the version to call at each address. `asked` is a label, or the number of a version."""
    if not (fleet := states.fleets.get(name)):
        raise NotServed(f"no fleet is named {name}; start `inferbus reloader` and `inferbus discover`")
    if not (proven := fleet.proven.get(model)):
        raise NotServed(f"{name} serves no model {model}; set `model`, or add it with `inferbus fleet add`")
    version = ({str(each): each for each in proven.versions} | proven.labels).get(asked)
    if version is None:
        raise NotServed(f"{model} has no label or version {asked} in {name}; see `inferbus fleet show`")
    replicas = [each for at in fleet.replicas if (each := states.replicas.get((name, at))) and model in each.models]
    chosen = {each.address: version for each in replicas if version in each.models[model].versions}
    # The first replicas to load a version cannot take the whole fleet's traffic, so the rest go on until half have it.
    behind = {each.address: old for each in replicas if (old := _pointed(each, model, asked)) not in (None, version)}
    loading = [each for each in replicas if each.address in behind.keys() - chosen and each.state != "failed"]
    if not chosen or len(loading) > len(chosen):
        chosen = {address: old for address, old in behind.items() if old is not None} | chosen
    if not chosen:
        raise NotServed(f"no replica of {name} holds version {version} of {model}; see `inferbus fleet show`")
    return chosen


def _pointed(replica: Replica, model: str, label: str) -> int | None:
    return replica.models[model].labels.get(label)
