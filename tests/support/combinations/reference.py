"""What should come of a plan's records, worked out one at a time. It shares no code with inferbus."""


def is_refused(stage_name, row, *, is_healed):
    """Each stage's models refuse some rows for good, and some until they are healed."""
    place = (row + int(stage_name[1:]) * 5) % 17
    return place == 0 or (place in (3, 8) and not is_healed)


def outcome_of(plan, record, *, is_healed=False):
    """Returns ("ok", output), or ("error", the stage that refused it)."""
    value = record.n
    for stage in plan.stages:
        if stage.skips_odd and record.n % 2:
            continue
        rows = [value, record.n] if stage.kind in ("each", "all") else [value]
        if any(is_refused(stage.name, row, is_healed=is_healed) for row in rows):
            return "error", stage.name
        value = sum(row + 1 for row in rows)
    return "ok", value


def is_request(record):
    return record.n is not None and record.is_open


def emitted_by(plan, record, *, is_healed=False):
    """Returns the value that each topic gets for the record. None is a tombstone."""
    if not is_request(record):
        deletes = record.key is not None and (record.n is None or plan.is_table)
        return {"scored": None, "high": None} if deletes else {}
    if plan.has_source and not (record.is_event or record.asks_to_emit):
        return {}
    status, output = outcome_of(plan, record, is_healed=is_healed)
    if status == "error":
        return {"failed": output}
    if output > 20:
        return {"scored": output, "high": output}
    is_excluded_row = plan.is_table and record.is_event and record.key is not None
    return {"scored": output} | ({"high": None} if is_excluded_row else {})


def table_after_replay(plan, topic):
    """Returns each key's last value, once every dead letter of a table has been replayed to healed models."""
    events = [record for record in plan.records if record.is_event and record.key]
    newest, table = {record.key: record for record in events}, {}
    for record in events:
        emitted = emitted_by(plan, record, is_healed=plan.is_table and record is newest[record.key])
        if topic in emitted:
            table[record.key] = emitted[topic]
    return {key: value for key, value in table.items() if value is not None}
