import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import pytest
from aiohttp import web

from tests.gateway.serving import configure, serve, start_gateway, topic, wait_for_status
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

SUBMIT = "/models/m/requests"


def test_a_request_is_submitted_polled_awaited_and_cancelled_through_any_replica(bus, stub):
    stub.behaviour = lambda call: failure(400, "bad row") if call.rows == ["bad"] else None
    stub.hold("slow")
    first, second = serve(bus, stub.url, concurrency=1, queues={"bulk": {}}), start_gateway(bus)
    big = 10**30
    done = first.http.post(f"{SUBMIT}?wait=60s&queue=bulk", json=rows(big))
    assert (done.status_code, done.json()["output"]) == (200, {"predictions": [big]})
    assert first.http.post(f"{SUBMIT}?wait=60s", json=rows("bad")).json()["error"]["message"] == "bad row"

    slow, unwanted = (first.http.post(SUBMIT, json=rows(each)) for each in ("slow", "unwanted"))
    assert (slow.status_code, slow.headers["location"]) == (202, f"{SUBMIT}/{slow.json()['id']}")
    assert second.http.get(f"{slow.headers['location']}?wait=50ms").json() == {
        "id": slow.json()["id"],
        "status": "pending",
    }
    assert [second.http.request(verb, f"{SUBMIT}/never").status_code for verb in ("GET", "DELETE")] == [404, 404]
    assert second.http.delete(unwanted.headers["location"]).status_code == 202
    assert first.http.get(f"{unwanted.headers['location']}?wait=60s").json()["error"]["code"] == "cancelled"
    stub.release()
    assert second.http.get(f"{slow.headers['location']}?wait=60s").json()["status"] == "ok"
    assert stub.times_called("unwanted") == 0

    bus.send(rows("own"), "a/b c", topic=f"{bus.name}.m.requests")
    first.kill()
    restarted = start_gateway(bus)
    assert restarted.http.get(f"{SUBMIT}/{done.json()['id']}").json() == done.json()
    assert restarted.http.get(f"{SUBMIT}/a%2Fb%20c?wait=60s").json()["output"] == {"predictions": ["own"]}
    assert (
        restarted.metric("inferbus_gateway_responses_total", status="200", route="GET /models/{name}/requests/{id}")
        == 2
    )

    bus.delete(f"{bus.name}.m.results", f"{bus.name}.m.requests.bulk")
    wait_for_status(lambda: restarted.http.get(f"{SUBMIT}/{done.json()['id']}"), 404)
    assert restarted.stop() == 0


def test_submits_with_one_idempotency_key_are_one_request(bus, stub):
    first, second = serve(bus, stub.url), start_gateway(bus)

    def submit(gateway, key="k", row=1):
        return gateway.http.post(SUBMIT, json=rows(row), headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(8) as pool:
        ids = {each.json()["id"] for each in pool.map(submit, [first] * 8)} | {submit(second).json()["id"]}
    assert len(ids) == 1 and submit(second, row=2).status_code == 422
    assert submit(second, "other").json()["id"] not in ids
    assert len(topic(bus, "requests").to_the_end()) == 2


def test_a_body_keeps_its_type_unless_that_is_a_clients_default_for_json(bus, stub):
    stub.behaviour = lambda call: web.json_response([call.headers["Content-Type"], call.body.decode()])
    http, form = serve(bus, stub.url, protocol="http").http, "application/x-www-form-urlencoded"

    def submit(given, body):
        return http.post(f"{SUBMIT}?wait=60s", content=body, headers={"Content-Type": given}).json()

    for given, body, meant in (
        (form, "text=hello", form),
        (form, '{"a":1}', "application/json"),
        (f"{form}; charset=utf-8", "1", f"{form}; charset=utf-8"),
        ("text/plain;charset=UTF-8", '{"a":1}', "application/json"),
        ("text/plain;charset=UTF-8", "[INST] hello", "text/plain;charset=UTF-8"),
        ("text/plain;charset=UTF-8", "12", "text/plain;charset=UTF-8"),
        ("text/plain", '{"a":1}', "text/plain"),
    ):
        assert submit(given, body)["output"] == [meant, body]
    assert "not valid JSON" in submit(form, '{"a":')["error"]["message"]


def test_a_request_behind_an_open_transaction_is_never_said_to_be_unknown(bus, stub):
    bus.create(requests := f"{bus.name}.m.requests")
    configure(bus, models={"m": {"url": stub.url}})
    gateway, producer = start_gateway(bus), bus.new_producer(**{"transactional.id": bus.name})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(requests, b"{}")
    producer.flush()
    place = gateway.http.post(SUBMIT, json=rows(1)).headers["location"]
    assert "a transaction is open" in gateway.http.get(place).text
    producer.commit_transaction()
    wait_for_status(lambda: gateway.http.get(place), 202)


def test_a_key_is_free_again_once_its_topic_has_been_made_anew(bus, stub):
    configure(bus, models={"m": {"url": stub.url}})
    gateway = start_gateway(bus)
    place = gateway.http.post(SUBMIT, json=rows(1), headers={"Idempotency-Key": "k"}).headers["location"]
    assert gateway.http.get(place).status_code == 202
    bus.delete(f"{bus.name}.m.requests")
    wait_for_status(lambda: gateway.http.get(place), 404)
    wait_for_status(lambda: gateway.http.post(SUBMIT, json=rows(2), headers={"Idempotency-Key": "k"}), 202)
    assert [json.loads(each.value) for each in topic(bus, "requests").to_the_end()] == [rows(2)]


def test_a_replica_that_stops_answers_those_who_wait(bus, stub):
    stub.hold("slow")
    gateway = serve(bus, stub.url)
    with ThreadPoolExecutor(2) as pool:
        paths = f"{SUBMIT}?wait=80s", "/v1/models/m:predict"
        calls = [pool.submit(gateway.http.post, path, json=rows("slow")) for path in paths]
        gateway.wait_metric("inferbus_gateway_waiting", 2)
        assert gateway.stop() == 0
    assert [call.result().status_code for call in calls] == [202, 503]
    results = topic(bus, "results")
    assert [each.id for each in wait_for(results.poll)] == [calls[1].result().headers["inferbus-id"]]


def test_a_name_is_found_once_it_is_served_and_an_unknown_one_creates_nothing(bus, stub):
    gateway = start_gateway(bus)
    assert gateway.http.post("/models/scorer/requests", json=rows(1)).status_code == 404
    assert not [name for name in bus.admin.list_topics().topics if name.startswith(bus.name)]

    bus.start("forwarder", "scorer", f"--url={stub.url}", "--set=queues.bulk.weight=1", "--set=delivery=exactly-once")
    done = wait_for_status(lambda: gateway.http.post("/models/scorer/requests?queue=bulk&wait=60s", json=rows(1)), 200)
    assert gateway.http.get(f"/models/scorer/requests/{done.json()['id']}").json()["status"] == "ok"
    for path, status, words in (
        ("/models/scorre/requests", 404, "did you mean `scorer`"),
        ("/models/scorer/requests?queue=slow", 404, "it has: default, bulk"),
        ("/models/scorer/requests?wiat=5s", 400, "did you mean `wait`"),
        ("/models/scorer/requests?wait=5", 400, "a number and a unit"),
        ("/models/..%2F%FF/requests", 404, "no model or pipeline"),
    ):
        refused = gateway.http.post(path, json=rows(1))
        assert (refused.status_code, words in refused.json()["error"]["message"]) == (status, True), refused.text
    assert gateway.http.get("/models/scorer/requests/never").status_code == 404


def test_a_large_body_and_its_answer_go_through_the_store_and_a_trace_is_continued(bus, stub):
    gateway = serve(bus, stub.url, others={"payloads": {"store": str(bus.folder / "store")}})
    parent, large = f"00-{'1' * 32}-{'2' * 16}-01", "x" * 3_000_000
    done = gateway.http.post(f"{SUBMIT}?wait=60s", json=rows(large), headers={"traceparent": parent, "Cookie": "a=b"})
    assert done.json()["output"] == {"predictions": [large]} and "output_ref" not in done.json()
    (request,) = topic(bus, "requests").to_the_end()
    assert (request.headers.keys(), request.headers["traceparent"]) == (
        {"traceparent", "inferbus-id", "inferbus-payload"},
        parent.encode(),
    )


def test_killing_replicas_under_load_loses_no_request_that_was_acknowledged(bus, stub):
    gateways, acknowledged = [serve(bus, stub.url, max_batch=64), start_gateway(bus), start_gateway(bus)], {}

    async def submit(session, gateway, numbers):
        with pytest.raises(aiohttp.ClientError):
            for number in numbers:
                async with session.post(gateway.url + SUBMIT, json=rows(number)) as response:
                    acknowledged[(await response.json())["id"]] = number
                if len(acknowledged) > 600 * (gateways.index(gateway) + 1):
                    gateway.process.kill()

    async def load():
        numbers = iter(range(10**6))
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(submit(session, gateway, numbers) for gateway in gateways[:2] for _ in range(16)))

    asyncio.run(load())
    answers = {id: gateways[2].http.get(f"{SUBMIT}/{id}?wait=60s").json()["output"] for id in list(acknowledged)[::4]}
    assert len(acknowledged) > 1200 and all(answers[id] == {"predictions": [acknowledged[id]]} for id in answers)
    results = topic(bus, "results")
    wait_for(lambda: acknowledged.keys() <= {record.id for record in results.poll()})


def test_with_kafka_away_it_answers_503_and_then_recovers(lone_bus, stub):
    configure(lone_bus, models={"m": {"url": stub.url}})
    gateway = start_gateway(lone_bus)
    before = gateway.http.post(SUBMIT, json=rows(1)).headers["location"]
    lone_bus.broker.kill()

    # A call that waited for Kafka's own timeouts would take over 15 s.
    with httpx.Client(base_url=gateway.url, timeout=12, trust_env=False) as impatient:
        for refused in (
            impatient.post(SUBMIT, json=rows(2)),
            impatient.get(f"{SUBMIT}/x"),
            impatient.post("/models/x/requests"),
        ):
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1"), refused.text
    wait_for_status(lambda: gateway.http.get("/readyz"), 503)
    lone_bus.broker.start()
    after = wait_for_status(lambda: gateway.http.post(SUBMIT, json=rows(3), headers={"Idempotency-Key": "k"}), 202)
    for place in (before, after.headers["location"]):
        wait_for_status(lambda place=place: gateway.http.get(place), 202)
    assert "Traceback" not in gateway.log


def test_up_starts_it_and_its_document_names_every_route(bus, stub):
    configure(bus, gateway={"port": 0}, pipelines={"p": {"stages": [{"name": "a", "url": stub.url, "protocol": "v1"}]}})
    up = bus.start("up").wait_ready()
    done = httpx.post(f"{up.url}/models/p/requests?wait=60s", json=rows(1), timeout=90, trust_env=False)
    assert done.json()["output"] == {"predictions": [1]}
    paths = json.loads(up.get("/openapi.json")[1])["paths"]
    assert paths["/models/{name}/requests/{id}"].keys() == {"get", "delete"} and "/v1/chat/completions" in paths
    assert all(operation["summary"] for path in paths.values() for operation in path.values())
