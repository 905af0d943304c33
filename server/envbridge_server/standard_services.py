"""gRPC's health checking and reflection, for Kubernetes probes and tools such as grpcurl."""

from collections.abc import Iterable

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection


def add_standard_services(
    server: grpc.Server, files: Iterable[FileDescriptor]
) -> health.HealthServicer:
    """Reports the services in `files`, and the server as a whole, as serving."""
    names = [service.full_name for file in files for service in file.services_by_name.values()]
    servicer = health.HealthServicer()
    for name in names:
        servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    return servicer
