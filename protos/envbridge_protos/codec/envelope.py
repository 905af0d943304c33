"""A `UnityMessageProto` whose entries stay bytes, so that protobuf need not parse them."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from envbridge_protos.generated import communicator_objects_pb2 as pb


def _envelope_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    (output,) = (message for message in file.message_type if message.name == "UnityRLOutputProto")
    (entries,) = (message for message in output.nested_type if message.name == "ListAgentInfoProto")
    entries.field[0].type = descriptor_pb2.FieldDescriptorProto.TYPE_BYTES
    entries.field[0].ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    name = pb.UnityMessageProto.DESCRIPTOR.full_name
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


Envelope = _envelope_class()
