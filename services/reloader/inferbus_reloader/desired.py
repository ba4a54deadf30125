"""How events, commands and trials change a fleet's state. No I/O.

A model with a new version is first only `desired`. One replica tries to load it; if that works it
becomes `proven` and every replica gets it, and if not, `desired` goes back to what was proven.
"""

from msgspec import Struct
from msgspec.structs import replace

from inferbus_schemas.fleets import Command, DiscoveryEvent, Fleet, Halt, Model, Verdict

STABLE, CANARY = "stable", "canary"
KEPT_VERDICTS = 100
KEPT_RETIRED = 20


class Trial(Struct):
    """What came of loading a model's new versions on the first replica."""

    fleet: str
    model: str
    tried: Model
    failure: str | None = None
    found: Model | None = None  # what that replica served before


class _Refused(Exception):
    pass


def after_event(fleet: Fleet, event: DiscoveryEvent) -> Fleet:
    others = set(fleet.replicas) - {event.address}
    return replace(fleet, replicas=sorted(others | {event.address} if event.state == "up" else others))


def after_command(fleet: Fleet, command: Command) -> Fleet:
    if command.id in fleet.verdicts:
        return fleet
    try:
        changed = _apply(fleet, command)
        verdict = Verdict(True, "accepted" if changed != fleet else "accepted; nothing had to change", changed.revision)
    except _Refused as refusal:
        changed, verdict = fleet, Verdict(False, str(refusal), fleet.revision)
    return replace(changed, verdicts=dict([*fleet.verdicts.items(), (command.id, verdict)][-KEPT_VERDICTS:]))


def after_trial(fleet: Fleet, trial: Trial) -> Fleet:
    name, desired = trial.model, fleet.desired.get(trial.model)
    if (
        name not in on_trial(fleet)
        or not desired
        or (desired.base_path, desired.versions) != (trial.tried.base_path, trial.tried.versions)
    ):
        return fleet  # a command has overtaken it
    if trial.failure is None:
        return _revised(fleet, fleet.desired, fleet.proven | {name: desired})
    if before := fleet.proven.get(name) or trial.found:
        revised = _revised(fleet, fleet.desired | {name: before}, fleet.proven | {name: before})
    else:
        revised = _revised(fleet, _without(fleet.desired, name), fleet.proven)
    return replace(revised, halts=fleet.halts | {name: Halt(trial.failure, revised.revision)})


def on_trial(fleet: Fleet) -> list[str]:
    return sorted(name for name, model in fleet.desired.items() if model != fleet.proven.get(name))


def _apply(fleet: Fleet, command: Command) -> Fleet:
    if command.action == "reload":
        if not fleet.revision:
            raise _Refused(f"{fleet.name} has no models yet, and a reload would empty its replicas")
        return replace(fleet, revision=fleet.revision + 1, forced_reloads=fleet.forced_reloads + 1)
    if command.action == "apply":
        if command.models is None:
            raise _Refused("`apply` needs `models`")
        desired = {name: _checked(fleet, name, model) for name, model in command.models.items()}
    elif command.model is None:
        raise _Refused(f"`{command.action}` needs a model")
    elif command.action == "revert":
        return _revert(fleet, command.model)
    elif model := _edit(fleet, command, command.model):
        desired = fleet.desired | {command.model: _checked(fleet, command.model, model)}
    else:
        desired = _without(fleet.desired, command.model)
    if desired == fleet.desired:
        return fleet
    halts = {name: halt for name, halt in fleet.halts.items() if desired.get(name) == fleet.desired.get(name)}
    return replace(_with_desired(fleet, desired), halts=halts)


def _edit(fleet: Fleet, command: Command, name: str) -> Model | None:
    model, version, label = fleet.desired.get(name), command.version, command.label
    if command.action == "remove":
        stable = model.labels.get(STABLE) if model else None
        if stable is not None and version in (None, stable):
            raise _Refused(f"version {stable} of {name} is stable; move that label or unlabel it first")
        versions = tuple(other for other in model.versions if other != version) if model and version is not None else ()
        return (
            Model(model.base_path, versions, {k: v for k, v in model.labels.items() if v != version})
            if model and versions
            else None
        )
    if command.action == "add":
        base_path = command.base_path or (model.base_path if model else "")
        if version is None:
            raise _Refused("`add` needs a version")
        if not base_path and fleet.server == "tfserving":
            raise _Refused(
                f"{command.fleet} has no model {name}; check both names, or give the new model's base path. "
                "A fleet of Triton or MLServer needs none, once reloader.fleets gives its `server`"
            )
        versions, labels = (model.versions, model.labels) if model else ((), {})
        return Model(base_path, (*versions, version), labels | {label or CANARY: version})
    if not model:
        raise _Refused(f"{command.fleet} has no model {name}")
    if label is None or (command.action == "label" and version is None):
        raise _Refused("`label` needs a version and a label, and `unlabel` a label")
    moved = {label: version} if command.action == "label" and version is not None else {}
    return replace(model, labels={k: v for k, v in model.labels.items() if k != label} | moved)


def _checked(fleet: Fleet, name: str, model: Model) -> Model:
    base_path, before = model.base_path.rstrip("/"), fleet.desired.get(name)
    if fleet.server != "tfserving":
        base_path, before = "", None
    elif not base_path.startswith("/") and "://" not in base_path:
        raise _Refused(f"the base path of {name} must be absolute, or a URL")
    if before and before.base_path != base_path:
        raise _Refused(f"{name} is served from {before.base_path}; put the version there, or use another model name")
    if not 0 < len(set(model.versions)) <= 100 or len(model.labels) > 100:
        raise _Refused(f"{name} must have 1 to 100 versions, and at most 100 labels")
    for label, version in model.labels.items():
        if version not in model.versions:
            raise _Refused(f"{name} has no version {version} for the label {label}; add it first")
    return Model(base_path, tuple(sorted(set(model.versions))), model.labels)


def _revert(fleet: Fleet, name: str) -> Fleet:
    if name not in fleet.desired or name not in fleet.previous_stable:
        raise _Refused(f"{name} has had no earlier stable version that a replica loaded")
    model, previous = fleet.desired[name], fleet.previous_stable[name]
    if name in fleet.reverted_to:
        return fleet
    reverted = Model(model.base_path, tuple(sorted({*model.versions, previous})), model.labels | {STABLE: previous})
    revised = _with_desired(fleet, fleet.desired | {name: reverted})
    return replace(revised, reverted_to=revised.reverted_to | {name: previous})


def _with_desired(fleet: Fleet, desired: dict[str, Model]) -> Fleet:
    """A change that loads nothing new needs no trial, and does not wait for one that is under way."""
    proven = {name: model for name, model in fleet.proven.items() if name in desired}
    for name, before in proven.items():
        model, asked = desired[name], fleet.desired[name]
        if set(model.versions) <= set(before.versions):
            proven[name] = model
        elif model.versions == asked.versions:
            moved = {k: v for k, v in model.labels.items() if v != asked.labels.get(k) and v in before.versions}
            proven[name] = replace(before, labels={k: v for k, v in before.labels.items() if k in model.labels} | moved)
    return _revised(fleet, desired, proven)


def _revised(fleet: Fleet, desired: dict[str, Model], proven: dict[str, Model]) -> Fleet:
    retired, previous = dict(fleet.retired), dict(fleet.previous_stable)
    for name, before in fleet.proven.items():
        labels = proven[name].labels if name in proven else {}
        if name not in proven or before.labels.keys() - labels:
            retired[name] = list(dict.fromkeys([*retired.pop(name, []), *sorted(before.labels.keys() - labels)]))[
                -KEPT_RETIRED:
            ]
        if STABLE in before.labels and labels.get(STABLE) != before.labels[STABLE]:
            previous[name] = before.labels[STABLE]
    retired |= {name: retired.get(name, []) for name in fleet.desired.keys() - desired}
    gone = [name for name in retired if name not in desired][:-KEPT_RETIRED]
    return replace(
        fleet,
        revision=fleet.revision + 1,
        desired=desired,
        proven=proven,
        previous_stable={name: version for name, version in previous.items() if name in desired},
        reverted_to={
            name: version
            for name, version in fleet.reverted_to.items()
            if name in desired and desired[name].labels.get(STABLE) == version
        },
        retired={name: labels for name, labels in retired.items() if name not in gone},
    )


def _without(models: dict[str, Model], name: str) -> dict[str, Model]:
    return {other: model for other, model in models.items() if other != name}
