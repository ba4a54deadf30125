"""Holds what the topics show against the reference, promise by promise."""

import json
from collections import Counter, defaultdict

from inferbus.requester.events import text_in
from tests.support.combinations.reference import emitted_by, is_request, outcome_of, table_after_replay


def broken_promises(plan, seen):
    """Returns each broken promise, with the ids or keys that show it."""
    records, outcomes = {record.id: record for record in plan.records}, defaultdict(list)
    for result in seen.results:
        outcomes[seen.ids[result.id]].append(_summary(result.json, seen.stored))
    cancelled = {id for id, each in outcomes.items() if ("dropped", "cancelled") in each}
    found = {
        "each request has the reference's outcome": [
            record.id for record in plan.records if not _is_right(plan, record, set(outcomes[record.id]))
        ],
        "a cancel holds while the name is paused": [
            id for id in seen.were_cancelled_in_time - cancelled if not _skips_every_stage(plan, records[id])
        ],
        "each error has a dead letter": {id for id, each in outcomes.items() if "error" in dict(each)}
        ^ {seen.ids[letter.id] for letter in seen.letters},
        "what is emitted is what the reference emits": _wrongly_emitted(plan, seen, cancelled),
        "a language model's answer has its tokens": [
            each.id for each in seen.results if each.json["status"] == "ok" and _lacks_tokens(plan, each.json)
        ],
        "a stream is one call's, of the last stage and of no shadow": [*_wrong_streams(plan, seen)],
        "a dead letter by reference has no copy": [
            each.id for each in seen.letters if plan.has_references and "inferbus-event" in each.headers and each.value
        ],
        "a shadow's answers name it, and no result does": [
            *(each.id for each in seen.copies if each.json["status"] == "ok" and not _is_of_a_shadow(each.json)),
            *(each.id for each in seen.results if _is_of_a_shadow(each.json)),
        ],
    }
    topics = seen.results, *seen.emitted.values()
    if plan.delivery == "exactly-once" and plan.rescores_before is None:
        found["nothing is repeated"] = [id for each in (*topics, seen.letters) for id in _repeats(each)]
    if plan.is_ordered:
        found["a key's outcomes keep their order"] = [id for each in topics for id in _overtaken(each, seen, records)]
    if plan.is_ordered and plan.has_source:
        found["a table ends right"] = [key for topic in ("scored", "high") for key in _wrong_keys(plan, seen, topic)]
    if plan.is_ordered and plan.emits_items:
        found["no old item stays"] = _wrong_items(plan, seen)
    return {promise: sorted(shown_by) for promise, shown_by in found.items() if shown_by}


def _summary(result, stored):
    error, output = (
        result["error"],
        json.loads(stored[result["output_ref"]]) if "output_ref" in result else result["output"],
    )
    if result["status"] == "error":  # a forwarder's stage has its model's name
        return "error", error["stage"] if error["stage"] != result["model"] else "s0"
    return result["status"], error["code"] if error else output


def _lacks_tokens(plan, result):
    prompted = {stage.name for stage in plan.stages if stage.is_prompted and stage.kind == "plain"}
    calls = [
        timing
        for timing in result["timings"]
        if (timing["stage"] if plan.is_pipeline else "s0") in prompted and timing["batch_size"]
        if timing.get("variant", "main") == "main" and "missing" not in timing
    ]
    return result.get("usage", {}).get("completion_tokens", 0) < len(calls)


def _wrong_streams(plan, seen):
    calls = defaultdict(dict)
    for chunk in seen.chunks:
        calls[chunk["id"], chunk["call"]] |= dict(enumerate(chunk["events"], start=chunk["first"]))
    for (id, _), events in calls.items():
        marks = {(each["model"], each["id"]) for each in events.values() if text_in(each)}
        (model, _), *others = marks
        if others or model[:2] != plan.stages[-1].name or "shadow" in model or [*events] != [*range(len(events))]:
            yield id


def _is_of_a_shadow(result):
    return any((timing.get("variant") or "").endswith("shadow") for timing in result["timings"])


def _is_right(plan, record, outcomes):
    wanted = {outcome_of(plan, record)} if is_request(record) else set()
    if record.is_event and plan.keeps_only_failures:
        wanted = {each for each in wanted if each[0] != "ok"}
    if record.id in plan.cancelled:
        return bool(outcomes) and outcomes <= wanted | {("dropped", "cancelled")}
    return outcomes == wanted


def _skips_every_stage(plan, record):
    return record.n % 2 and all(stage.skips_odd for stage in plan.stages)


def _wrongly_emitted(plan, seen, cancelled):
    found = defaultdict(set)
    for topic, emitted in seen.emitted.items():
        for each in emitted:
            value = each.value and each.json
            found[seen.ids[each.id]].add((topic, value if plan.is_pipeline or topic != "failed" else "s0"))
    return [
        record.id
        for record in plan.records
        if found[record.id] != (wanted := set(emitted_by(plan, record).items()))
        and not (record.id in cancelled and found[record.id] <= wanted)
    ]


def _repeats(topic):
    return [id for id, count in Counter(record.id for record in topic).items() if count > 1]


def _overtaken(topic, seen, records):
    """Looks at first appearances, since a repeat comes late by its nature. Order holds within a queue."""
    latest = {}
    for id in dict.fromkeys(seen.ids[each.id] for each in topic):
        if records[id].key is not None:
            if int(id) < latest.get(lane := (records[id].key, records[id].queue), -1):
                yield id
            latest[lane] = int(id)


def _wrong_keys(plan, seen, topic):
    last = {each.key.decode(): each.value and each.json for each in seen.emitted_at_end[topic] if each.key}
    wanted = table_after_replay(plan, topic)
    newest = {record.key: record for record in plan.records if record.is_event and record.key}
    for key, record in newest.items():
        # A repair serves the key's newest change again, which undoes a late write only if that change emits.
        may_stand = "cut off" in plan.faults and topic not in emitted_by(plan, record, is_healed=plan.is_table)
        if last.get(key) != wanted.get(key) and not (may_stand and plan.delivery == "at-least-once"):
            yield key


def _wrong_items(plan, seen):
    """The items are the digits of what `scored` must hold."""
    last = {each.key.decode(): each.value and each.json for each in seen.emitted_at_end["digits"] if each.key}
    rows = table_after_replay(plan, "scored")
    wanted = {f"{key}#{index}": digit for key, row in rows.items() for index, digit in enumerate(str(row))}
    newest = {record.key: record for record in plan.records if record.is_event and record.key}
    may_stand = "cut off" in plan.faults and plan.delivery == "at-least-once"
    excused = {
        key for key, each in newest.items() if may_stand and "scored" not in emitted_by(plan, each, is_healed=True)
    }
    keys = [key for key in {*last, *wanted} if key.partition("#")[0] in newest.keys() - excused]
    return [key for key in keys if last.get(key) != wanted.get(key)]
