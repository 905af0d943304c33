"""The status page's HTTP server."""

import os
import socket
import ssl
import threading
from contextlib import suppress
from functools import partial
from socketserver import ThreadingTCPServer
from typing import Any

from envbridge_server import PortInUseError, Security
from envbridge_server.ports import free_port, is_loopback
from envbridge_trainer.service.page.site import PageHandler
from envbridge_trainer.service.service import Service

_MOST_CONNECTIONS = 64


class PageServer(ThreadingTCPServer):
    """Holds its port from construction, and answers from `start`."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # there it would let us take a port that is in use
    request_queue_size = _MOST_CONNECTIONS

    def __init__(
        self,
        service: Service,
        port: int,
        host: str | None,
        security: Security,
        tls: ssl.SSLContext | None,
    ) -> None:
        self._tls = tls
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._thread = threading.Thread(target=self.serve_forever, name="page", daemon=True)
        address = (host or "127.0.0.1").strip("[]")
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        site = partial(PageHandler, service=service, security=security, local=is_loopback(host))
        try:
            self.port = free_port(port, address)
            super().__init__((address, self.port), site)
        except (PortInUseError, OSError):
            raise PortInUseError(port, "--http-port") from None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """TLS begins here, in the connection's own thread, so a silent client delays no other."""
        try:
            request.settimeout(PageHandler.timeout)
            with (
                suppress(OSError),  # a client that left, or that spoke no TLS
                self._tls.wrap_socket(request, server_side=True) if self._tls else request as own,
            ):
                super().finish_request(own, client_address)
        finally:
            self._room.release()
