"""`tokens_per_minute`, `requests_per_minute`, the server's own limits, and a queue's `max_calls`."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from random import Random

import pytest
from aiohttp import web

from inferbus.errors import ConfigError
from inferbus.protocols.limits import RateLimit, rate_limits
from tests.support.stub import failure, rows


class Llm:
    """Answers with as many tokens as a request's `answer` says, and notes what each call has cost."""

    def __init__(self, model, seconds=1.0):
        self.spent, self.headers, self._seconds = [], dict, seconds
        model.behaviour = self

    async def __call__(self, call):
        usage = {"prompt_tokens": len(call.json["prompt"]) // 3, "completion_tokens": call.json["answer"]}
        self.spent.append((call.at, sum(usage.values()), call.json.get("user")))
        headers = self.headers()
        await asyncio.sleep(self._seconds)
        return web.json_response({"choices": [{"text": "ok"}], "usage": usage}, headers=headers)

    def minutes(self, until, *, counts_calls=False):
        """Returns what was spent in the minute that starts with each call."""
        times = [at for at, *_ in self.spent]
        sums = [0, *accumulate(1 if counts_calls else tokens for _, tokens, _ in self.spent)]
        return [sums[bisect_left(times, at + 60)] - sums[n] for n, at in enumerate(times) if at + 60 <= until]


def asking(answer, prompt=300, **more):
    return {"prompt": "x" * prompt, "answer": answer, **more}


@pytest.mark.parametrize(
    ("shares", "seconds", "asks"),
    [((1, 0, 0), 1, {"max_tokens": 4000}), ((20, 1, 5), 1, {}), ((1, 1, 1), 20, {"max_tokens": 1000})],
)
@pytest.mark.slow
def test_replicas_keep_one_budget_together_however_the_traffic_falls(sim, model, shares, seconds, asks):
    sim.kafka.partitions, llm, dice = 3, Llm(model, seconds), Random(1)
    replicas = [sim.forwarder(model, "openai", tokens_per_minute=60_000) for _ in range(3)]
    for _ in range(500):
        sim.send(asking(dice.randrange(1000), dice.randrange(900), **asks), partition=dice.choices(range(3), shares)[0])
    sim.wait(90 + 5 * seconds)  # it must first learn what answers cost
    steady = llm.minutes(sim.now)[-25:]
    replicas[1].kill(), replicas[0].kill(), sim.forwarder(model, "openai", tokens_per_minute=60_000)
    sim.wait(70)

    assert max(llm.minutes(sim.now)) <= 1.05 * 60_000 and min(steady) >= 0.85 * 60_000
    problem, *_ = sim.until(lambda: sim.control().problems(sim.now_ms))
    assert "waiting for its budget of 60,000 tokens a minute" in problem.message
    assert 0.85 < replicas[2].metric("inferbus_budget_used") <= 1.05 and not replicas[2].problem


def test_large_requests_at_two_replicas_never_take_the_same_room_and_are_not_starved(sim, model):
    sim.kafka.partitions, llm = 3, Llm(model)
    for _ in range(3):
        sim.forwarder(model, "openai", tokens_per_minute=10_000)
    sim.wait(1)
    for partition in (0, 1):
        sim.send(asking(6000, max_tokens=6000, user="large"), partition=partition)
    for _ in range(400):
        sim.send(asking(100, max_tokens=100), partition=2)
    sim.wait(200)
    assert max(llm.minutes(sim.now)) <= 10_500 and Counter(user for *_, user in llm.spent)["large"] == 2


def test_requests_a_minute_count_retries_and_a_shadow_on_the_same_server(sim, model):
    model.behaviour = lambda call: failure(500) if call.rows[0] % 5 == 0 else None
    variants = {"copy": {"double": model, "shadow": "100%"}}
    for _ in range(2):
        sim.forwarder(model, requests_per_minute=120, variants=variants)
    began = sim.now
    sim.send_all({n: rows(n) for n in range(400)}), sim.wait(125)
    minutes = Counter((call.at - began) // 60 for call in model.calls)
    assert 102 <= minutes[0] <= 126 and 102 <= minutes[1] <= 126 and len(sim.results.poll()) > 150


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_higher_priority_gets_the_budget_and_the_lower_its_least_share(sim, model, replicas):
    llm, queues = Llm(model), {"bulk": {"priority": -1}}
    for _ in range(replicas):  # each queue has one partition, so with two replicas each has one queue
        sim.forwarder(model, "openai", tokens_per_minute=60_000, queues=queues)
    for user, topic in (("bulk", f"{sim.requests}.bulk"), ("chat", None)):
        for _ in range(500):
            sim.send(asking(100, max_tokens=100, user=user), topic=topic)
        sim.wait(5)
    since = len(llm.spent)
    sim.wait(60)
    served = Counter(user for *_, user in llm.spent[since:])
    assert served["chat"] > 250 and 3 <= served["bulk"] <= 12


def test_a_request_that_could_never_fit_fails_alone(sim, model):
    llm = Llm(model)
    sim.forwarder(model, "openai", tokens_per_minute=5000)
    image = [{"image_url": {"url": "data:image/png;base64," + "A" * 100_000}}]
    asks = {"long": asking(1, 30_000), "greedy": asking(1, max_tokens=9000), "image": asking(1, messages=image)}
    sim.send_all(asks | {"small": asking(1)})
    results = sim.results.by_id(4)
    assert {id: each["error"] and each["error"]["code"] for id, each in results.items()} == {
        "long": "too_large", "greedy": "too_large", "image": None, "small": None,
    }  # fmt: skip
    assert "tokens_per_minute is 5,000" in results["long"]["error"]["message"] and len(llm.spent) == 2


def test_a_request_that_waits_for_the_budget_obeys_its_deadline_and_a_cancel(sim, model):
    sim.forwarder(model, requests_per_minute=1)
    sim.send(rows(0), "first"), sim.send(rows(1), "cancelled")
    sim.send(rows(2), "late", headers={"inferbus-deadline": str(sim.now_ms + 2000)})
    sim.wait(1), sim.cancel("cancelled")
    codes = {id: each["error"] and each["error"]["code"] for id, each in sim.results.by_id(3, timeout=5).items()}
    assert codes == {"first": None, "cancelled": "cancelled", "late": "deadline_exceeded"}


@pytest.mark.parametrize("unit", ["tokens", "requests"])
def test_what_the_server_says_it_has_left_is_heeded_with_no_budget_of_ours(sim, model, unit):
    limit, llm = {"tokens": 24_000, "requests": 120}[unit], Llm(model, 0.1)
    left, at, least = limit, sim.now, limit

    def headers():
        nonlocal left, at, least
        left, at = min(limit, left + (sim.now - at) * limit / 60) - limit / 120, sim.now
        least = min(least, left)
        said = {"limit": limit, "remaining": max(0, int(left)), "reset": f"{(limit - left) / limit * 60:.3f}s"}
        return {f"x-ratelimit-{name}-{unit}": str(value) for name, value in said.items()}

    llm.headers = headers
    sim.forwarder(model, "openai", concurrency=4)
    sim.send_all({n: asking(100, max_tokens=100) for n in range(300)})
    sim.results.wait(300, timeout=110)
    assert least >= -limit / 100


def test_each_provider_s_headers_are_read():
    said = {"limit-tokens": "9", "remaining-tokens": "7", "reset-tokens": "1m2.5s", "remaining-requests": "-1"}
    assert rate_limits({f"x-ratelimit-{k}": v for k, v in said.items()}) == {"tokens": RateLimit(9, 7, 62.5)}
    azure = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "10"}
    assert rate_limits(azure) == {"requests": RateLimit(None, 0, 10)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tokens_per_minute": 5}, "needs protocol `openai`"),
        ({"queues": {"bulk": {"max_calls": "0%"}}}, "more than 0"),
        ({"queues": {"bulk": {"max_calls": 0.5}}}, "give a percentage"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(sim, model, settings, words):
    with pytest.raises(ConfigError, match=words):
        sim.forwarder(model, **settings)


@pytest.mark.parametrize("max_calls", [4, "4", "50%"])
def test_max_calls_keeps_the_other_slots_free_even_while_its_calls_are_retried(sim, model, max_calls):
    running, most = 0, 0

    async def answer(call):
        nonlocal running, most
        running += call.rows[0] > 0
        most = max(most, running)
        await asyncio.sleep(1)
        running -= call.rows[0] > 0
        return failure(500) if call.rows[0] % 3 == 1 and model.times_called(call.rows[0]) == 1 else None

    model.behaviour = answer
    sim.forwarder(model, concurrency=8, queues={"bulk": {"priority": -1, "max_calls": max_calls}})
    sim.send_all({n: rows(n) for n in range(1, 61)}, topic=f"{sim.requests}.bulk")
    sim.wait(5.5)
    sim.send_all({f"chat{n}": rows(0) for n in range(4)})
    chats = [each for id, each in sim.results.by_id(64).items() if id.startswith("chat")]
    assert most == 4 and max(each["timings"][0]["start_ms"] - each["arrival_ms"] for each in chats) < 50


def test_a_service_with_a_budget_stops_cleanly(bus, stub):
    service = bus.forwarder(stub.url, requests_per_minute=600)
    bus.send(rows(1), 1)
    assert [each["status"] for each in bus.results.by_id(1).values()] == ["ok"]
    assert service.stop() == 0


def test_two_replicas_share_a_budget_over_real_kafka(bus, stub):
    bus.create(bus.topic("requests"), partitions=2)
    for replica in [bus.forwarder(stub.url, requests_per_minute=600) for _ in range(2)]:
        replica.wait_for_log(r"partitions \[\d\]")
    began = time.monotonic()
    for n in range(60):
        bus.queue(rows(n), n, partition=n % 2)
    bus.flush()
    assert {each["status"] for each in bus.results.by_id(60).values()} == {"ok"}
    assert time.monotonic() - began > 3  # 18 may go at once, and then 10 a second. Apart, they would need 1.2 s.
