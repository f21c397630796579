"""Decodes a list that came as protobuf into the same Structs that its JSON would give.

The API server writes protobuf several times faster than JSON, and that is most of a list's time.
Only built-in kinds have it. The messages are built from the Structs, so every other field is
skipped.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Generic, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from msgspec import inspect

from informers import Object, Page

T = TypeVar("T", bound=Object)

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
MAGIC = b"k8s\0"

FieldNumbers = Mapping[type, Mapping[str, int | None]]
"""By Struct, the number of each field, or None for a field that is not the API's.

A Struct that has no entry picks some keys out of a map of strings, such as the labels.
"""

_Field = descriptor_pb2.FieldDescriptorProto
_Convert = Callable[[Any], Any]
_BYTES, _INTEGER = _Field.TYPE_BYTES, _Field.TYPE_INT64


class ProtobufDecoder(Generic[T]):
    """Raises KeyError for a field without a number, and TypeError for a type that it lacks."""

    def __init__(self, item_type: type[T], numbers: FieldNumbers) -> None:
        self._numbers = numbers
        self._pool = descriptor_pool.DescriptorPool()
        self._messages = 0
        self._time = self._message(("seconds", 1, _INTEGER, False))
        item, self._convert = self._struct(inspect.type_info(item_type))
        metadata = self._message(("version", 2, _BYTES, False), ("token", 3, _BYTES, False))
        listing = self._message(("metadata", 1, metadata, False), ("items", 2, item, True))
        envelope = self._message(("raw", 2, listing, False))
        self._envelope: Any = message_factory.GetMessageClass(envelope)

    def page(self, body: bytes) -> Page[T]:
        """`body` starts with MAGIC. Raises the library's DecodeError if it is damaged."""
        listing = self._envelope.FromString(memoryview(body)[len(MAGIC) :]).raw
        items = [self._convert(item) for item in listing.items]
        return Page(items, _text(listing.metadata.version), _text(listing.metadata.token) or None)

    def _struct(self, info: Any) -> tuple[Any, _Convert]:
        numbers, build = self._numbers[info.cls], info.cls
        fields, converters = [], []
        for field in info.fields:
            if (number := numbers[field.encode_name]) is not None:
                type_, is_repeated, convert = self._field(field.type)
                fields.append((field.name, number, type_, is_repeated))
                converters.append((field.name, convert))
        message = self._message(*fields)
        by_field = dict(zip(message.fields, converters, strict=True))

        def to_struct(found: Any) -> Any:
            values = {}
            for field, value in found.ListFields():
                name, convert = by_field[field]
                # Go leaves an empty string out of JSON, but not out of protobuf.
                if value or not isinstance(value, bytes):
                    values[name] = convert(value)
            return build(**values)

        return message, to_struct

    def _field(self, info: inspect.Type) -> tuple[Any, bool, _Convert]:
        """Its type on the wire, whether it repeats, and how to convert it."""
        match info:
            case inspect.UnionType(types=(some, inspect.NoneType())):
                return self._field(some)
            case inspect.StrType():
                return _BYTES, False, _text
            case inspect.IntType():
                return _INTEGER, False, int
            case inspect.BoolType():
                return _INTEGER, False, bool
            case inspect.DateTimeType():
                return _BYTES, False, self._time_converter()
            case inspect.VarTupleType(item_type=item):
                type_, _, convert = self._field(item)
                return type_, True, lambda values: tuple(map(convert, values))
            case inspect.StructType() if info.cls in self._numbers:
                message, convert = self._struct(info)
                return message, False, convert
            case inspect.StructType():
                entry = self._message(("key", 1, _BYTES, False), ("value", 2, _BYTES, False))
                return entry, True, _picker(info)
        raise TypeError(f"cannot decode {info} from protobuf")

    def _time_converter(self) -> _Convert:
        parse: Any = message_factory.GetMessageClass(self._time).FromString
        # Times are whole seconds, so neighbours in a list have the same few.
        return lru_cache(256)(lambda data: datetime.fromtimestamp(parse(data).seconds, UTC))

    def _message(self, *fields: tuple[str, int, Any, bool]) -> Any:
        """Each field is a name, a number, a scalar's type or a message, and whether it repeats."""
        self._messages += 1
        file = descriptor_pb2.FileDescriptorProto(name=f"Message{self._messages}")
        message = file.message_type.add(name=file.name)
        for name, number, type_, is_repeated in fields:
            label = _Field.LABEL_REPEATED if is_repeated else _Field.LABEL_OPTIONAL
            field: Any = message.field.add(name=name, number=number, label=label)
            if isinstance(type_, int):
                field.type = type_
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{type_.name}"
                if type_.name not in file.dependency:
                    file.dependency.append(type_.name)
        self._pool.Add(file)
        return self._pool.FindMessageTypeByName(file.name)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _picker(info: inspect.StructType) -> _Convert:
    names, build = {field.encode_name.encode(): field.name for field in info.fields}, info.cls
    return lambda entries: build(
        **{name: _text(entry.value) for entry in entries if (name := names.get(entry.key))}
    )
