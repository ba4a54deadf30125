"""JSON Lines, a JSON array and plain text. A JSON record is sent as it was written."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from inferbus.payload import exact, jsontext, media
from inferbus_batch.inputs import shapes
from inferbus_batch.inputs.fields import Field, Kind, body_expression
from inferbus_batch.inputs.file import InputFile, Lines
from inferbus_batch.inputs.item import Item, Problem, ReadOptions
from inferbus_batch.inputs.json_array import array_items
from inferbus_batch.inputs.reader import Reader

_FRAMES = {"v1": b'{"instances":[%b]}', "seldon": b'{"data":{"ndarray":[%b]}}'}
_WIDEST_FIRST: tuple[Kind, ...] = "object", "text", "number", "integer", "boolean"
_UNFIT = {"text": {"number", "integer", "boolean"}, "number": {"boolean"}, "integer": {"boolean"}}


class Records(Reader):
    """A file of records that are each a piece of text."""

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._body = body_expression(options)

    def pieces(self, file: InputFile) -> Lines:
        return islice(file.lines(), self.options.skip_lines, None)

    def records(self, file: InputFile) -> Lines:
        return (record for record in self.pieces(file) if type(record[1]) is not str or record[1].strip())

    def survey(self, file: InputFile) -> None:
        self.count += sum(1 for _ in self.records(file))
        self.files.append(file)

    def settle(self) -> None:
        self.facts.append(self.files[0].encoding.upper())


class TextLines(Records):
    title = "lines of text"

    def items_of(self, file: InputFile) -> Iterator[Item]:
        options, shape, in_folders = self.options, shapes.shape_for(self.options), dict(file.folder_values)
        tensor = [Field(options.input_name, "text", "")]
        for line, text in self.records(file):
            if isinstance(text, Problem):
                yield Item(line, text, None, file.label)
                continue
            item = Item(line, text.encode(), {key: in_folders.get(key, text) for key in options.keep}, file.label)
            if self._body:
                item.body = shapes.mapped(self._body, text)
            elif shape == "v2":
                item.body = shapes.v2_request(tensor, [text], options)
            elif shape:
                item.body = _FRAMES.get(shape, b"%b") % jsontext.encode(text)
            else:
                item.content_type = media.TEXT
            yield item


class JsonLines(Records):
    title = "JSON Lines"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._kinds: defaultdict[str, set[Kind | None]] = defaultdict(set)
        self._tensors: dict[str, Field] = {}

    def survey(self, file: InputFile) -> None:
        super().survey(file)
        for _, text in self.records(file) if self.options.shape == "v2" else ():
            with suppress(jsontext.NotJson):
                for name, value in self._as_row(text.encode(), file).items() if isinstance(text, str) else ():
                    self._kinds[name] |= shapes.kinds_in(value)

    def settle(self) -> None:
        super().settle()
        for name, kinds in self._kinds.items():
            kind: Kind = next((kind for kind in _WIDEST_FIRST if kind in kinds), "number")
            self._tensors[name] = Field(name, kind, kind, is_list=False, has_nulls=None in kinds)
        self.fields = list(self._tensors.values())
        if self.files[0].folder_values and not (self.options.shape or self._body):
            self.note("folders", "records are sent as written, so only --keep sees the values in their folders' names")
        opening, in_folders = self.files[0].opening(), dict(self.files[0].folder_values)
        for name in self.options.keep:
            if name not in in_folders and f'"{name}"' not in opening and name.isascii():
                self.note(name, f"the first records have no field `{name}`, so --keep gives null for them")
        if not self.options.format and '"custom_id"' in opening.partition("\n")[0]:
            self.note("openai", "if these are lines of OpenAI's batch API, give --format openai-batch")

    def items_of(self, file: InputFile) -> Iterator[Item]:
        keep, as_written, label = self.options.keep, not (self.options.shape or self._body), file.label
        for line, text in self.records(file):
            if isinstance(text, Problem):
                yield Item(line, text, None, label)
                continue
            body = text.strip().encode()
            try:
                jsontext.decode(body, jsontext.ANY)
                kept = _kept(body, keep, file) if keep else None
                yield Item(line, body if as_written else self._request(body, file), kept, label)
            except jsontext.NotJson as error:
                yield Item(line, Problem(f"it is not valid JSON: {error}"), None, label)

    def _request(self, body: bytes, file: InputFile) -> bytes | Problem:
        if self._body:
            return shapes.mapped(self._body, _with_folder_values(body, file))
        if self.options.shape != "v2":
            row = exact.dumps(_with_folder_values(body, file)) if file.folder_values else body
            return _FRAMES.get(self.options.shape or "", b"%b") % row
        values = self._as_row(body, file)
        tensors = [self._tensors[name]._replace(is_list=isinstance(value, list)) for name, value in values.items()]
        for field in tensors:
            if shapes.kinds_in(values[field.name]) & _UNFIT.get(field.kind, set()):
                kind = "text" if field.kind == "text" else "a number"
                return Problem(f"`{field.name}` is {kind} in other records, and a V2 tensor has one datatype")
        return shapes.v2_request(tensors, list(values.values()), self.options)

    def _as_row(self, body: bytes, file: InputFile) -> dict[str, Any]:
        row = _with_folder_values(body, file)
        return row if isinstance(row, dict) else {self.options.input_name: row}


class JsonArray(JsonLines):
    title = "a JSON array"

    def pieces(self, file: InputFile) -> Lines:
        return array_items(file)


def _with_folder_values(body: bytes, file: InputFile) -> Any:
    record = exact.loads(body)
    if isinstance(record, dict):
        record |= {name: value for name, value in file.folder_values if name not in record}
    return record


def _kept(body: bytes, names: tuple[str, ...], file: InputFile) -> dict[str, object]:
    fields = dict(file.folder_values) | (jsontext.decode(body, jsontext.OBJECT) if body.startswith(b"{") else {})
    return {name: jsontext.loads(jsontext.strict_line(jsontext.encode(fields.get(name)))) for name in names}
