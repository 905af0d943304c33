# mypy: ignore-errors
from . import communicator_objects_pb2 as _communicator_objects_pb2
from google.protobuf import descriptor as _descriptor
from typing import ClassVar as _ClassVar

DESCRIPTOR: _descriptor.FileDescriptor
