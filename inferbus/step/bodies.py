"""Turns bodies into the values that expressions see, and values and answers into the bodies that models get."""

from typing import Any

from inferbus.errors import InvalidRequest
from inferbus.payload import exact, jsontext, media
from inferbus.payload.media import Body

_RENAMED = {"predictions": "instances", "outputs": "inputs", "data": "data"}


def parsed(body: Body, *, keep_digits: bool) -> Any:
    """Returns a body as expressions see it: JSON, text, or else base64."""
    try:
        if body.content_type == media.JSON or media.kind_of(body.content_type) == "json":
            return exact.loads(body.body, keep_digits=keep_digits)
        return media.embed(body.body, body.content_type)
    except ValueError as error:
        raise InvalidRequest(f"the value is not valid {body.content_type}: {error}") from None


def parsed_output(output: Body) -> Any:
    if output.content_type != media.JSON:
        output = Body(output.body, media.type_in_result(output.body, output.content_type))
    return parsed(output, keep_digits=False)


def as_input(output: Body, from_v2: bool) -> Body:
    if from_v2 and media.is_protobuf(output.content_type):
        from inferbus.protocols.v2 import codec  # numpy and protobuf are slow to import

        return Body(codec.response_as_request(codec.parse_response(output.body)), output.content_type)
    if media.kind_of(output.content_type) == "json" and output.body.lstrip().startswith(b"{"):
        fields = jsontext.decode(output.body, jsontext.OBJECT)
        for name, renamed in _RENAMED.items():
            # Seldon's `data` is an object. Any other `data` is just a field.
            if name in fields and (name != "data" or bytes(fields[name]).startswith(b"{")):
                return Body(jsontext.encode({renamed: fields[name]}), media.JSON)
    return output


def json_body(value: Any) -> Body:
    return Body(exact.dumps(value), media.JSON)
