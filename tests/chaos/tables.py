"""A source of Debezium's changes and deletes, and the check that what is emitted ends as the source does."""

import json
import time
from collections import defaultdict

from confluent_kafka import KafkaException

from tests.chaos.load import Load, row_of
from tests.support.topics import TopicWatcher

SOURCE = "customers"
CHANGES_A_KEY, KEYS_AT_ONCE = 5, 4
MAPPING = {"input": "{instances: [request.row]}", "output": "previous.predictions[0]"}


def settings_for(name):
    """All else is left at its default, `ordering` and `table` included."""
    items = {"topic": f"{SOURCE}.{name}.items", "each": "request.twice && [output, output] || [output]"}
    emit = [{"topic": f"{SOURCE}.{name}"}, *([items] if name == "table" else [])]
    return {"source": {"topic": SOURCE, "envelope": "debezium", "when": "request.open"}, "emit": emit}


def score_of(change, name):
    """What the model and the pipeline make of a change. None means that its key is deleted."""
    change = change and change.get("after", change)
    if not (change and change["open"]):
        return None
    return change["row"] + (2 if name == "tables" and change["twice"] else 1)


class TableLoad(Load):
    """A key's changes come close together, and then no more, so that none hides an earlier wrong end."""

    def _record(self, number):
        key = b"k%d" % (number // (CHANGES_A_KEY * KEYS_AT_ONCE) * KEYS_AT_ONCE + number % KEYS_AT_ONCE)
        # The model refuses a negative row until it is healed, which gives a replay its work.
        row = -row_of(number) - 1 if number % 23 == 0 else row_of(number) + 1
        change = {"row": row, "open": number % 11 > 0, "twice": number % 3 > 0}
        event = {"op": "d", "after": None} if number % 7 == 0 else {"op": "u", "after": change}
        return None if number % 14 == 0 else json.dumps(event).encode(), key


def differences(source, emitted, name):
    """Returns the keys that do not end on the score of their newest change."""
    wanted = {record.key: score_of(record.value and record.json, name) for record in source}
    found = {record.key: record.value and record.json for record in emitted}
    return sorted(key for key in wanted.keys() | found.keys() if wanted.get(key) != found.get(key))


def wrong_items(source, items):
    """Returns the items' keys that do not end as the newest change has them. A change has one item or two."""
    wanted = {}
    for key, change in {record.key: record.value and record.json for record in source}.items():
        score = score_of(change, "table")
        wanted |= {key + b"#0": score, key + b"#1": score if score and change["after"]["twice"] else None}
    found = {record.key: record.value and record.json for record in items}
    return sorted(key for key in wanted.keys() | found.keys() if wanted.get(key) != found.get(key))


def overwritten(emitted):
    """Returns the keys for which a change was emitted twice, or after a newer one."""
    offsets = defaultdict(list)
    for record in emitted:
        offsets[record.key].append(int(record.id.rpartition("-")[2]))
    return sorted(key for key, each in offsets.items() if each != sorted(set(each)))


class TableChecker:
    def __init__(self, settings, name, *, exactly_once):
        self._settings, self._name, self._exactly_once = settings, name, exactly_once
        self.keys = self.superseded = 0

    def read(self, patience):
        """Until the tables agree, or for `patience`, since a replica that was cut off may still owe a repair."""
        topics = SOURCE, f"{SOURCE}.{self._name}", f"inferbus.{self._name}.results", f"{SOURCE}.table.items"
        watchers = [TopicWatcher(self._settings, topic, lambda: None) for topic in topics]
        give_up_at = time.monotonic() + patience
        while True:
            try:
                source, emitted, results, items = (watcher.to_the_end() for watcher in watchers)
            except KafkaException:
                continue
            self._wrong = differences(source, emitted, self._name) + wrong_items(source, items)
            if not self._wrong or time.monotonic() > give_up_at:
                break
            time.sleep(1)
        self._overwritten = overwritten(emitted) if self._exactly_once else []
        self.keys = len({record.key for record in source})
        self.superseded = sum((record.json["error"] or {}).get("code") == "superseded" for record in results)
        for watcher in watchers:
            watcher.close()
        return self

    def broken_promises(self):
        found = {"a key that ends wrong": self._wrong, "a change repeated or out of order": self._overwritten}
        return {promise: keys for promise, keys in found.items() if keys}
