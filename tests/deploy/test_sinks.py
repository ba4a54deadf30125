"""The shipped sink configs, in a real Connect worker."""

import json
from contextlib import suppress

import psycopg

from tests.support.sinks import connect_worker, postgres
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def abort_a_copy(bus, record, topic):
    """What a replica that crashed in a transaction leaves behind."""
    producer = bus.new_producer(transactional_id=bus.name)
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, record.value.replace(b'"fine"', b'"aborted"'))
    producer.flush()
    producer.abort_transaction()


def test_outcomes_of_each_kind_reach_a_file_and_postgresql_and_aborted_ones_do_not(bus, stub):
    stub.behaviour = lambda call: failure(400, "no \0 good") if call.rows == ["bad"] else None
    bus.forwarder(stub.url, delivery="exactly-once", flat_rows="true", ordering="partition")
    bus.send(rows({"big": 2**70, "text": "é'\0"}), "fine", key=b"k\xff\0")
    for kind in ("results", "rows"):
        abort_a_copy(bus, bus.watch(bus.topic(kind)).wait(1)[0], bus.topic(kind))
    bus.send(rows("bad"), "bad")
    bus.send(rows(1), "late", headers={"inferbus-deadline": "1"})
    bus.send(rows("bad"), "replayed")
    bus.send(rows(2), "replayed")
    scored, changes = f"{bus.name}.scored", [("kept", 1), ("gone", 2), ("kept", 3), ("gone", None), ("last", 4)]
    for key, n in changes:
        bus.send(n and rows(n), topic=f"{bus.name}.customers", key=key)
    table_flags = f"--source={bus.name}.customers", f"--emit={scored}", "--emit-value={score: output.predictions[0]}"
    bus.start("forwarder", f"{bus.name}-table", f"--url={stub.url}", "--protocol=v1", *table_flags)
    bus.watch(scored).wait(len(changes))
    file = bus.folder / "results.jsonl"
    sinks = {
        "file-sink": {"topics": bus.topic("results"), "file": str(file), "name": f"{bus.name}-file"},
        "postgres-sink": {"topics": bus.topic("rows"), "name": f"{bus.name}-postgres"},
        "postgres-table-sink": {"topics": scored, "name": f"{bus.name}-table"},
    }

    with postgres() as database:

        def table():
            assert "unrecoverable" not in worker.log, worker.log.partition("unrecoverable")[2][:6000]
            with suppress(psycopg.errors.UndefinedTable):
                query = "select id, status, request_key, output, error_code, error_message from digits_results"
                found = {id: rest for id, *rest in database.execute(query)}
                return found if found.get("replayed", [None])[0] == "ok" else None

        def scores():
            assert "unrecoverable" not in worker.log, worker.log.partition("unrecoverable")[2][:6000]
            with suppress(psycopg.errors.UndefinedTable):
                return dict(database.execute("select id, score from customer_scores").fetchall())

        url = f"jdbc:postgresql://127.0.0.1:{database.info.port}/postgres"
        env = {"POSTGRES_URL": url, "POSTGRES_USER": "sink", "POSTGRES_PASSWORD": "unused"}
        with connect_worker(bus.folder, bus.bootstrap, sinks, env) as worker:
            stored = wait_for(table, lambda: worker.log[-6000:], timeout=120)
            wait_for(lambda: scores() == {"kept": 3, "last": 4}, lambda: f"the table; it is {scores()}", timeout=120)
            wait_for(lambda: file.exists() and file.read_text().count("\n") >= 5)

    assert [(line["id"], line["status"]) for line in map(json.loads, file.read_text().splitlines())] == [
        ("fine", "ok"), ("bad", "error"), ("late", "dropped"), ("replayed", "error"), ("replayed", "ok"),
    ]  # fmt: skip
    assert {id: row[0] for id, row in stored.items()} == {
        "fine": "ok",
        "bad": "error",
        "late": "dropped",
        "replayed": "ok",
    }
    assert stored["fine"][1] == r"k\xff\x00"
    assert json.loads(stored["fine"][2]) == {"predictions": [{"big": 2**70, "text": "é'\0"}]}
    assert stored["bad"][3:] == ["invalid_request", r"no \x00 good"]
