"""The parts of ONNX's protobuf schema that qops reads. Importing `onnx` would take far longer."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "number type name". A type ending in * repeats; one ending in ? records presence.
# ONNX's strings are declared as bytes: onnx.proto is proto2, whose strings need not be UTF-8.
_MESSAGES = {
    "Model": "1 int64 ir_version, 2 bytes producer_name, 4 bytes domain, 5 int64 model_version,"
    "6 bytes doc_string, 7 Graph graph, 8 Opset* opset_import, 14 Entry* metadata_props,"
    "25 Function* functions",
    "Opset": "1 bytes domain, 2 int64 version",
    "Entry": "1 bytes key, 2 bytes value",
    "Graph": "1 Node* node, 2 bytes name, 5 Tensor* initializer, 10 bytes doc_string,"
    "11 ValueInfo* input, 12 ValueInfo* output, 15 SparseTensor* sparse_initializer",
    "Function": "1 bytes name, 4 bytes* input, 5 bytes* output, 6 bytes* attribute,"
    "7 Node* node, 9 Opset* opset_import, 10 bytes domain, 11 Attribute* attribute_proto,"
    "13 bytes overload",
    "Node": "1 bytes* input, 2 bytes* output, 3 bytes name, 4 bytes op_type,"
    "5 Attribute* attribute, 7 bytes domain, 8 bytes overload",
    "Attribute": "1 bytes name, 2 float f, 3 int64 i, 4 bytes s, 5 Tensor t, 6 Graph g,"
    "7 float* floats, 8 int64* ints, 9 bytes* strings, 14 Type tp,"
    "20 int32 type, 21 bytes ref_attr_name",
    "Tensor": "1 int64* dims, 2 int32 data_type, 3 bytes? segment, 4 float* float_data,"
    "5 int32* int32_data, 7 int64* int64_data, 8 bytes name, 9 bytes raw_data,"
    "10 double* double_data, 11 uint64* uint64_data, 13 Entry* external_data,"
    "14 int32 data_location",
    "SparseTensor": "1 Tensor values",
    "ValueInfo": "1 bytes name, 2 Type type",
    "Type": "1 TensorType tensor_type, 4 SequenceType sequence_type",
    "SequenceType": "1 Type elem_type",
    "TensorType": "1 int32 elem_type, 2 Shape shape",
    "Shape": "1 Dimension* dim",
    "Dimension": "1 int64? dim_value, 2 bytes dim_param",
}


def decode_name(encoded: bytes) -> str:
    """Decode an identifier. Invalid UTF-8 becomes \\xNN escapes, so that names stay distinct."""
    return encoded.decode("utf-8", "backslashreplace")


def decode_text(encoded: bytes) -> str:
    """Decode free text. Invalid UTF-8 becomes U+FFFD."""
    return encoded.decode("utf-8", "replace")


def _create_model_class() -> Any:
    enums = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto", package="qops", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, type_with_suffix, name in map(str.split, fields.split(",")):
            field = message.field.add(name=name, number=int(number))
            field.label = enums.LABEL_REPEATED if "*" in type_with_suffix else enums.LABEL_OPTIONAL
            type_name = type_with_suffix.rstrip("*?")
            if type_name in _MESSAGES:
                field.type, field.type_name = enums.TYPE_MESSAGE, f".qops.{type_name}"
            else:
                field.type = getattr(enums, f"TYPE_{type_name.upper()}")
            if "?" in type_with_suffix:
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"has_{name}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("qops.Model"))


ModelProto = _create_model_class()
