"""The settings of the payload store."""

from typing import Annotated

from pydantic import Field, field_validator

from inferbus.config.values import Options, Section, Size, key


class PayloadSettings(Section):
    store: str | None = key(None, "A folder or an fsspec URL, such as `s3://bucket/inferbus`, for large bodies.")
    options: Options = key({}, "Options for its fsspec file system, such as `endpoint_url`.")
    inline_bytes: Size = key("900KB", "A larger record's body goes to the store.")
    max_bytes: Annotated[Size, Field(le=2**30)] = key("256MiB", "A larger stored request is `too_large`.")

    @field_validator("store")
    @classmethod
    def _plain(cls, value: str | None) -> str | None:
        if value is not None and ("::" in value or "@" in value.partition("://")[2].partition("/")[0] or "?" in value):
            raise ValueError("every reference repeats this URL, so give a plain one, with credentials in `options`")
        return value
