"""Header names of record format 1."""

from collections.abc import Sequence

Headers = Sequence[tuple[str, bytes | None]]
HeaderList = list[tuple[str, bytes | None]]

MAX_ID_BYTES = 1024

# On a request. All are optional.
ID = "inferbus-id"
ARRIVAL = "inferbus-arrival"
DEADLINE = "inferbus-deadline"
REPLY_TO = "inferbus-reply-to"
METHOD = "inferbus-method"
VERSION = "inferbus-version"
CALLBACK = "inferbus-callback"
CONTENT_TYPE = "content-type"
PAYLOAD = "inferbus-payload"  # where the body is, for a record with no value
EMIT = "inferbus-emit"  # `true` lets a request to a name that has a source be emitted, as its events are
STREAM = "inferbus-stream"  # `true` has a language model's tokens written to the chunks topic as they come

ON_REQUESTS = ID, ARRIVAL, DEADLINE, REPLY_TO, METHOD, VERSION, CALLBACK, CONTENT_TYPE, PAYLOAD

# Added to a request by the gateway, and passed on to its result.
OWNER = "inferbus-owner"  # the name of the token that sent it
DIGEST = "inferbus-digest"  # with an Idempotency-Key, of what was asked

# How Spring Kafka and FastStream ask for a reply. Their correlation ids come back like any header.
SPRING_REPLY_TOPIC = "kafka_replyTopic"
SPRING_REPLY_PARTITION = "kafka_replyPartition"
SPRING_TYPE = "__TypeId__"
FASTSTREAM_REPLY_TO = "reply_to"

# On what comes of a source's event, as it travels between stages or is replayed: the source's topic.
EVENT = "inferbus-event"
REPLAY = "inferbus-replay"  # it is served out of its source's order, and why
AS_REPLAY, AS_REPAIR, AS_RESCORE = b"replay", b"repair", b"rescore"

# On an emitted record that a later change of its source's key may have to delete: a digest of that key.
SOURCE_KEY = "inferbus-source-key"

# Added between the stages of a pipeline.
TIMINGS = "inferbus-timings"
ATTEMPTS = "inferbus-attempts"
PASS = "inferbus-pass"
CARRIED = "inferbus-carried"  # a JSON object, or the length of one that the stored payload starts with

# Added to a result.
STATUS = "inferbus-status"

# Added to a dead letter.
ERROR_CODE = "inferbus-error-code"
ERROR_MESSAGE = "inferbus-error-message"
ERROR_STAGE = "inferbus-error-stage"
SOURCE = "inferbus-source"
OMITTED = "inferbus-omitted"

DEAD_LETTER_ONLY = frozenset({ERROR_CODE, ERROR_MESSAGE, ERROR_STAGE, SOURCE, OMITTED})


def find(headers: Headers, name: str) -> bytes | None:
    """Returns a header's value. Kafka allows a name to repeat, and the last value counts."""
    for key, value in reversed(headers):
        if key == name:
            return value
    return None


def as_text(value: bytes) -> str:
    """Returns a header's value as text. Bytes that are not UTF-8 read as `\\xNN`."""
    return value.decode("utf-8", "backslashreplace")
