"""What anyone may ask for: the console's files, the OpenAPI document and health."""

from importlib.resources import files

from inferbus.payload import media
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routing import Routes, openapi

routes = Routes("Pages and health", "anyone")

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml", "txt": "text/plain"}
_FILES = {each.name: each for each in files("inferbus_gateway").joinpath("console").iterdir()}
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


@routes.add("GET", "/", "/console/{file}")
async def console(call: Call) -> Answer:
    """The console. It holds no data until it is given an operator's token."""
    if not (file := _FILES.get(call.path.get("file", "index.html"))):
        raise Refusal(404, "the console has no such file")
    content_type = f"{_TYPES[file.name.rpartition('.')[2]]}; charset=utf-8"
    return answer(file.read_bytes(), 200, content_type, Content_Security_Policy=_POLICY, Referrer_Policy="same-origin")


@routes.add("GET", "/openapi.json")
async def document(call: Call) -> Answer:
    """This document."""
    from inferbus_gateway.routes import ROUTES

    return answer(openapi(ROUTES))


@routes.add("GET", "/healthz", "/v2/health/live")
async def is_alive(call: Call) -> Answer:
    """Answers while the process runs."""
    return answer({"live": True}) if "v2" in call.request.path else answer(b"ok\n", 200, media.TEXT)


@routes.add("GET", "/readyz", "/v2/health/ready", answers={200: "It is ready.", 503: "It is not."})
async def is_ready(call: Call) -> Answer:
    """Whether Kafka answers, and new results are being read."""
    problem = call.gateway.directory.why_not_ready()
    if "v2" in call.request.path:
        return answer({"ready": not problem}, 503 if problem else 200)
    # The reason names models and brokers, so a stranger is given it only where there are no tokens.
    words = problem and ("not ready" if call.gateway.settings.tokens_file else problem)
    return answer(f"{words or 'ready'}\n".encode(), 503 if problem else 200, media.TEXT)
