"""A replica's next config, from what it should serve and what it does. No I/O.

A config replaces the last one whole, and its labels are checked against the versions that were
available before it. So, one config at a time:

1. Load new versions beside the old ones, with each label left where it is.
2. Move a label once its new version is available.
3. Unload a version once everything is loaded and no label has it.

A label that resolves is never left out, and never loses its version, unless it is to be removed.
"""

from dataclasses import dataclass, field

from inferbus_schemas.fleets import Model

Models = dict[str, Model]


@dataclass
class Seen:
    """One model, on one replica."""

    available: set[int] = field(default_factory=set)
    loading: set[int] = field(default_factory=set)
    failed: dict[int, str] = field(default_factory=dict)
    labels: dict[str, int | None] = field(default_factory=dict)  # None if its version is not loaded


Observed = dict[str, Seen]


def is_right(target: Models, observed: Observed) -> bool:
    for name in target.keys() | observed:
        seen, model = observed.get(name, Seen()), target.get(name)
        versions, labels = (set(model.versions), model.labels) if model else (set(), {})
        if (seen.available, seen.labels) != (versions, labels) or seen.loading:
            return False
    return True


def next_config(target: Models, observed: Observed, pushed: Models | None, *, labels_for_unavailable: bool) -> Models:
    """Returns the config to push next.

    If it equals `pushed`, the last that the replica took, the next step is to wait.
    """
    config = {}
    for name, model in target.items():
        seen = observed.get(name, Seen())
        early = pushed[name].labels if pushed and name in pushed else {}
        labels = {}
        for label, version in model.labels.items():
            current = seen.labels.get(label)
            if version in seen.available:
                labels[label] = version
            elif current is not None:
                labels[label] = current
            elif labels_for_unavailable and (label not in seen.labels or early.get(label) == version):
                labels[label] = version  # even then, a label that exists may not be pointed elsewhere
        in_use = {version for label, version in seen.labels.items() if version is not None}
        old = in_use if seen.available >= set(model.versions) else seen.available | in_use
        config[name] = Model(model.base_path, tuple(sorted({*model.versions, *old})), labels)
    return config


def with_what_is_served(proven: Models, desired: Models, observed: Observed) -> Models:
    """Until a model is proven, a replica keeps what it has of it. So a running fleet is adopted with no gap."""
    served = {
        name: Model(
            model.base_path, tuple(sorted(seen.available)), {k: v for k, v in seen.labels.items() if v is not None}
        )
        for name, model in desired.items()
        if (seen := observed[name]).available
    }
    return served | proven


def apart_from_trials(settled: Models, desired: Models, observed: Observed) -> Observed:
    """Returns what is observed without the versions on trial, so that a trial which was cut short need not unload and
    load again.
    """
    others = dict(observed)
    for name, model in desired.items():
        seen, tried = observed[name], set(model.versions) - set(settled[name].versions if name in settled else ())
        others[name] = Seen(seen.available - tried, seen.loading - tried, seen.failed, seen.labels)
    return others


def failures(target: Models, observed: Observed) -> dict[tuple[str, int], str]:
    return {
        (name, version): error
        for name, model in target.items()
        for version, error in observed.get(name, Seen()).failed.items()
        if version in model.versions
    }


def without_failed(config: Models, failed: dict[tuple[str, int], str]) -> Models:
    """Returns the config without the versions that failed.

    A server tries a failed version again only after a config that lacks it.
    """
    cleared = {}
    for name, model in config.items():
        if versions := tuple(version for version in model.versions if (name, version) not in failed):
            cleared[name] = Model(model.base_path, versions, {k: v for k, v in model.labels.items() if v in versions})
    return cleared
