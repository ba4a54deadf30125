import json
import shutil
from pathlib import Path

import numpy as np
import openai
import pytest
from openai.types import BatchError, Completion
from openai.types.chat import ChatCompletion

from inferbus import Client
from tests.gateway.serving import serve, topic
from tests.support.environments import SERVERS, cached, program
from tests.support.jobs import ended, line, rows_of, start_job
from tests.support.servers import Server, answers

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("llama.cpp")]


class LlamaCpp(Server):
    def __init__(self, folder, *, embeds):
        from tests.servers import to_gguf

        super().__init__(folder)
        write, self._flags = (to_gguf.write_embedder, ["--embeddings"]) if embeds else (to_gguf.write_chat_model, [])
        self._file = cached(write.__name__, lambda to: write(to / "model.gguf"), SERVERS / "to_gguf.py") / "model.gguf"

    def command(self):
        place = "--host", "127.0.0.1", "--port", self.http_port, "--offline", "--no-webui"
        model = "-m", self._file, "--alias", "small", "--ctx-size", 512, "--threads", 1
        return program("llama-server"), *model, *place, *self._flags

    def is_ready(self):
        return answers(f"{self.http}/health")


def test_a_language_model_chats_and_completes_and_a_prompt_that_is_too_long_fails_alone(bus):
    short = {"max_tokens": 12, "temperature": 0}
    bus.send_all(
        {
            "chat": {"messages": [{"role": "user", "content": "What is the capital of France?"}]} | short,
            "completion": {"prompt": "The capital of France is"} | short,
            "long": {"messages": [{"role": "user", "content": "word " * 2000}]} | short,
        }
    )
    with LlamaCpp(bus.folder, embeds=False) as server:
        bus.forwarder(f"{server.http}/v1", "openai", model="small", timeout="2m")
        results = bus.results.by_id(3, timeout=180)
        models = {bus.name: {"url": server.http, "protocol": "openai", "model": "smal"}}
        (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": models}))
        assert "lists no model 'smal'; set `model` to one of: small" in bus.run("check").stdout

    assert "Paris" in results["chat"]["output"]["choices"][0]["message"]["content"]
    assert "Paris" in results["completion"]["output"]["choices"][0]["text"]
    assert "context size" in results["long"]["error"]["message"]


def test_openais_client_runs_a_batch_on_a_server_that_has_no_such_api(bus):
    bus.env["INFERBUS_KAFKA__PREFIX"], short = bus.name, {"max_tokens": 12, "temperature": 0}
    content = b"\n".join(
        [
            line("What is the capital of France?", **short),
            line("long", messages=[{"role": "user", "content": "word " * 2000}]),
        ]
    )
    with LlamaCpp(bus.folder, embeds=False) as server:
        others = {"batches": {"folder": str(bus.folder / "files")}}
        gateway = serve(bus, server.http, protocol="openai", model="small", timeout="2m", others=others)
        bus.start("batch-worker")
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)
        job = ended(client, start_job(client, content))

    (served,), (refused,) = rows_of(client, job.output_file_id), rows_of(client, job.error_file_id)
    reply = ChatCompletion.model_validate(served["response"]["body"])
    assert "Paris" in reply.choices[0].message.content and job.usage.total_tokens == reply.usage.total_tokens
    assert refused["response"]["status_code"] == 400


def test_a_streamed_answer_comes_in_pieces_and_its_result_is_the_unstreamed_one(bus):
    bus.env["INFERBUS_KAFKA__PREFIX"], question = bus.name, "What is the capital of France?"
    chat = {"model": "m", "messages": [{"role": "user", "content": question}], "max_tokens": 40, "temperature": 0}
    with LlamaCpp(bus.folder, embeds=False) as server:
        gateway = serve(
            bus, server.http, protocol="openai", model="small", timeout="2m", others={"kafka": {"prefix": bus.name}}
        )
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)
        whole = client.chat.completions.create(**chat)
        chunks = list(client.chat.completions.create(**chat, stream=True, stream_options={"include_usage": True}))
        plain, streamed = (record.json["output"] for record in topic(bus, "results").wait(2))
        pieces = list(
            client.completions.create(model="m", prompt="One, two, three,", max_tokens=9, temperature=0, stream=True)
        )
        with client.responses.create(
            model="m", input=question, max_output_tokens=40, temperature=0, stream=True
        ) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        response = client.responses.create(model="m", input=question, max_output_tokens=40, temperature=0)
        with Client(bus.bootstrap, config=bus.folder / "inferbus.yaml") as own:
            parts = list(own.stream("m", chat | {"model": "small"}))

    texts = [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]
    assert len(texts) > 5 and "".join(texts) == whole.choices[0].message.content == "".join(each.text for each in parts)
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens == parts[-1].result.output["usage"]["total_tokens"]
    assert streamed.keys() == plain.keys() and streamed["choices"] == plain["choices"]
    assert len(pieces) > 3 and pieces[-1].choices[0].finish_reason
    assert len(deltas) > 3 and "".join(deltas) == response.output_text and "Paris" in response.output_text


def test_a_file_of_openais_batch_api_is_answered_in_the_sdks_types(bus):
    question = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
    asked = [
        ("chat/completions", question),
        ("completions", {"prompt": "The capital of France is"}),
        ("completions", {"prompt": "word " * 2000}),
    ]
    short = {"model": "small", "max_tokens": 12, "temperature": 0}
    lines = [
        {"custom_id": route, "method": "POST", "url": f"/v1/{route}", "body": body | short} for route, body in asked
    ]
    with LlamaCpp(bus.folder, embeds=False) as server:
        job = "-i", "-", "-o", "-", "--format=openai-batch", f"--url={server.http}", "--model=small"
        done = bus.run("batch", bus.name, *job, input="\n".join(map(json.dumps, lines)), status=3)

    chat, completion, long = map(json.loads, done.stdout.splitlines())
    assert "Paris" in ChatCompletion.model_validate(chat["response"]["body"]).choices[0].message.content
    assert "Paris" in Completion.model_validate(completion["response"]["body"]).choices[0].text
    assert long["response"]["status_code"] == 400 and "context size" in BatchError.model_validate(long["error"]).message


def test_merged_embeddings_equal_single_ones_and_share_the_usage(bus):
    texts = {"cat": "A cat sleeps.", "kitten": "A kitten naps.", "tax": "The tax return is due at the end of April."}
    bus.send_all({id: {"input": text} for id, text in texts.items()})
    with LlamaCpp(bus.folder, embeds=True) as server:
        bus.forwarder(server.http, "openai", model="small", max_batch=8, max_wait="200ms")
        assert {result["timings"][0]["batch_size"] for result in bus.results.by_id(3).values()} == {3}
        for count, (id, text) in enumerate(texts.items(), start=4):
            bus.send({"input": text}, f"{id} alone")
            outputs = {id: result["output"] for id, result in bus.results.by_id(count).items()}

    vectors = {id: np.array(output["data"][0]["embedding"]) for id, output in outputs.items()}
    tokens = {id: output["usage"]["prompt_tokens"] for id, output in outputs.items()}
    assert all(vectors[id] @ vectors[f"{id} alone"] > 0.999 for id in texts)
    assert vectors["cat"] @ vectors["kitten"] > 0.5 > vectors["cat"] @ vectors["tax"]
    assert sum(tokens[id] for id in texts) == sum(tokens[f"{id} alone"] for id in texts)
    assert tokens["tax"] > tokens["cat"] > 0


def test_the_example_of_a_vector_index_follows_an_article_that_shrinks(bus):
    example = (Path(__file__).parents[2] / "examples/vector-index/inferbus.yaml").read_text()
    bus.create(articles := f"{bus.name}-articles")
    bus.send({"text": "A cat sleeps.\n\nThe tax return is due."}, topic=articles, key="a")
    bus.send({"text": "A kitten naps."}, topic=articles, key="a")
    with LlamaCpp(bus.folder, embeds=True) as server:
        example = example.replace("http://127.0.0.1:8080", server.http).replace("topic: articles", f"topic: {articles}")
        (bus.folder / "inferbus.yaml").write_text(example.replace("  index:", f"  {bus.name}:"))
        bus.start("stage", bus.name, "vectors")
        cat, tax, kitten, gone = sorted(bus.watch(f"{articles}.vectors").wait(4), key=lambda each: (each.id, each.key))

    assert (kitten.key, gone.key, gone.value) == (b"a#0", b"a#1", None)
    assert np.dot(cat.json["vector"], kitten.json["vector"]) > 0.5 > np.dot(cat.json["vector"], tax.json["vector"])


def test_the_examples_prompt_gets_checked_answers_and_one_that_is_cut_short_is_an_error(bus):
    shutil.copytree(Path(__file__).parents[2] / "examples/classify", bus.folder, dirs_exist_ok=True)
    inbox, out = f"{bus.name}.inbox", f"{bus.name}.sorted"
    tickets = [{"subject": "Refund", "text": "I paid twice."}, {"subject": "{{ 7 * 7 }}", "text": "Help", "tags": []}]
    for ticket in tickets:
        bus.send(ticket, topic=inbox, key="k")
    with LlamaCpp(bus.folder, embeds=False) as server:
        bus.env |= {"LLM_URL": server.http, "TICKETS": inbox, "SORTED": out, "INFERBUS_KAFKA__PREFIX": bus.name}
        bus.start("forwarder", "sorter")
        emitted = [record.json for record in bus.watch(out).wait(2, timeout=180)]
        accounts = [record.json["usage"] for record in bus.watch(f"{bus.name}.sorter.usage").wait(2)]
        job = "batch", "cut", "-i", "-", "-o", "-", "--format=jsonl", f"--url={server.http}", "--model=small"
        prompt = "--prompt={{ request.text }}", "--prompt-schema=team.schema.json", "--set=prompt.max_tokens=2"
        cut = json.loads(bus.run(*job, *prompt, input=json.dumps(tickets[0]), status=3).stdout)

    assert {each.pop("team") for each in emitted} <= {"billing", "support"} and emitted == tickets
    assert all(each["prompt_tokens"] > 20 and each["completion_tokens"] > 3 for each in accounts)
    total = json.loads(bus.run("usage", "sorter", "--json").stdout)["total"]
    assert total["usage"]["total_tokens"] == sum(each["total_tokens"] for each in accounts)
    assert "cut short" in cut["error"]["message"]
