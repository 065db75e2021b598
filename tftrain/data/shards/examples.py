"""Parses a tf.train.Example without TensorFlow, which loader processes do not import."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# The three kinds of a feature, in the order of their field numbers.
_LISTS = {"Bytes": _Field.TYPE_BYTES, "Floats": _Field.TYPE_FLOAT, "Integers": _Field.TYPE_INT64}


def parse_example(data: bytes) -> dict[str, Any] | None:
    """Returns the features by name, or None if these bytes are no Example.

    A feature with one value is that value, and any other is a list.
    """
    try:
        example = _example_class().FromString(data)
    except message.DecodeError:
        return None
    features = {}
    for entry in example.features.entries:
        kinds = entry.feature.ListFields()
        values: Any = kinds[0][1].values if kinds else []
        features[entry.key] = values[0] if len(values) == 1 else list(values)
    return features


@functools.cache
def _example_class() -> Any:
    """Describes the wire format, in which a map is a list of entries."""
    file = descriptor_pb2.FileDescriptorProto(name="example", syntax="proto3")

    def describe(name: str, *, label: Any = _Field.LABEL_OPTIONAL, **fields: Any) -> None:
        described = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), start=1):
            typed: Any = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            described.field.add(name=field, number=number, label=label, **typed)

    for name, kind in _LISTS.items():
        describe(name, label=_Field.LABEL_REPEATED, values=kind)
    describe("Feature", **{name.lower(): name for name in _LISTS})
    describe("Entry", key=_Field.TYPE_STRING, feature="Feature")
    describe("Features", label=_Field.LABEL_REPEATED, entries="Entry")
    describe("Example", features="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
