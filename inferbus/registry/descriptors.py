"""Compiles a Protobuf schema, which a registry gives as .proto text or as a descriptor in base64."""

import base64
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import grpc_tools
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.type import date_pb2

from inferbus.registry.schemas import Definition

COMPILE_TIMEOUT = 30.0

_OWN_NAME = "inferbus-schema.proto"
# What a schema may import with no reference: Google's well-known and common types, and Confluent's.
_BUILT_IN = (
    Path(grpc_tools.__file__).with_name("_proto"),
    Path(date_pb2.__file__).parents[2],
    Path(__file__).with_name("protos"),
)

Files = dict[str, FileDescriptorProto]  # by name, each after those that it imports


def compile_schema(definition: Definition) -> tuple[FileDescriptor, FileDescriptorProto]:
    """Raises ValueError with the compiler's words."""
    files: Files = {}
    _add(_OWN_NAME, definition, files)
    pool = DescriptorPool()  # of its own, since two versions of a schema define the same names
    try:
        for file in files.values():
            pool.Add(file)
        return pool.FindFileByName(_OWN_NAME), files[_OWN_NAME]
    except TypeError as error:
        raise ValueError(str(error)) from None


def _add(name: str, definition: Definition, files: Files) -> None:
    for imported, reference in definition.references.items():
        if imported not in files and not _is_built_in(imported):
            _add(imported, reference, files)
    if file := _as_descriptor(definition.text):
        if lacking := [each for each in file.dependency if each not in files and _is_built_in(each)]:
            _compile('syntax = "proto3";' + "".join(f'import "{each}";' for each in lacking), files)
    else:
        file = _compile(definition.text, files)
    file.name = name
    files[name] = file


def _is_built_in(name: str) -> bool:
    is_plain = name.startswith(("google/", "confluent/")) and ".." not in name
    return is_plain and any((folder / name).is_file() for folder in _BUILT_IN)


def _as_descriptor(text: str) -> FileDescriptorProto | None:
    with suppress(ValueError, DecodeError):
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    return None


def _compile(text: str, files: Files) -> FileDescriptorProto:
    """Compiles a .proto file, with the built-in files that it imports.

    The compiler has a process of its own, since it may crash.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / _OWN_NAME).write_text(text, "utf-8")
        (folder / "in").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        paths = [f"-I{each}" for each in (".", *_BUILT_IN)]
        flags = "--descriptor_set_in=in", "--descriptor_set_out=out", "--include_imports"
        command = sys.executable, "-P", "-m", "grpc_tools.protoc", *paths, *flags, _OWN_NAME
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=COMPILE_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise ValueError("it takes too long to compile") from None
        if done.returncode:
            raise ValueError(" ".join(done.stderr.decode(errors="replace").replace(f"{_OWN_NAME}:", "line ").split()))
        *imported, own = FileDescriptorSet.FromString((folder / "out").read_bytes()).file
    for file in imported:
        files.setdefault(file.name, file)
    return own
