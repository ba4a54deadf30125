"""The gateway's own API: submit, wait, poll and cancel."""

from urllib.parse import quote

from inferbus.requester.lookup import State
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.gateway import RequestRef
from inferbus_gateway.routes.results import not_found, outcome_of, streamed_result
from inferbus_gateway.routing import SUBMITTING, Routes, plain_error
from inferbus_schemas.control import CALLER, OPERATOR

routes = Routes("Requests", "caller", is_strict=True)

_PENDING = State("pending")
_STATES = {200: "The result, whose `status` is ok, error or dropped.", 202: "It is `pending` or `started`."}


@routes.add("POST", "/models/{name}/requests", query=("wait", *SUBMITTING, "method", "version"), answers=_STATES)
async def submit(call: Call) -> Answer:
    """Submit a request, whose body is what the model expects."""
    indexer, wait = await call.gateway.admit(call.caller, call.path["name"], call.queue), call.wait
    asked = {"method": call.text("method"), "version": call.text("version")}
    body = await call.body()
    ref = await call.submit(indexer, body, waits=bool(wait), content_type=call.type_of(body), **asked)
    del body
    call.memory.hold(0)
    return await _told(call, ref, await outcome_of(call, ref, wait)) if wait else _pointer(ref, _PENDING)


@routes.add(
    "GET", "/models/{name}/requests/{id}", query=("wait",), answers=_STATES | {404: "It is `unknown` or `expired`."}
)
async def poll(call: Call) -> Answer:
    """Get a request's result, or wait for it."""
    ref = await call.gateway.find(call.caller, call.path["name"], call.path["id"])
    state = await call.gateway.wait(call.caller, ref, call.wait, call.seat)
    return await _told(call, ref, state)


@routes.add("DELETE", "/models/{name}/requests/{id}", answers={202: "It is dropped, unless it has an outcome already."})
async def cancel(call: Call) -> Answer:
    """Cancel a request."""
    ref = await call.gateway.find(call.caller, call.path["name"], call.path["id"])
    state = await call.gateway.state(call.caller, ref)
    if state.is_waiting:
        await call.gateway.cancel(ref, OPERATOR if call.caller.operator else CALLER)
    return _pointer(ref, state)


async def _told(call: Call, ref: RequestRef, state: State) -> Answer:
    return answer(await streamed_result(call, state.result)) if state.result else _pointer(ref, state)


def _pointer(ref: RequestRef, state: State) -> Answer:
    told = {"id": ref.id, "status": state.status}
    if not (state.result or state.is_waiting):
        return answer(told | plain_error(not_found(state.status)), 404)
    return answer(told, 202, Location=f"/models/{ref.indexer.name}/requests/{quote(ref.id, safe='')}")
