import base64

import numpy as np
import pytest

pytestmark = pytest.mark.xdist_group("seldon")


def tftensor(**values):
    return {
        "data": {"tftensor": {"dtype": "DT_DOUBLE", "tensorShape": {"dim": [{"size": "1"}, {"size": "3"}]}, **values}}
    }


def packed(*numbers):
    return base64.b64encode(np.array(numbers, float).tobytes()).decode()


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_every_kind_of_payload_and_feedback(bus, seldon, transport):
    bus.send_all(
        {
            **{
                f"tensor-{n}": {"meta": {"puid": f"p{n}"}, "data": {"tensor": {"shape": [1, 3], "values": [n, 1, 2]}}}
                for n in (0, 1)
            },
            **{f"tf-{n}": tftensor(tensorContent=packed(n, 1, 2)) for n in (0, 1)},
            "text": {"strData": "abc"},
            "json": {"jsonData": {"a": [1, "b"]}},
            "binary": {"binData": base64.b64encode(b"abc\xff").decode()},
            "narrow": {"data": {"ndarray": [[1, 2]]}},
        }
    )
    bus.send(
        {"request": {"data": {"ndarray": [[1, 2, 3]]}}, "reward": 0.5},
        "feedback",
        headers={"inferbus-method": "feedback"},
    )
    bus.forwarder(getattr(seldon, transport), "seldon", max_batch=2, max_wait="300ms", shared_fields=["meta.tags"])

    results = bus.results.by_id(9)
    outputs = {id: result["output"] for id, result in results.items()}
    assert outputs["tensor-1"]["data"]["tensor"] == {"shape": [1, 1], "values": [4]}
    assert outputs["tensor-1"]["meta"] == {"puid": "p1", "tags": {"model": "sum"}}
    assert outputs["tf-1"]["data"]["tftensor"]["tensorContent"] == packed(4)
    assert [results[id]["timings"][0]["batch_size"] for id in ("tensor-1", "tf-1")] == [2, 2]
    assert outputs["text"]["strData"] == "ABC"
    assert outputs["json"]["jsonData"] == {"a": [1, "b"]}
    assert base64.b64decode(outputs["binary"]["binData"]) == b"ABC\xff"
    assert outputs["feedback"]["data"]["ndarray"] == [[0.5]]
    # Over gRPC, the server keeps the model's reason to itself.
    assert ("three numbers" if transport == "http" else "Exception") in results["narrow"]["error"]["message"]


def test_an_integer_that_grpc_would_round_is_refused(bus, seldon):
    bus.send({"jsonData": {"account": 2**53 + 1}}, "a")
    bus.forwarder(seldon.grpc, "seldon")
    assert "would round" in bus.results.by_id(1)["a"]["error"]["message"]
