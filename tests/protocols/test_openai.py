import pytest
from aiohttp import web

from tests.support.environments import environment
from tests.support.servers import Server, answers
from tests.support.stub import failure

CHAT = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def embed(call):
    if "input" not in call.json:
        return web.json_response({"choices": [{"path": call.path, "model": call.json["model"]}]})
    texts = call.json["input"] if isinstance(call.json["input"], list) else [call.json["input"]]
    data = [{"object": "embedding", "index": index, "embedding": [len(text)]} for index, text in enumerate(texts)]
    return web.json_response({"object": "list", "data": data[::-1], "usage": {"total_tokens": len(texts)}})


def test_the_body_picks_the_route_and_embeddings_are_merged(bus, stub):
    stub.behaviour = embed
    bus.send_all(
        {
            "chat": CHAT,
            "completion": {"prompt": "a", "model": "small-b"},
            "other-model": CHAT | {"model": "costly"},
            "stream": CHAT | {"stream": True},
            "nothing": {"text": "a"},
            "one": {"input": "a"},
            "two": {"input": ["bb", "ccc"]},
            "other-size": {"input": "dddd", "dimensions": 8},
        }
    )
    bus.forwarder(stub.url, "openai", model="org/m", max_batch=8, max_wait="300ms", allow__models=["small-*"])

    results = bus.results.by_id(8)
    assert results["chat"]["output"]["choices"] == [{"path": "/v1/chat/completions", "model": "org/m"}]
    assert results["completion"]["output"]["choices"] == [{"path": "/v1/completions", "model": "small-b"}]
    assert {results[id]["error"]["code"] for id in ("other-model", "stream", "nothing")} == {"invalid_request"}
    assert [(item["index"], item["embedding"]) for item in results["two"]["output"]["data"]] == [(0, [2]), (1, [3])]
    assert [results[id]["output"]["usage"] for id in ("one", "two")] == [{"total_tokens": 0}, {"total_tokens": 3}]
    assert [call.json["input"] for call in stub.calls if "input" in call.json and "dimensions" not in call.json] == [
        ["a", "bb", "ccc"]
    ]


def test_calls_keep_to_the_cap_and_a_429_holds_them_all(bus, stub):
    stub.behaviour = lambda call: failure(429, retry_after=1) if len(stub.calls) == 1 else embed(call)
    bus.send_all(dict.fromkeys(range(10), CHAT))
    bus.forwarder(stub.url, "openai", max_calls_per_second=10, concurrency=1)

    assert {result["status"] for result in bus.results.by_id(10).values()} == {"ok"}
    assert stub.calls[1].at - stub.calls[0].at >= 0.99
    assert stub.calls[-1].at - stub.calls[0].at >= 1.85


class Transformers(Server):
    def command(self):
        place = "--host", "127.0.0.1", "--port", self.http_port, "--device", "cpu"
        return environment("transformers") / "transformers", "serve", MODEL, *place

    def is_ready(self):
        return answers(f"{self.http}/health")


@pytest.mark.llm
@pytest.mark.timeout(1800)
def test_a_real_language_model_chats_and_completes(bus):
    with Transformers(bus.folder) as server:
        bus.send_all(
            {"chat": CHAT, "completion": {"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}}
        )
        bus.forwarder(server.http, "openai", model=MODEL, concurrency=1, timeout="5m")
        results = bus.results.by_id(2, timeout=600)
    assert results["chat"]["output"]["choices"][0]["message"]["content"]
    assert "Paris" in results["completion"]["output"]["choices"][0]["text"]
