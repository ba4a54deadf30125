"""The model servers' own clients, with only their base URL changed."""

import json
import subprocess

import httpx
import openai
import pytest
from aiohttp import web

from tests.gateway.serving import configure, serve, start_gateway, topic
from tests.support.environments import environment
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

USAGE = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
TOOL = {"id": "t", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CHOICES = {
    "/v1/chat/completions": {"message": {"role": "assistant", "content": "Paris", "tool_calls": [TOOL]}},
    "/v1/completions": {"text": "Paris"},
}


def as_openai(call):
    if call.json.get("prompt") == "long":
        return failure(400, {"message": "too long"})
    if call.path == "/v1/embeddings":
        return web.json_response({"data": [{"index": 0, "embedding": [0.5]}], "usage": USAGE})
    choice = CHOICES[call.path] | {"index": 0, "finish_reason": "stop"}
    kind = "chat.completion" if "message" in choice else "text_completion"
    return web.json_response(
        {"id": "c", "object": kind, "created": 1, "model": "m", "choices": [choice], "usage": USAGE}
    )


def test_openais_client_chats_streams_embeds_and_gets_its_own_errors(bus, stub):
    stub.behaviour = as_openai
    gateway = serve(bus, stub.url, protocol="openai", model="org/llm")
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)
    chat = {"messages": [{"role": "user", "content": "The capital of France?"}]}

    assert [model.id for model in client.models.list()] == ["m"]
    assert [client.models.retrieve(name).id for name in ("m", "org/llm")] == ["m", "m"]
    assert client.chat.completions.create(model="org/llm", **chat).choices[0].message.content == "Paris"
    with client.chat.completions.stream(model="m", stream_options={"include_usage": True}, **chat) as stream:
        whole = stream.get_final_completion()
    (choice,) = whole.choices
    assert (
        choice.message.content,
        choice.message.tool_calls[0].id,
        choice.finish_reason,
        whole.usage.total_tokens,
    ) == ("Paris", "t", "stop", 3)
    assert [chunk.choices[0].text for chunk in client.completions.create(model="m", prompt="a", stream=True)] == [
        "Paris"
    ]
    assert client.embeddings.create(model="m", input="a").data[0].embedding == [0.5]
    with pytest.raises(openai.BadRequestError, match="too long") as refusal:
        client.completions.create(model="m", prompt="long")
    assert refusal.value.response.headers["x-should-retry"] == "false"
    assert (refusal.value.type, refusal.value.code) == ("invalid_request_error", "invalid_request")
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="other", input="a")
    assert {call.json["model"] for call in stub.calls} == {"org/llm"}
    assert ["stream" in call.json for call in stub.calls] == [False, True, True, False, False]


def test_openais_client_lists_only_what_may_be_a_language_model_and_repeats_no_retries(bus, stub):
    bus.start("forwarder", "found", f"--url={stub.url}", "--protocol=v1").wait_for_log("serving")
    tensors = {"url": stub.url, "protocol": "v2"}
    llm = {"url": stub.url, "protocol": "openai"}
    configure(
        bus,
        models={"m": llm, "tensors": tensors, "mapped": tensors | {"input": "request.prompt"}},
        gateway={"max_wait": "1s"},
    )
    gateway = start_gateway(bus)
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused")
    wait_for(lambda: [model.id for model in client.models.list()] == ["m", "mapped"])
    assert gateway.http.get("/v1/models").json()["models"] == ["found", "m", "mapped", "tensors"]

    with pytest.raises(openai.InternalServerError) as refusal:
        client.completions.create(model="m", prompt="a")
    assert refusal.value.status_code == 504 and len(topic(bus, "requests").to_the_end()) == 1


def run_client(server, program, *arguments):
    done = subprocess.run(
        [environment(server) / "python", "-c", program, *arguments], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


TRITON = """
import json, sys, numpy, tritonclient.http as triton
client = triton.InferenceServerClient(sys.argv[1].removeprefix("http://"), network_timeout=90)
assert client.is_server_live() and client.is_server_ready()
assert client.is_model_ready("m") and not client.is_model_ready("x")
answers = []
for binary, packing in ((True, None), (False, "gzip")):
    flowers = triton.InferInput("input-0", [2, 4], "FP32")
    flowers.set_data_from_numpy(numpy.array([[5.1, 3.5, 1.4, 0.2], [6.7, 3, 5.2, 2.3]], "float32"), binary)
    answer = client.infer("m", [flowers], request_compression_algorithm=packing)
    answers.append(answer.as_numpy("predict").ravel().tolist())
try:
    client.infer("x", [flowers])
except triton.InferenceServerException as error:
    print(json.dumps([answers, error.status(), error.message()]))
"""


@pytest.mark.xdist_group("mlserver")
def test_tritons_client_reaches_a_real_server_with_binary_tensors_and_with_json(bus, mlserver):
    gateway = serve(bus, mlserver.http, protocol="v2", model="iris")
    answers, status, message = run_client("mlserver", TRITON, gateway.url)
    assert (answers, status) == ([[0, 2]] * 2, "404") and "no model or pipeline is named 'x'" in message


KSERVE = """
import asyncio, json, sys, httpx, kserve
async def main(url):
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1", timeout=90))
    assert await client.is_model_ready(url, "m")
    answer = await client.infer(url, {"instances": [[1, 2]]}, "m")
    try:
        await client.infer(url, {"instances": ["bad"]}, "m")
    except httpx.HTTPStatusError as error:
        print(json.dumps([answer, error.response.status_code, error.response.json()]))
asyncio.run(main(sys.argv[1]))
"""


def test_kserves_client_predicts_and_a_caller_that_hangs_up_has_its_request_cancelled(bus, stub):
    stub.behaviour = lambda call: failure(422, "bad row") if call.rows == ["bad"] else None
    gateway = serve(bus, stub.url)
    assert run_client("kserve", KSERVE, gateway.url) == [{"predictions": [[1, 2]]}, 422, {"error": "bad row"}]

    stub.hold("slow")
    with httpx.Client(trust_env=False) as leaving, pytest.raises(httpx.ReadTimeout):
        leaving.post(
            f"{gateway.url}/v1/models/m:predict", json=rows("slow"), headers={"Idempotency-Key": ""}, timeout=5
        )
    assert topic(bus, "results").wait(3)[-1].json["error"]["code"] == "cancelled"


def test_llm_engines_tasks_read_the_same_with_its_dialect_and_without(bus, stub):
    stub.behaviour = lambda call: failure(400, "no") if call.rows == ["bad"] else None
    stub.hold("slow")
    model = {"url": stub.url, "protocol": "v1", "http_port": 0, "track_started": True}
    configure(bus, models={"plain": model, "tasks": model | {"dialect": "llm-engine"}})
    for forwarder in [bus.start("forwarder", name) for name in ("plain", "tasks")]:
        forwarder.wait_ready()
    (bus.folder / "empty.yaml").write_text("{}")
    http = start_gateway(bus, "--config=empty.yaml").http

    def task(name, row, status):
        id = http.post(f"/v1/async-tasks?model_endpoint_id={name}", json={"args": rows(row), "url": None}).json()[
            "task_id"
        ]
        found = wait_for(lambda: (each := http.get(f"/v1/async-tasks/{id}").json())["status"] == status and each)
        assert found.pop("task_id") == id
        return found

    for row, status in ((1, "SUCCESS"), ("bad", "FAILURE"), ("slow", "STARTED")):
        assert task("plain", row, status) == task("tasks", row, status)
    assert json.loads(task("tasks", 1, "SUCCESS")["result"]["result"]) == {"predictions": [1]}
    assert "never sent" in http.get("/v1/async-tasks/never").json()["detail"]
