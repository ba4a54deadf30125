"""The chunks topic beside retries, variants and a topic that refuses writes."""

import asyncio
from collections import defaultdict

import pytest
from aiohttp import web
from aiokafka.errors import NotEnoughReplicasError, TopicAuthorizationFailedError

from inferbus.requester.events import text_in
from tests.support.sim.model import FakeModel
from tests.support.talking import Talk, text_of

CHAT, STREAM = {"messages": [{"role": "user", "content": "Hello"}]}, {"inferbus-stream": "true"}


def saying(*scripts):
    """Each call follows the next script, and the last one holds from then on. In one, None breaks the stream."""
    left = list(scripts)

    async def behaviour(call):
        talk, script = Talk(call), left.pop(0) if left[1:] else left[0]
        if not call.json.get("stream"):
            return web.json_response({"choices": [{"message": {"content": "".join(script)}}]})
        await talk.send()
        for token in script:
            await asyncio.sleep(0.1)
            if token is None:
                return talk.stop_short()
            await talk.say(token)
        return await talk.finish()

    return behaviour


def calls_in(sim):
    """Returns the text and the end of each call on the chunks topic."""
    calls = defaultdict(list)
    for record in sim.watch(sim.topic("chunks")).to_the_end():
        calls[record.json["call"]].append(record.json)
    return [("".join(text_in(e) for each in call for e in each["events"]), call[-1]["end"]) for call in calls.values()]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_break_before_the_first_token_is_unseen_and_a_later_one_is_marked(sim, model, delivery):
    model.behaviour = saying([None], ["a", None], ["b", "c"])
    sim.forwarder(model, "openai", delivery=delivery)
    sim.send(CHAT, "streamed", headers=STREAM)
    result = sim.results.by_id(1)["streamed"]
    assert (text_of(result), result["output"]["usage"]["total_tokens"]) == ("bc", 3)
    sim.send(CHAT, "plain")
    sim.send(CHAT, "wrong", headers={"inferbus-stream": "yes"})
    assert "true or false" in sim.results.by_id(3)["wrong"]["error"]["message"]
    assert calls_in(sim) == [("a", "broken"), ("bc", "whole")]


def test_a_fallback_streams_as_a_call_of_its_own_and_a_shadow_not_at_all(sim, model):
    spare, copy = FakeModel(), FakeModel()
    model.behaviour, spare.behaviour, copy.behaviour = saying(["main", None]), saying(["spare"]), saying(["copy"])
    variants = {"spare": {"fallback": True, "double": spare}, "copy": {"shadow": "100%", "double": copy}}
    sim.forwarder(model, "openai", variants=variants, retry__attempts=1)
    sim.send(CHAT, "a", headers=STREAM)
    assert (
        text_of(sim.results.by_id(1)["a"]) == "spare"
        and text_of(sim.watch(sim.topic("shadow")).by_id(1)["a"]) == "copy"
    )
    assert {*calls_in(sim)} == {("main", "broken"), ("spare", "whole")}


def test_only_the_last_stage_of_a_pipeline_streams(sim):
    models = {"draft": FakeModel(), "polish": FakeModel()}
    for name, model in models.items():
        model.behaviour = saying([name])
    again = "{messages: [previous.choices[0].message]}"
    sim.pipeline(models, {"draft": {"protocol": "openai"}, "polish": {"protocol": "openai", "input": again}})
    sim.send(CHAT, "a", headers=STREAM)
    assert text_of(sim.results.by_id(1)["a"]) == "polish" and calls_in(sim) == [("polish", "whole")]


def test_a_chunks_topic_in_trouble_holds_up_no_outcome(sim, model):
    model.behaviour = saying(["a", "b"])
    sim.forwarder(model, "openai")
    chunks = sim.kafka.topics[sim.topic("chunks")]
    chunks.refusal = NotEnoughReplicasError()
    sim.send(CHAT, "late", headers=STREAM)
    assert text_of(sim.results.by_id(1)["late"]) == "ab"
    chunks.refusal = None
    assert calls_in(sim) == [("ab", "whole")]
    chunks.refusal = TopicAuthorizationFailedError()
    for count in (2, 3):
        sim.send(CHAT, count, headers=STREAM)
        assert text_of(sim.results.by_id(count)[str(count)]) == "ab"
    assert sim.log.count("answers come whole") == 1 and "stream" not in model.calls[-1].json
