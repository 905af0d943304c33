"""Asks gRPC which connections are open. Nothing else tells that an idle unary client has gone."""

from collections.abc import Iterator

from grpc_channelz.v1 import channelz_pb2
from grpc_channelz.v1.channelz import ChannelzServicer


def open_peers() -> set[str]:
    """The `context.peer()` of every client of every gRPC server in this process."""
    return {name.split()[-1] for server in _servers() for name in _socket_names(server)}


def _servers() -> Iterator[int]:
    request = channelz_pb2.GetServersRequest()
    while True:
        page = ChannelzServicer.GetServers(request, None)
        yield from (server.ref.server_id for server in page.server)
        if page.end or not page.server:
            return
        request.start_server_id = page.server[-1].ref.server_id + 1


def _socket_names(server: int) -> Iterator[str]:
    request = channelz_pb2.GetServerSocketsRequest(server_id=server)
    while True:
        page = ChannelzServicer.GetServerSockets(request, _IgnoredStatus())
        if page is None:  # the server has stopped since it was listed
            return
        yield from (socket.name for socket in page.socket_ref if socket.name)
        if page.end or not page.socket_ref:
            return
        request.start_socket_id = page.socket_ref[-1].socket_id + 1


class _IgnoredStatus:
    """Stands in for the call context, on which the servicer reports a failure."""

    def set_code(self, code: object) -> None:
        pass

    def set_details(self, details: str) -> None:
        pass
