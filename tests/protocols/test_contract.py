"""What holds for every real server, over each of its transports."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.support.bus import Bus


class Form(NamedTuple):
    request: Callable
    sums: Callable


V1 = Form(lambda rows: {"instances": rows}, lambda output: output["predictions"])
V2 = Form(
    lambda rows: {
        "inputs": [{"name": "x", "shape": [len(rows), 3], "datatype": "FP64", "data": [v for row in rows for v in row]}]
    },
    lambda output: output["outputs"][0]["data"],
)
SELDON = Form(lambda rows: {"data": {"ndarray": rows}}, lambda output: [row[0] for row in output["data"]["ndarray"]])

WAYS = {
    "mlserver": [("v2", "http", V2), ("v2", "grpc", V2)],
    "triton": [("v2", "http", V2), ("v2", "grpc", V2)],
    "kserve": [("v1", "http", V1), ("v2", "http", V2), ("v2", "grpc", V2)],
    "torchserve": [("torchserve", "http", V1), ("torchserve", "grpc", V2)],
    "torchserve_v1": [("torchserve", "http", V2), ("torchserve", "grpc", V1)],
    "seldon": [("seldon", "http", SELDON), ("seldon", "grpc", SELDON)],
    "tfserving": [("tfserving", "http", V1), ("tfserving", "grpc", V1)],
}


def case(name, *values, id):
    return pytest.param(
        name, *values, id=id, marks=[pytest.mark.xdist_group(name), *[pytest.mark.heavy] * (name == "triton")]
    )


def forwarder(bus, name, server, protocol, transport, **settings):
    if protocol == "torchserve":
        envelope = "kserve" if name == "torchserve_v1" else "none"
        settings["torchserve"] = {"management_url": server.management, "envelope": envelope}
    if protocol == "tfserving":
        settings["version"] = "stable"
    return bus.forwarder(getattr(server, transport), protocol, model="sum", **settings)


def rows_for(number):
    return [[number + 0.5, row + 0.25, 1.0] for row in range(number % 3 + 1)]


def without_id(output):
    return {name: value for name, value in output.items() if name != "id"}


@pytest.mark.parametrize(
    ("name", "protocol", "transport", "form"),
    [case(name, *way, id=f"{name}-{way[0]}-{way[1]}") for name, ways in WAYS.items() for way in ways],
)
def test_a_batched_answer_equals_the_single_one_and_a_bad_row_fails_alone(
    request, bus, name, protocol, transport, form
):
    server = request.getfixturevalue(name)
    bus.send_all({n: form.request([[1.5, -1.5, 1.0]] if n == 5 else rows_for(n)) for n in range(16)})
    shared = ["meta.tags.model"] if name == "seldon" else []  # so that its very first requests are merged
    forwarder(bus, name, server, protocol, transport, max_batch=8, max_wait="200ms", shared_fields=shared)
    batched = bus.results.by_id(16)

    assert batched.pop("5")["error"]["code"] in ("model_error", "invalid_request")
    assert "Traceback" not in bus.dead_letters.wait(1)[0].headers["inferbus-error-message"].decode()
    assert {id: form.sums(result["output"]) for id, result in batched.items()} == {
        id: [sum(row) for row in rows_for(int(id))] for id in batched
    }
    # With no envelope, TorchServe takes one row a call and batches for itself.
    assert batched["15"]["timings"][0]["batch_size"] == (1 if name == "torchserve" else 8)

    for n in (14, 15):
        bus.send(form.request(rows_for(n)), f"alone-{n}")
        alone = bus.results.by_id(n + 3)[f"alone-{n}"]
        assert alone["timings"][0]["batch_size"] == 1
        assert without_id(alone["output"]) == without_id(batched[str(n)]["output"])


@pytest.mark.parametrize("name", [case(name, id=name) for name in WAYS if name != "torchserve_v1"])
def test_a_restart_of_the_server_fails_nothing(request, bus, name):
    server, count = request.getfixturevalue(name), 120
    with ExitStack() as stack:
        running = []
        for index, (protocol, transport, form) in enumerate(WAYS[name]):
            (folder := bus.folder / str(index)).mkdir()
            own = stack.enter_context(Bus(bus.bootstrap, f"{bus.name}-{index}", folder))
            service = forwarder(own, name, server, protocol, transport, retry__attempts=1, max_calls_per_second=40)
            running.append((own, form, service))
        for _, _, service in running:
            service.wait_ready()
        for own, form, _ in running:
            own.send_all({n: form.request(rows_for(n)) for n in range(count)})
        running[-1][0].results.wait(5)
        server.kill()
        try:
            for own, form, service in running:
                own.send(form.request(rows_for(count)), count)
                service.wait_metric("inferbus_paused", 1)
        finally:
            server.start()

        for own, form, _ in running:
            for id, result in own.results.by_id(count + 1).items():
                assert result["error"] is None
                assert form.sums(result["output"]) == [sum(row) for row in rows_for(int(id))]
    if not (name == "tfserving" and os.environ.get("INFERBUS_TEST_TFSERVING")):  # the real one has no host flag
        assert server.listening_on() == {"127.0.0.1"}
