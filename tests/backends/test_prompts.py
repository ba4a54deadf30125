"""`prompt` and `usage`, with a stub as the language model."""

import json

import pytest
from aiohttp import web
from aiokafka.errors import TopicAuthorizationFailedError

from inferbus.errors import ConfigError
from tests.support.chat import TEAM, asked, says, tokens
from tests.support.schemas import check_records
from tests.support.sim.model import FakeModel
from tests.support.waiting import wait_for

PROMPT = {"system": "Sort.", "user": "{{ request.text }}", "schema": TEAM, "max_tokens": 9}
A = '{"team": "a"}'


def serve(sim, model, *answers, **settings):
    answers = list(answers)
    model.behaviour = lambda call: (answers.pop(0) if answers[1:] else answers[0])()
    return sim.forwarder(model, "openai", **{"prompt": PROMPT} | settings).wait_ready()


def test_an_answer_off_its_schema_is_asked_for_again_with_the_reason_and_every_call_is_counted(sim, model):
    service = serve(
        sim, model, lambda: says("A, I think"), lambda: says('{"team": "c"}'), lambda: says(f"```json\n{A}\n```")
    )
    sim.send({"text": "{{ 7 * 7 }}"}, "one")
    result = sim.results.by_id(1)["one"]
    assert (result["output"], result["attempts"], result["usage"]) == ({"team": "a"}, 3, tokens(3))
    first, _, last = (call.json for call in model.calls)
    assert first["messages"] == [{"role": "system", "content": "Sort."}, {"role": "user", "content": "{{ 7 * 7 }}"}]
    assert first["response_format"]["json_schema"] == {"name": "answer", "schema": TEAM, "strict": False}
    assert first["max_tokens"] == 9 and last["messages"][2] == {"role": "assistant", "content": '{"team": "c"}'}
    assert "`team` is a string that breaks the rule" in last["messages"][3]["content"]
    assert service.metric("inferbus_tokens_total", kind="prompt") == 30
    check_records("results", sim.results.records)


@pytest.mark.parametrize(
    ("answer", "calls", "words"),
    [
        (lambda: says(A, "length"), 1, "cut short; raise prompt.max_tokens"),
        (lambda: says(None, refusal="I will not."), 1, "refused to answer: I will not."),
        (lambda: says(A, "content_filter"), 1, "content filter"),
        (lambda: says("{}"), 3, "lacks the required field `team`"),
        (lambda: says(""), 3, "has no text"),
    ],
    ids=["cut", "refused", "filtered", "invalid", "empty"],
)
def test_useless_answers_are_errors_with_dead_letters_and_no_outage(sim, model, answer, calls, words):
    service = serve(sim, model, answer)
    sim.send_all({n: {"text": "x"} for n in range(60)})
    for result in sim.results.by_id(60).values():
        assert (result["error"]["code"], result["usage"]) == ("model_error", tokens(calls))
        assert words in result["error"]["message"]
    assert len(sim.dead_letters.wait(60)) == 60 and not service.problem


def test_with_no_schema_the_output_is_text_and_a_missing_field_costs_no_call(sim, model):
    serve(sim, model, lambda: says("Hello"), prompt={"user": "{{ request.text }}"})
    sim.send_all({"good": {"text": "x"}, "bad": {"txt": "x"}})
    results = sim.results.by_id(2)
    assert results["good"]["output"] == "Hello" and "response_format" not in model.calls[0].json
    assert "prompt.user: `request` has no field `text`" in results["bad"]["error"]["message"]
    assert len(model.calls) == 1 and "usage" not in results["bad"]


def test_usage_adds_up_over_stages_branches_items_and_a_canary_that_failed(sim):
    models = {name: FakeModel() for name in ("first", "v2", "left", "right")}
    for name, each in models.items():
        each.behaviour = lambda call, name=name: says("no" if name == "v2" else A if name == "first" else asked(call))
    llm = {"protocol": "openai"}
    branches = {
        "left": llm | {"prompt": {"user": "{{ first.team }}/{{ item }}"}, "each": "request.tags"},
        "right": llm | {"prompt": {"user": "{{ previous.team }} {{ key }}"}},
    }
    canary = {"v2": {"share": "100%", "prompt": {"user": "new {{ request.text }}"}}}
    sim.pipeline(models, {"first": llm | {"prompt": PROMPT, "variants": canary}, "both": {"parallel": branches}})
    sim.send({"text": "x", "tags": [1, 2, 3]}, "one", key="k")
    result = sim.results.by_id(1)["one"]
    assert result["output"] == {"left": ["a/1", "a/2", "a/3"], "right": "a k"} and result["usage"] == tokens(6)
    assert [timing["usage"] for timing in result["timings"]] == [tokens(1), tokens(1), tokens(3), tokens(1)]
    tried = models["v2"].calls[0].json
    assert [each["content"] for each in tried["messages"]] == ["Sort.", "new x"] and "response_format" in tried


def test_merged_embeddings_share_their_usage(sim, model):
    data = [{"index": index, "embedding": [1]} for index in range(2)]
    model.behaviour = lambda call: web.json_response({"data": data, "usage": {"prompt_tokens": 9, "total_tokens": 9}})
    sim.forwarder(model, "openai", max_batch=2, max_wait="1s").wait_ready()
    sim.send_all({"short": {"input": "a"}, "long": {"input": "aaaa"}})
    assert {id: each["usage"]["total_tokens"] for id, each in sim.results.by_id(2).items()} == {"short": 3, "long": 6}


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_an_account_that_is_refused_holds_up_nothing(sim, model, delivery):
    sim.create("inbox")
    settings = {"source": {"topic": "inbox"}, "emit": {"topic": "out"}, "results": "failures", "delivery": delivery}
    serve(sim, model, lambda: says(A), **settings)
    sim.send({"text": "x"}, topic="inbox")
    (account,) = sim.watch(sim.topic("usage")).wait(1)
    assert (account.json["usage"], account.json["output"]) == (tokens(1), None)
    check_records("usage", [account])
    sim.kafka.topics[sim.topic("usage")].refusal = TopicAuthorizationFailedError()
    sim.send({"text": "y"}, topic="inbox")
    sim.until(sim.kafka.is_drained)
    assert len(sim.watch("out").to_the_end()) == 2 and not sim.results.to_the_end()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"input": "request"}, "in place of `input`"),
        ({"protocol": "v1"}, "protocol: openai"),
        ({"prompt": {"system": "x"}}, "give `user`"),
        ({"prompt": {"user": "ticket.jinja"}}, "name a file with `user_file`"),
        ({"prompt": PROMPT | {"sytem": "x"}}, "did you mean `system`"),
        ({"prompt": PROMPT | {"stream": True}}, "leave out `stream`"),
        ({"prompt": PROMPT | {"schema": "gone.json"}}, "there is no file gone.json"),
        ({"prompt": PROMPT | {"schema": {"type": "thing"}}}, "not a JSON Schema"),
    ],
)
def test_a_prompt_that_is_wrong_is_refused_at_start(sim, model, settings, words):
    with pytest.raises(ConfigError, match=words):
        sim.forwarder(model, **{"protocol": "openai", "prompt": PROMPT} | settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(sim, model, tmp_path, encoding):
    (tmp_path / "user").write_bytes("é\r\n{{ request.text }}\r\n".encode(encoding))
    (tmp_path / "schema").write_bytes(json.dumps(TEAM | {"additionalProperties": False}).encode(encoding))
    serve(sim, model, lambda: says(A), prompt={"user_file": str(tmp_path / "user"), "schema": str(tmp_path / "schema")})
    sim.send({"text": "x"}, "one")
    assert sim.results.by_id(1)["one"]["status"] == "ok" and asked(model.calls[0]) == "é\nx"
    assert model.calls[0].json["response_format"]["json_schema"]["strict"]


def test_usage_and_status_count_retries_shadows_replies_and_events_that_leave_no_result(bus, stub):
    stub.behaviour = lambda call: says("no" if asked(call) == "bad" else A)
    bus.create(inbox := f"{bus.name}.inbox"), bus.create(replies := bus.topic("replies.a"))
    own = {"source": {"topic": inbox}, "results": "failures", "queues": {"bulk": {"priority": -1}}}
    variants = {"v2": {"shadow": "100%", "prompt": {"user": "new {{ request.text }}"}}}
    bus.forwarder(stub.url, "openai", prompt=PROMPT, variants=variants, **own).wait_ready()
    bus.send({"text": "good"}, topic=inbox, headers={"tenant": "t1"})
    bus.send({"text": "bad"}, topic=inbox, headers={"tenant": "t1"})
    bus.send({"text": "good"}, "bulk", topic=f"{bus.requests}.bulk", headers={"inferbus-owner": "ann"})
    bus.send({"text": "good"}, "reply", headers={"inferbus-reply-to": replies})
    bus.watch(bus.topic("shadow")).wait(4), bus.watch(bus.topic("usage")).wait(2)
    assert sorted(result["status"] for result in bus.results.by_id(2).values()) == ["error", "ok"]

    def calls_by(expression):
        groups = json.loads(bus.run("usage", bus.name, f"--by={expression}", "--json").stdout)["groups"]
        return {group["by"]: group["usage"]["completion_tokens"] for group in groups}

    assert len(stub.calls) == 10 and calls_by("variant") == {"main": 6, "v2": 4}
    assert calls_by("queue") == {"default": 8, "bulk": 2} and calls_by("caller") == {"(none)": 8, "ann": 2}
    assert calls_by("headers.tenant") == {"t1": 6, "(none)": 4}
    assert bus.run("usage", bus.name).stdout.splitlines()[1].split() == ["in", "all", "4", "100", "10", "110"]
    wait_for(lambda: "110 tokens were spent" in bus.run("status", bus.name).stdout)


def test_one_command_scores_a_csv_file_with_a_prompt(bus, stub):
    stub.behaviour = lambda call: says(json.dumps({"team": asked(call)[-1]}))
    (bus.folder / "in.csv").write_text("id,text\n1,${x} a\n2,{{ y }} b\n")
    (bus.folder / "team.json").write_text(json.dumps(TEAM))
    job = "batch", bus.name, "-i", "in.csv", f"--url={stub.url}", "--prompt-schema=team.json"
    done = bus.run(*job, "-o", "-", "--prompt=Sort: {{ request.text }}", "--set=prompt.max_tokens=7")
    assert [json.loads(line)["output"] for line in done.stdout.splitlines()] == [{"team": "a"}, {"team": "b"}]
    assert sorted(map(asked, stub.calls)) == ["Sort: ${x} a", "Sort: {{ y }} b"]
    assert stub.calls[0].json["max_tokens"] == 7
    assert "  user    Sort: ${x} a\n" in bus.run(*job, "--dry-run", "--prompt=Sort: {{ request.text }}").stdout
    assert "did you mean `text`" in bus.run(*job, "--dry-run", "--prompt={{ request.txt }}", status=1).stdout
    assert len(stub.calls) == 2
