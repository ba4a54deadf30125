"""The settings of a prompt: the templates of a chat request, and the schema of its answer."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, FilePath, field_validator, model_validator

from inferbus.config.values import Section, key, nearest, unmarked

ROLES = "system", "user"

_OWN_KEYS = *ROLES, "system_file", "user_file", "schema"
_NOT_FOR_THE_REQUEST = {
    "messages": "`system` and `user` make the messages",
    "model": "set `model` beside `prompt`",
    "stream": "it is a request that asks for a stream",
    "n": "only one answer is read",
}


def _check_template(value: object) -> object:
    if isinstance(value, dict | list):
        raise ValueError("put the template in quotes, since YAML reads { and [ as its own")
    return value


Template = Annotated[str, BeforeValidator(_check_template)]


class PromptSettings(Section):
    model_config = ConfigDict(extra="allow")

    system: Template | None = key(None, "A Jinja template for the system message.")
    user: Template | None = key(None, "A Jinja template for the user's message, such as `{{ request.text }}`.")
    system_file: FilePath | None = key(None, "A file that holds the template, in place of `system`.")
    user_file: FilePath | None = key(None, "A file that holds the template, in place of `user`.")
    # pydantic's models have a method of this name.
    answer_schema: dict[str, Any] | Path | None = Field(
        None, alias="schema", description="A JSON Schema that the answer must fit, or the name of a file with one."
    )

    @property
    def parameters(self) -> dict[str, Any]:
        """The other keys, such as `max_tokens`, which go into the chat request."""
        return self.model_extra or {}

    @field_validator("answer_schema", mode="before")
    @classmethod
    def _schema(cls, given: Any) -> Any:
        if not (given is None or isinstance(given, dict) or Path(str(given)).is_file()):
            raise ValueError(f"there is no file {given!s:.200} in the working folder")
        return given

    @model_validator(mode="before")
    @classmethod
    def _typed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value if name in ROLES else unmarked(value, typed=True) for name, value in given.items()}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for name in self.parameters:
            if name in _NOT_FOR_THE_REQUEST:
                raise ValueError(f"leave out `{name}`; {_NOT_FOR_THE_REQUEST[name]}")
            if (hint := nearest(name, _OWN_KEYS)).startswith("did") and name.startswith(
                ("sy", "sc", "sh", "use", "usr")
            ):
                raise ValueError(f"`{name}` would be sent to the server; {hint}")
        for role in ROLES:
            if getattr(self, role) and getattr(self, f"{role}_file"):
                raise ValueError(f"give `{role}` or `{role}_file`, not both")
        if not (self.user or self.user_file):
            raise ValueError('give `user`, such as "{{ request.text }}", or `user_file`')
        return self


def inherited_prompt(own: Any, main: Any) -> Any:
    """Returns a variant's prompt, which has whatever keys of `main`'s it does not replace."""
    if not (isinstance(main, dict) and isinstance(own, dict)):
        return own
    replaced = {name.removesuffix("_file") for name in own}
    return {name: value for name, value in main.items() if name.removesuffix("_file") not in replaced} | own
