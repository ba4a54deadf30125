"""The input of OpenAI's batch API: a line has a `custom_id`, a `method`, a `url` and a `body`."""

from collections.abc import Iterator

from msgspec import Raw, Struct
from msgspec.json import Decoder

from inferbus.errors import InferbusError
from inferbus.payload import jsontext
from inferbus.protocols.openai import ROUTES
from inferbus_batch.inputs.documents import Records
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, Problem, ReadOptions

_METHODS = {f"{root}/{route}": method for root in ("/v1", "") for method, route in ROUTES.items()}  # Azure has no /v1


class _Line(Struct):
    custom_id: str
    url: str | None = None
    method: str = "POST"
    body: Raw = Raw()


_LINE = Decoder(_Line)


class OpenAiLines(Records):
    title = "OpenAI's batch format"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        if options.keep or options.shape or options.body:
            raise InferbusError("a line of openai-batch is a whole request; leave out --keep, --as and --body")
        if options.protocol not in (None, "openai"):
            raise InferbusError(f"openai-batch needs a model with --protocol openai, not {options.protocol}")

    def items_of(self, file: InputFile) -> Iterator[Item]:
        name = self.options.name
        return (
            Item(number, text, None, file.label) if isinstance(text, Problem) else _item(number, text, file, name)
            for number, text in self.records(file)
        )


def _item(number: int, text: str, file: InputFile, name: str | None) -> Item:
    try:
        line = jsontext.decode(text.encode(), _LINE)
    except jsontext.NotJson as error:
        return Item(number, Problem(f"it is not a line of OpenAI's batch format: {error}"), None, file.label)
    item = Item(number, jsontext.encode(line.body), {"custom_id": jsontext.loads(jsontext.encode(line.custom_id))})
    item.file, item.method = file.label, _METHODS.get(line.url or "")
    if line.method.upper() != "POST" or not item.method:
        item.body = Problem(f"its `method` must be POST, and its `url` one of: {', '.join(_METHODS)}")
    elif not bytes(line.body).startswith(b"{"):
        item.body = Problem("its `body` must be a JSON object")
    else:
        fields = jsontext.decode(bytes(line.body), jsontext.OBJECT)
        if name and jsontext.loads(bytes(fields.pop("model", b"null"))) == name:
            item.body = jsontext.encode(fields)  # the forwarder then fills in the server's name for the model
    return item
