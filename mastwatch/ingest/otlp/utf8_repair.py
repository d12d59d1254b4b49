"""Repair a protobuf message with strings that are not UTF-8, which the parser would otherwise refuse entirely.

A sender that truncates text by bytes leaves half a character, and one such span must not lose its whole batch.
"""

from __future__ import annotations

import functools

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import Message


def repaired(body: bytes, schema: Descriptor) -> bytes:
    """Return `body` with U+FFFD for each bad byte in a string. Raises protobuf's DecodeError on any other fault."""
    message = _with_bytes_for_strings(schema).FromString(body)
    _repair(message, schema)
    return message.SerializeToString()


def _repair(message: Message, schema: Descriptor) -> None:
    for field, value in message.ListFields():
        declared = schema.fields_by_number[field.number]
        if declared.message_type is not None:
            for item in [value] if isinstance(value, Message) else value:
                _repair(item, declared.message_type)
        elif declared.type == FieldDescriptorProto.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="replace").encode())


@functools.cache
def _with_bytes_for_strings(schema: Descriptor) -> type[Message]:
    pool = descriptor_pool.DescriptorPool()
    _add_file(pool, schema.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(schema.full_name))


def _add_file(pool: descriptor_pool.DescriptorPool, file: FileDescriptor) -> None:
    for dependency in file.dependencies:
        _add_file(pool, dependency)
    copy = FileDescriptorProto.FromString(file.serialized_pb)
    for message in copy.message_type:
        _retype(message)
    pool.Add(copy)


def _retype(message: DescriptorProto) -> None:
    for field in message.field:
        if field.type == FieldDescriptorProto.TYPE_STRING:
            field.type = FieldDescriptorProto.TYPE_BYTES
    for nested in message.nested_type:
        _retype(nested)
