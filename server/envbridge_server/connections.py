"""Asks gRPC which connections are open. Nothing else tells that an idle unary client has gone.

Only channelz's ids and binary addresses are read, never its names. Where an answer is missing or
not understood, the connection counts as open.
"""

import logging
from collections.abc import Container, Iterable, Iterator
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple
from urllib.parse import unquote

import grpc
from grpc_channelz.v1 import channelz_pb2
from grpc_channelz.v1.channelz import ChannelzServicer

log = logging.getLogger(__name__)

_Address = tuple[IPv4Address | IPv6Address, int]


class ConnectionId(NamedTuple):
    """Channelz's ids, which are never reused, as a client's address may be."""

    server: int
    socket: int


def identify(peer: str, port: int) -> ConnectionId | None:
    """The connection of a call that is in progress, from its `context.peer()` and our port."""
    try:
        remote = _parse_peer(peer)
        for connection in sorted(_connections(), key=lambda each: -each.socket):
            socket = _socket(connection)
            ours = socket is not None and socket.local.tcpip_address.port == port
            if ours and _remote(socket) == remote:
                return connection
        raise LookupError(f"{peer} is not listed.")
    except Exception as error:
        _cannot_tell(error)
        return None


def closed_among(connections: Iterable[ConnectionId]) -> set[ConnectionId]:
    asked = set(connections)
    try:
        servers = {connection.server for connection in asked}
        return asked.difference(*map(_connections_to, servers))
    except _NotFoundError:  # the server is stopping
        return set()
    except Exception as error:
        _cannot_tell(error)
        return set()


def open_peers() -> Container[str]:
    """The `context.peer()` values of all clients that may still be connected to this process."""
    try:
        sockets = map(_socket, _connections())
        return _Peers({_remote(socket) for socket in sockets if socket is not None})
    except Exception as error:
        _cannot_tell(error)
        return _Peers(None)


class _Peers:
    def __init__(self, addresses: set[_Address] | None) -> None:
        self._addresses = addresses  # None if they are not known

    def __contains__(self, peer: object) -> bool:
        try:
            return self._addresses is None or _parse_peer(str(peer)) in self._addresses
        except ValueError as error:
            _cannot_tell(error)
            return True


def _cannot_tell(error: Exception) -> None:
    log.debug("channelz was not understood: %r", error)
    _warn_once()


@cache
def _warn_once() -> None:
    log.warning(
        "With grpcio %s, a game that is killed may stay listed as paused. Training is not "
        "affected. Please report this, or install another release of grpcio and grpcio-channelz.",
        grpc.__version__,
    )


def _parse_peer(peer: str) -> _Address:
    """From `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return _address(host.strip("[]").partition("%")[0], int(port))


def _remote(socket: Any) -> _Address:
    return _address(socket.remote.tcpip_address.ip_address, socket.remote.tcpip_address.port)


def _address(host: str | bytes, port: int) -> _Address:
    ip = ip_address(host)
    return getattr(ip, "ipv4_mapped", None) or ip, port


def _connections() -> list[ConnectionId]:
    connections: list[ConnectionId] = []
    if not (servers := list(_servers())):
        raise LookupError("No server is listed.")
    for server in servers:
        try:
            connections += _connections_to(server)
        except _NotFoundError:  # it has stopped since it was listed
            continue
    return connections


def _servers() -> Iterator[int]:
    request = channelz_pb2.GetServersRequest()
    while True:
        page = ChannelzServicer.GetServers(request, _RaisingContext())
        yield from (server.ref.server_id for server in page.server)
        if page.end or not page.server:
            return
        request.start_server_id = page.server[-1].ref.server_id + 1


def _connections_to(server: int) -> Iterator[ConnectionId]:
    request = channelz_pb2.GetServerSocketsRequest(server_id=server)
    while True:
        page = ChannelzServicer.GetServerSockets(request, _RaisingContext())
        yield from (ConnectionId(server, socket.socket_id) for socket in page.socket_ref)
        if page.end or not page.socket_ref:
            return
        request.start_socket_id = page.socket_ref[-1].socket_id + 1


def _socket(connection: ConnectionId) -> Any:
    """None if it has closed since it was listed."""
    request = channelz_pb2.GetSocketRequest(socket_id=connection.socket)
    try:
        return ChannelzServicer.GetSocket(request, _RaisingContext()).socket
    except _NotFoundError:
        return None


class _NotFoundError(LookupError):
    pass


class _RaisingContext:
    """Stands in for the call context, on which the servicer reports a failure."""

    _code: grpc.StatusCode | None = None

    def set_code(self, code: grpc.StatusCode) -> None:
        self._code = code

    def set_details(self, details: str) -> None:
        raise (_NotFoundError if self._code is grpc.StatusCode.NOT_FOUND else ValueError)(details)
