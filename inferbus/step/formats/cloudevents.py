"""The headers of a result whose request was a CloudEvent in binary mode."""

from inferbus_schemas import headers as h

CE_ID = "ce_id"

# These describe the event that came. Its subject and its other extensions hold for the result too.
_OF_THE_CAUSE = {CE_ID, "ce_source", "ce_type", "ce_time", "ce_dataschema", "ce_datacontenttype", "ce_causationid"}


def as_derived_event(headers: h.HeaderList, model: str, request_id: bytes, status: bytes) -> h.HeaderList:
    """Returns the headers of a new event, which names the old one as its cause.

    Consumers drop repeats of a source and an id. So a repeated outcome has the same id, and a replay's success another.
    """
    return [
        *[header for header in headers if header[0] not in _OF_THE_CAUSE],
        (CE_ID, b"%b/%b" % (h.as_text(request_id).encode(), status)),
        ("ce_source", f"/inferbus/{model}".encode()),
        ("ce_type", b"inferbus.result"),
        ("ce_causationid", h.find(headers, CE_ID)),
    ]
