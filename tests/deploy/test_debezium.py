"""A table in PostgreSQL, scored through real Debezium on a real Connect worker."""

import json
import secrets

from aiohttp import web

from tests.support.sinks import POSTGRES_SOURCE, connect_worker, postgres
from tests.support.waiting import wait_for

LARGE = {"notes": "text", "photo": "bytea", "tags": "text[]", "counts": "int[]", "links": "uuid[]", "extra": "jsonb"}
TYPES = {"balance": "decimal(2)", "born": "date", "seen": "timestamp-micros", "opens": "time-micros"}
ROW = (
    '{"id":1,"balance":-12.50,"ratio":0.333333333333333333333,"born":"1961-04-12",'
    '"seen":"2026-01-02T03:04:05.678901","opens":"09:30:00.000000"}'
)


def test_a_table_is_kept_scored_with_and_without_schemas_and_no_placeholder_is_scored(bus, stub):
    stub.behaviour = lambda call: web.Response(body=call.body, content_type="application/json")
    small = "{" + ", ".join(f"{name}: request.{name}" for name in json.loads(ROW)) + "}"

    def model(name, kind, input, **source):
        bus.create(topic := f"{bus.name}-{kind}.public.customers")
        emit = {"topic": f"{bus.name}.{name}", "key": "key.id", "tombstones": True}
        source |= {"topic": topic, "envelope": "debezium"}
        return {f"{bus.name}-{name}": {"url": stub.url, "source": source, "input": input, "emit": emit}}

    def connector(kind, has_schemas):
        place = {"database.port": str(database.info.port), "slot.name": kind, "publication.name": kind}
        names = {"name": f"{bus.name}-{kind}", "topic.prefix": f"{bus.name}-{kind}"}
        return {
            f"postgres-source#{kind}": place
            | names
            | {f"{part}.converter.schemas.enable": has_schemas for part in ("key", "value")}
        }

    def records(topic, count):
        watcher = bus.watch(topic)
        wait_for(lambda: len(watcher.poll()) >= count, lambda: f"{topic}: {worker.log[-4000:]}", timeout=150)
        return sorted(watcher.records, key=lambda record: record.key or b"")  # only each key's order is kept

    def errors(name, count):
        return [
            each.headers["inferbus-error-message"].decode()
            for each in records(f"inferbus.{bus.name}-{name}.dead-letter", count)
        ]

    models = (
        model("typed", "typed", small) | model("declared", "bare", small, types=TYPES) | model("bare", "bare", small)
    )
    for column in LARGE:
        models |= model(column, "typed", f"{{size: length(request.{column} || '')}}")
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": models}))
    bus.start("forwarder", *models)
    env = {
        "POSTGRES_HOST": "127.0.0.1",
        "POSTGRES_DATABASE": "postgres",
        "POSTGRES_USER": "sink",
        "POSTGRES_PASSWORD": "unused",
    }

    with postgres() as database:
        columns = ", ".join(f"{name} {kind}" for name, kind in LARGE.items())
        database.execute(
            "create table customers (id int primary key, balance numeric(10, 2), ratio numeric, born date, "
            f"seen timestamp, opens time, {columns})"
        )
        for column in LARGE:
            database.execute(f"alter table customers alter {column} set storage external")
        long = secrets.token_hex(4000)
        database.execute(
            "insert into customers values (1, -12.5, 0.333333333333333333333, '1961-04-12', "
            "'2026-01-02 03:04:05.678901', '9:30', "
            "%s, %s, %s, array(select generate_series(1, 2000)), "
            "array(select gen_random_uuid() from generate_series(1, 500)), %s)",
            (long, long.encode(), [long], json.dumps(long)),
        )
        connectors = connector("typed", "true") | connector("bare", "false")
        with connect_worker(
            bus.folder, bus.bootstrap, connectors, env, ("debezium-postgres", POSTGRES_SOURCE)
        ) as worker:
            records(f"{bus.name}.typed", 1), records(f"{bus.name}.declared", 1)
            database.execute("update customers set balance = 7.25")
            database.execute("update customers set id = 2")
            database.execute("delete from customers")
            database.execute("truncate customers")
            tables = {
                name: [(each.key, each.value) for each in records(f"{bus.name}.{name}", 7)]
                for name in ("typed", "declared")
            }
            refusals = {column: errors(column, 3)[-1] for column in LARGE}
            truncated, undeclared = errors("typed", 1), errors("bare", 2)

    updated = ROW.replace("-12.50", "7.25")
    moved = updated.replace('"id":1', '"id":2')
    expected = [
        (b"1", ROW.encode()),
        (b"1", updated.encode()),
        *[(b"1", None)] * 2,
        (b"2", moved.encode()),
        *[(b"2", None)] * 2,
    ]
    assert tables == {"typed": expected, "declared": expected}
    for column, words in refusals.items():
        assert f"`{column}` did not change" in words and "ALTER TABLE public.customers REPLICA IDENTITY FULL" in words
    assert len(truncated) == 1 and "the table was truncated" in truncated[0]
    assert "set source.types.balance to decimal(SCALE)" in undeclared[-1]
