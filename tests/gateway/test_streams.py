"""Streams on real Kafka: through the gateway with OpenAI's own client, the Python client and `send`."""

import asyncio
import json
import re
import threading
from pathlib import Path

import openai
import pytest
from aiohttp import web

from inferbus import Client, StreamError
from tests.gateway.serving import serve, topic
from tests.support.stub import failure
from tests.support.talking import USAGE, Talk, delta, text_of
from tests.support.waiting import wait_for

TOOL = {"index": 0, "id": "t", "type": "function", "function": {"name": "look", "arguments": '{"a"'}}
MESSAGE = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Paris"}]}


class Talker:
    """It says one token, and goes on as the question asks once the test has seen that."""

    def __init__(self):
        self.may_go_on, self.calls = threading.Event(), 0

    async def __call__(self, call):
        if call.path == "/v1/responses":
            return web.json_response({"id": "r", "object": "response", "status": "completed", "output": [MESSAGE]})
        talk, question = Talk(call), call.json["messages"][0]["content"]
        if question == "refuse":
            return failure(400, "too long")
        self.calls += 1
        await talk.say(f"call {self.calls}")
        while not self.may_go_on.is_set():
            await asyncio.sleep(0.01)
        if question == "break" and self.calls == 1:
            return call.hang_up() or web.Response()
        if question == "tool":
            await talk.send(
                delta(tool_calls=[TOOL]), delta(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}}])
            )
        await talk.say(" ends")
        return await talk.finish()


def chat(question):
    return {"messages": [{"role": "user", "content": question}]}


@pytest.fixture
def talker(stub):
    stub.behaviour = Talker()
    return stub.behaviour


@pytest.fixture
def gateway(bus, stub, talker):
    gateway = serve(bus, stub.url, protocol="openai", others={"kafka": {"prefix": bus.name}})
    gateway.openai = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)
    return gateway


def first_token(gateway, question):
    """Returns a stream, once its first token has come while the model's call is still running."""
    stream = gateway.openai.chat.completions.create(model="m", stream=True, **chat(question))
    assert next(text for chunk in stream if (text := chunk.choices[0].delta.content)).startswith("call")
    return stream, stream.response.headers["inferbus-id"]


def test_tokens_come_as_they_are_made_and_a_break_or_a_hang_up_is_handled(bus, stub, talker, gateway):
    results = topic(bus, "results")
    stream, broken = first_token(gateway, "break")
    talker.may_go_on.set()
    with pytest.raises(openai.APIError, match="broke off") as raised:
        next(stream)
    assert raised.value.code == "stream_broken" and text_of(results.by_id(1)[broken]) == "call 2 ends"

    talker.may_go_on.clear()
    stream, left = first_token(gateway, "leave")
    stream.close()
    assert results.by_id(2)[left]["error"]["code"] == "cancelled"
    wait_for(lambda: not stub.running, "the generation to be aborted")

    stream, _ = first_token(gateway, "plain")
    talker.may_go_on.set()
    assert [(chunk.choices[0].delta.content, chunk.usage) for chunk in stream] == [(" ends", None), (None, None)]

    with gateway.openai.chat.completions.stream(model="m", stream_options={"include_usage": True}, **chat("tool")) as s:
        whole = s.get_final_completion()
    assert whole.choices[0].message.tool_calls[0].function.arguments == '{"a":1}' and whole.usage.total_tokens == 3
    with pytest.raises(openai.BadRequestError, match="too long"):
        gateway.openai.chat.completions.create(model="m", stream=True, **chat("refuse"))
    with gateway.openai.responses.stream(model="m", input="a server that does not stream") as stream:
        assert stream.get_final_response().output_text == "Paris"
    assert gateway.metric("inferbus_gateway_waiting") == 0 and "Traceback" not in gateway.log


def test_a_forwarder_that_dies_in_mid_answer_splices_nothing_and_a_waiting_caller_is_kept_alive(bus, talker, gateway):
    stream, id = first_token(gateway, "plain")
    gateway.forwarder.kill()
    asked = {"model": "m", "stream": True} | chat("refuse")
    with gateway.http.stream("POST", "/v1/chat/completions", json=asked) as waiting:
        lines = filter(None, waiting.iter_lines())
        assert next(lines) == ": keep-alive"
        bus.start("forwarder", "m")
        talker.may_go_on.set()
        error, end = (line.removeprefix("data: ") for line in lines if not line.startswith(":"))
    assert (json.loads(error)["error"]["message"], end) == ("too long", "[DONE]")
    with pytest.raises(openai.APIError, match="broke off"):
        next(stream)
    assert text_of(topic(bus, "results").by_id(2)[id]) == "call 2 ends"


def test_the_client_and_send_stream_too(bus, stub, talker, gateway, capsys):
    with Client(bus.bootstrap, config=bus.folder / "inferbus.yaml") as client:
        assert next(part.text for part in client.stream("m", chat("leave"), id="left") if part.text) == "call 1"
        assert topic(bus, "results").by_id(1)["left"]["error"]["code"] == "cancelled"
        parts = client.stream("m", chat("plain") | {"stream": True})
        assert next(part.text for part in parts if part.text) == "call 2"
        talker.may_go_on.set()
        *rest, last = parts
        assert "".join(part.text for part in rest) == " ends" and last.result.output["usage"] == USAGE
        with pytest.raises(StreamError, match="invalid_request: too long"):
            list(client.stream("m", chat("refuse")))
        assert bus.run("send", "m", json.dumps(chat("plain")), "--stream").stdout == "call 3 ends\n"
        example = re.search(
            r"(?s)```py\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/client.md").read_text()
        )
        exec(example[1].replace('"chat"', '"m"'), {"client": client})
    assert capsys.readouterr().out == "call 4 ends"
