"""Turns a plan into a config, and into the models that it names."""

import asyncio
from random import Random

from aiohttp import web

from tests.support.chat import asked, says
from tests.support.combinations.reference import is_refused
from tests.support.sim.model import FakeModel
from tests.support.stub import failure
from tests.support.talking import Talk, delta

ROLES = {"canary": {"share": "50%"}, "fallback": {"fallback": True}, "shadow": {"shadow": "50%"}}
EMIT = [
    {"topic": "high", "when": "output > `20` && request.padding != 'short'"},  # so that stages carry the padding
    {"topic": "scored"},
    {"topic": "failed", "status": "error", "value": "error.stage"},
]


class Models(dict):
    """By the name of a stage, a branch or a variant, each of which starts with its stage's. All add one to a row."""

    def __init__(self, seed):
        self._dice = Random(seed)
        self.is_healed = self.fallbacks_refuse = False

    def __missing__(self, name):
        model = self[name] = FakeModel()

        async def answer(call):
            await asyncio.sleep(self._dice.uniform(0, 0.04))
            messages = call.json.get("messages")
            rows = [int(asked(call))] if messages else call.json.get("instances") or [call.json["x"]]
            if name.endswith("canary") and any(row % 5 == 0 for row in rows):
                return failure(500)
            if name.endswith("fallback") and self.fallbacks_refuse:
                return failure(400)
            if any(is_refused(name[:2], row, is_healed=self.is_healed) for row in rows):
                return failure(400)
            if messages:  # some answers fit the schema only when they are asked for again
                text = "Well…" if rows[0] % 3 == 0 and len(messages) == 1 else str(rows[0] + 1)
                return await self._talk(call, name, text) if call.json.get("stream") else says(text)
            return web.json_response({"y": rows[0] + 1} if "x" in call.json else {"predictions": [r + 1 for r in rows]})

        model.behaviour = answer
        return model

    async def _talk(self, call, name, text):
        """Each token says which model and which call it is of."""
        talk, marks = Talk(call), {"model": name, "id": str(self._dice.random())}
        for token in text:
            await talk.send(delta(content=token) | marks)
            await asyncio.sleep(self._dice.uniform(0, 0.02))
        return await talk.finish()


def settings_of(plan):
    """Returns the settings of the whole name, and those of each stage."""
    bulk = {"priority": -1} | ({"max_calls": 1} if plan.caps_bulk else {})
    whole = {"emit": EMIT, "ordering": plan.ordering, "queues": {"bulk": bulk} if plan.has_queues else None}
    if plan.emits_items:
        whole["emit"] = [*EMIT, {"topic": "digits", "each": "split(to_string(output), '')"}]
    if plan.has_source:
        whole["source"] = {"topic": "orders", "when": "request.open"}
        whole["source"] |= {"envelope": "debezium"} if plan.has_envelope else {}
        whole["dead_letters"] = "reference" if plan.has_references else "copy"
        whole["results"] = "failures" if plan.keeps_only_failures else "all"
    stages = {stage.name: _stage(plan, stage, _latest(plan.stages[:index])) for index, stage in enumerate(plan.stages)}
    return whole | ({"output": _latest(plan.stages)} if plan.is_pipeline else {}), stages


def _latest(stages):
    return f"not_null({', '.join([*(stage.name for stage in reversed(stages)), 'request.n'])})"


def _stage(plan, stage, value):
    name = stage.name
    own = {"delivery": plan.delivery, "max_pending": plan.max_pending, "max_batch": stage.max_batch, "concurrency": 4}
    own |= {"requests_per_minute": 1200} if plan.has_budget else {}
    own |= {"when": "request.even"} if stage.skips_odd else {}
    if stage.kind == "plain" and stage.is_prompted:
        first_given = " | default(".join(names := value.removeprefix("not_null(")[:-1].split(", "))
        prompt = {"user": "{{ " + first_given + ")" * (len(names) - 1) + " }}", "schema": {"type": "integer"}}
        shape = {"input": f"{{x: {value}}}", "output": "previous.y"}
        return own | {"protocol": "openai", "prompt": prompt} | _variants(stage, shape)
    if stage.kind == "plain":
        return own | _one(value) | _variants(stage, {"input": f"{{x: {value}}}", "output": "previous.y"})
    if stage.kind == "each":
        items = {"each": f"[{value}, request.n]", "input": "{instances: [item]}"}
        shape = {"input": "{x: item}", "output": "sum(previous[].y)"}
        return own | items | {"output": "sum(previous[].predictions[])"} | _variants(stage, shape)
    branches = {f"{name}a": _one(value), f"{name}b": _one("request.n" if stage.kind == "all" else value)}
    if stage.kind == "all":
        branches[f"{name}c"] = _one(value) | {"optional": True, "wait": "20ms"}
        own["output"] = f"sum([{name}a, {name}b])"
    if stage.variants_on_branch:
        branches[f"{name}a"] |= _variants(stage, {"input": f"{{x: {value}}}", "output": "previous.y"})
    else:
        own |= _variants(stage, None)
    return own | {"parallel": branches, "join": stage.kind}


def _one(value):
    return {"input": f"{{instances: [{value}]}}", "output": "previous.predictions[0]"}


def _variants(stage, shape):
    own = shape | {"protocol": "http", "max_batch": 1} if shape and stage.has_own_shape else {}
    return {"variants": {f"{stage.name}{role}": ROLES[role] | own for role in stage.roles}}
