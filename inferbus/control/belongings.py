"""Finds which of a cluster's topics and groups belong to one name, for `remove` and for `retention`."""

from collections.abc import Collection, Iterable

from inferbus.config import Config, Topics
from inferbus.config.own import is_group_of, kind_of, longer_stems

_WITH_SHARED_TOPICS = "mlserver", "seldon-v2"  # these dialects' topics are other systems'


class Belongings:
    def __init__(self, config: Config, name: str, existing: Collection[str], others: Iterable[str] = ()) -> None:
        """It heeds the config's other names, those in `others`, and those that the `existing` topics show."""
        self._own, self._existing = config.topics(name), existing
        self._others = [config.topics(each) for each in {*config.models, *config.pipelines, *others} - {name}]
        stem = self._own.stem
        known = (each.stem for each in self._others if each.stem.startswith(f"{stem}."))
        self._longer = {*known, *longer_stems(stem, existing)}

    def topics(self) -> dict[str, str]:
        """Returns each of its topics that exists, with its kind. None is one that another name has as its own."""
        own = self._own
        named = dict.fromkeys(own.of_queues(own.requests), "requests")
        named |= {own.results: "results", own.dead_letter: "dead-letter"}
        if own.dialect in _WITH_SHARED_TOPICS:
            named = {own.dead_letter: "dead-letter"}
        taken = {topic for other in self._others for topic in other.all} | _foreign_to(own)
        return {
            topic: kind
            for topic in sorted(set(self._existing) - taken)
            if (kind := named.get(topic) or self._kind_by_stem(topic))
        }

    def used_by_others(self) -> set[str]:
        """Returns the topics that another name reads as its source, or emits or logs to."""
        return {topic for other in self._others for topic in _foreign_to(other)}

    def groups(self, existing: Iterable[str]) -> list[str]:
        own = self._own.group
        others = {*self._longer, *(other.group for other in self._others)}
        rivals = [other for other in others if other == own or other.startswith(f"{own}.")]
        return sorted(
            group
            for group in existing
            if is_group_of(group, own) and not any(is_group_of(group, rival) for rival in rivals)
        )

    def _kind_by_stem(self, topic: str) -> str | None:
        kind = kind_of(topic, self._own.stem)
        return None if kind and any(kind_of(topic, stem) for stem in self._longer) else kind


def _foreign_to(topics: Topics) -> set[str]:
    logs = (topic for topic, name in topics.hooks if topic != topics.hook(name))
    return {*filter(None, [topics.source]), *topics.emits, *logs}
