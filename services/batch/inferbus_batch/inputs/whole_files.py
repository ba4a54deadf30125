"""Each file as one request, for images and audio."""

import base64
from collections.abc import Iterator

from inferbus.config.values import nearest
from inferbus.errors import InferbusError
from inferbus_batch.inputs import shapes
from inferbus_batch.inputs.detect import content_type_of
from inferbus_batch.inputs.fields import body_expression
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, Problem, ReadOptions
from inferbus_batch.inputs.reader import Reader


class WholeFiles(Reader):
    title = "one request for each file"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._body = body_expression(options)
        if options.shape:
            raise InferbusError(
                "--format files sends each file as it is; to put it in JSON, "
                "give --body '{instances: [{b64: request.b64}]}' in place of --as"
            )

    @property
    def names_files(self) -> bool:
        return True

    def survey(self, file: InputFile) -> None:
        self.files.append(file)
        self.count += 1
        if file.size > file.max_record_bytes:
            self.note("large", f"{file.name} will fail, since {file.too_long().message}")

    def settle(self) -> None:
        self.facts.append(", ".join(sorted({content_type_of(file.name) for file in self.files})))
        names = sorted({name for file in self.files for name, _ in file.folder_values})
        for name in sorted(set(self.options.keep) - set(names)):
            hint = nearest(name, names) if names else "every row names its file without --keep"
            raise InferbusError(f"no folder is named like {name}=…, so there is nothing to keep; {hint}")

    def items_of(self, file: InputFile) -> Iterator[Item]:
        in_folders = dict(file.folder_values)
        item = Item(1, file.too_long(), {name: in_folders.get(name) for name in self.options.keep}, file.name)
        if file.size <= file.max_record_bytes:
            try:
                with file.raw() as stream:
                    item.body = stream.read() or Problem("the file is empty")
            except InferbusError as error:
                item.body = Problem(str(error))
        if self._body and isinstance(item.body, bytes):
            whole = {"file": file.name, "content_type": content_type_of(file.name)}
            item.body = shapes.mapped(self._body, in_folders | whole | {"b64": base64.b64encode(item.body).decode()})
        else:
            item.content_type = content_type_of(file.name)
        yield item
