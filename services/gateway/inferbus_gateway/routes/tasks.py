"""The async tasks of Scale's LLM Engine."""

from typing import Any

from msgspec import Raw

from inferbus.payload import jsontext
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.results import OUTCOME, not_found, whole_result
from inferbus_gateway.routing import SUBMITTING, Routes

routes = Routes("LLM Engine", "caller", lambda refusal: {"detail": str(refusal)})

_ONLY_IN_DIALECT = "callback_url", "callback_auth", "cloudpickle"


@routes.add("POST", "/v1/async-tasks", query=("model_endpoint_id", *SUBMITTING), answers={200: "It has `task_id`."})
async def create(call: Call) -> Answer:
    """Submit a task, whose `args` are for the model."""
    if not (name := call.text("model_endpoint_id")):
        raise Refusal(422, "give the model's name as ?model_endpoint_id=NAME")
    indexer = await call.gateway.admit(call.caller, name, call.queue)
    task = {key: value for key, value in (await call.fields(dict[str, Raw])).items() if bytes(value) != b"null"}
    body: Any = task
    if indexer.topics.dialect != "llm-engine":
        for key in set(_ONLY_IN_DIALECT) & task.keys():
            raise Refusal(400, f"`{key}` needs a forwarder with `dialect: llm-engine`, which {name} does not have")
        body = task.get("args", task)
    return answer({"task_id": (await call.submit(indexer, jsontext.encode(body))).id})


@routes.add(
    "GET",
    "/v1/async-tasks/{id}",
    answers={200: "PENDING, STARTED, SUCCESS or FAILURE.", 404: "It is unknown, or has expired."},
)
async def get(call: Call) -> Answer:
    """Get a task."""
    if not (found := await call.gateway.search(call.caller, call.path["id"])):
        raise not_found("unknown")
    ref, state = found[0]
    if state.status == "expired":
        raise not_found("expired")
    task = {"task_id": ref.id, "status": state.status.upper(), "result": None, "traceback": None, "status_code": None}
    if not state.result:
        return answer(task)
    result = await whole_result(call, state.result)
    if ref.indexer.topics.dialect == "llm-engine":
        return answer(result)
    outcome = jsontext.decode(result, OUTCOME)
    if error := outcome.error:
        return answer(
            task
            | {"status": "FAILURE", "traceback": f"{error.code}: {error.message}", "status_code": error.http_status}
        )
    return answer(
        task | {"status": "SUCCESS", "result": {"result": jsontext.encode(outcome.output).decode()}, "status_code": 200}
    )
