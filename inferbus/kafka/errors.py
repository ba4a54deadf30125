"""What Kafka's errors mean, and how to say so in one line."""

from aiokafka import errors
from aiokafka.errors import KafkaError as KafkaError
from aiokafka.errors import OffsetMetadataTooLargeError as OffsetMetadataTooLargeError
from aiokafka.errors import ProducerFenced as ProducerFenced


class InvalidRecordError(errors.BrokerResponseError):  # type: ignore[misc]
    """aiokafka has no class for it, and would report it like a failure that may have written the record."""

    errno = 87
    message = "INVALID_RECORD"


class UnstableOffsetCommit(errors.BrokerResponseError):  # type: ignore[misc]
    """A transaction that is still open holds an offset for the partition. aiokafka has no class for it."""

    errno = 88
    message = "UNSTABLE_OFFSET_COMMIT"


class OverRequestLimit(errors.MessageSizeTooLargeError):  # type: ignore[misc]
    """The record is over `kafka.max_request_bytes`. It is not sent, since a broker would only hang up."""


class NotTried(Exception):
    """The message was behind one that was refused."""


TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
INVALID = (errors.CorruptRecordException, InvalidRecordError)
MAY_NOT_USE_TOPIC = errors.TopicAuthorizationFailedError
NO_SUCH_TOPIC = (errors.UnknownTopicOrPartitionError, errors.TopicAuthorizationFailedError, errors.InvalidTopicError)
NO_CONNECTION = (errors.KafkaConnectionError, errors.NodeNotReadyError)
NO_BROKER = (
    *NO_CONNECTION,
    errors.LeaderNotAvailableError,
    errors.RequestTimedOutError,
    errors.KafkaTimeoutError,
    TimeoutError,
)
NO_COORDINATOR = (
    errors.GroupCoordinatorNotAvailableError,
    errors.GroupLoadInProgressError,
    errors.NotCoordinatorForGroupError,
)
# The fault lies with the record or its topic, so the same write would fail again.
REFUSED = TOO_LARGE + INVALID + NO_SUCH_TOPIC
# One topic cannot be written to for now, though others may be.
OF_ONE_TOPIC = (*REFUSED, errors.LeaderNotAvailableError, errors.NotEnoughReplicasError)
# What a producer raises when it fails. aiokafka asserts when it is called after its sender has failed.
PRODUCER_FAILURES = (KafkaError, errors.IllegalOperation, TimeoutError, AssertionError)
# Waiting will not help: the service cannot work until an operator grants the right.
FORBIDDEN = (errors.GroupAuthorizationFailedError, errors.TransactionalIdAuthorizationFailed)

_RIGHTS = {
    errors.TopicAuthorizationFailedError: ("the topic", "Read"),
    errors.GroupAuthorizationFailedError: ("the consumer group", "Read"),
    errors.TransactionalIdAuthorizationFailed: ("the transactional id", "Write"),
}


def cause_of(error: BaseException) -> BaseException:
    """Returns the real error.

    aiokafka reports whatever ends a producer as an "unexpected error", and chains the real one to it.
    """
    return error.__cause__ if type(error) is KafkaError and error.__cause__ else error


def explain(error: KafkaError) -> str:
    if type(error) not in _RIGHTS:
        return f"Kafka failed: {cause_of(error)}"
    kind, right = _RIGHTS[type(error)]
    names = error.args[0] if error.args else ""
    shown = names if isinstance(names, str) else ", ".join(sorted(names))
    return f"Kafka does not let this user use {kind} {shown}; grant it {right} on that"
