"""Errors that a user can act on. Each message names the cause and the fix."""


class InferbusError(Exception):
    """Shown on the command line as a message, with no stack trace."""


class ConfigError(InferbusError):
    pass


class NoKafka(InferbusError):
    """No broker could be reached, or none let this user in."""


class BadUsage(InferbusError):
    """Arguments that do not fit together. A command ends with status 2."""


class TooManyCancels(InferbusError):
    """A cancel is refused, since too many earlier ones still wait for their requests to end."""

    def __init__(self, name: str, count: int, room: int) -> None:
        super().__init__(
            f"nothing was cancelled: {name} has room for {room:,} more cancels, and this needs {count:,}. Earlier "
            f"cancels free their room once its services have dropped their requests; see `inferbus status {name}`"
        )


class ResultTimeout(InferbusError, TimeoutError):
    """No outcome came in time. Unless the message says otherwise, the request is on its topic and will get one."""

    def __init__(self, message: str, request_id: str) -> None:
        super().__init__(message)
        self.request_id = request_id


class StreamError(InferbusError):
    """A stream has ended without the whole answer. The request still gets one outcome, which its id finds."""

    def __init__(self, message: str, request_id: str) -> None:
        super().__init__(message)
        self.request_id = request_id


class InvalidRequest(InferbusError):
    """A record that cannot be sent to a model. It becomes an `invalid_request` outcome."""


class TooLarge(InvalidRequest):
    """A request past one of the limits. It becomes a `too_large` outcome."""


def missing_extra(feature: str, extra: str) -> InferbusError:
    return InferbusError(
        f"{feature} needs the `{extra}` extra; install it from your clone of inferbus: pip install '.[{extra}]'"
    )
