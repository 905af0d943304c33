"""The gRPC server of `envbridge.v1.Control`."""

import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_server import PortInUseError, Security
from envbridge_server.ports import EXCLUSIVE_PORT, bind
from envbridge_server.standard_services import add_standard_services
from envbridge_trainer.service.errors import OWN_STATUS, ServiceError, status_code
from envbridge_trainer.service.service import Service
from envbridge_trainer.settings import ConfigError, parse_config
from envbridge_trainer.storage.checkpoint_dir import Which

_THREADS = 64
_MOST_WATCHERS = 32  # each holds a thread, and the others must stay free for commands
_CHUNK_BYTES = 2**20
_LONGEST_PARAMETER_NAME = 1024


class ControlServer:
    """Holds its port from construction, and answers from `start`."""

    def __init__(self, service: Service, port: int, host: str | None, security: Security) -> None:
        control = _Control(service)
        described = api.DESCRIPTOR.services_by_name["Control"]
        methods = {
            method.name: _handler(getattr(control, method.name), method.input_type.name)
            for method in described.methods
        }
        self._server = grpc.server(
            ThreadPoolExecutor(_THREADS, thread_name_prefix="control"),
            handlers=[grpc.method_handlers_generic_handler(described.full_name, methods)],
            interceptors=security.interceptors(),
            options=[
                EXCLUSIVE_PORT,
                ("grpc.keepalive_time_ms", 60_000),
                ("grpc.http2.max_pings_without_data", 0),
                ("grpc.http2.max_ping_strikes", 0),
            ],
            maximum_concurrent_rpcs=_THREADS,
        )
        self._health = add_standard_services(self._server, [api.DESCRIPTOR])
        try:
            self.port = bind(self._server, port, host, security)
        except PortInUseError:
            raise PortInUseError(port, "--control-port") from None

    def start(self) -> None:
        self._server.start()

    def report_stopping(self) -> None:
        self._health.enter_graceful_shutdown()

    def stop(self) -> None:
        self._server.stop(grace=0.5).wait()


class _Control:
    """The methods have the names and the documentation of envbridge_control.proto."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._watchers = threading.Semaphore(_MOST_WATCHERS)

    def SubmitRun(self, request: api.SubmitRunRequest) -> api.Run:
        names = ("run_id", "inference", "resume", "force", "initialize_from")
        overrides = {name: value for name in names if (value := getattr(request, name))}
        settings = parse_config(request.config, **overrides)
        return self._service.submit(settings, request.port, request.realtime).status()

    def ListRuns(self, _: api.ListRunsRequest) -> api.ListRunsResponse:
        return api.ListRunsResponse(runs=[run.status() for run in self._service.runs()])

    def GetRun(self, request: api.RunRequest) -> api.Run:
        return self._service.run(request.run_id).status()

    def WatchMetrics(
        self, request: api.RunRequest, context: grpc.ServicerContext
    ) -> Iterator[api.Metrics]:
        run = self._service.run(request.run_id)
        if not self._watchers.acquire(blocking=False):
            message = f"{_MOST_WATCHERS} clients are watching already. End one, or poll GetRun."
            raise ServiceError(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        try:
            seen, live = 0, True
            while live and context.is_active():
                live = run.live
                news, seen = run.history.after(seen, timeout=0.5 * live)
                yield from news
        finally:
            self._watchers.release()
        if not run.record.ending:
            raise ServiceError(grpc.StatusCode.UNAVAILABLE, "The service is stopping.")

    def PauseRun(self, request: api.RunRequest) -> api.Run:
        self._service.run(request.run_id).set_paused(True)
        return self._service.run(request.run_id).status()

    def ResumeRun(self, request: api.RunRequest) -> api.Run:
        return self._service.resume(request.run_id).status()

    def StopRun(self, request: api.StopRunRequest) -> api.Run:
        run = self._service.run(request.run_id)
        run.stop(request.quit_games)
        return run.status()

    def SaveCheckpoint(self, request: api.RunRequest) -> api.Run:
        run = self._service.run(request.run_id)
        run.checkpoint()
        return run.status()

    def SwitchCheckpoint(self, request: api.SwitchCheckpointRequest) -> api.Run:
        run = self._service.run(request.run_id)
        run.switch_checkpoint(_which(request))
        return run.status()

    def SetParameter(self, request: api.SetParameterRequest) -> api.Run:
        run, name = self._service.run(request.run_id), request.name
        if not (0 < len(name) <= _LONGEST_PARAMETER_NAME and name.isascii()):
            raise ConfigError("A parameter needs a short name in ASCII, which is all Unity reads.")
        run.set_parameter(name, request.value)
        return run.status()

    def DownloadModel(
        self, request: api.DownloadModelRequest, _: grpc.ServicerContext
    ) -> Iterator[api.ModelChunk]:
        run = self._service.run(request.run_id)
        info, name, data = run.model(request.behavior, _which(request))
        yield api.ModelChunk(file_name=name, info=info, data=data[:_CHUNK_BYTES])
        for start in range(_CHUNK_BYTES, len(data), _CHUNK_BYTES):
            yield api.ModelChunk(data=data[start : start + _CHUNK_BYTES])


def _which(request: api.SwitchCheckpointRequest | api.DownloadModelRequest) -> Which:
    if request.best:
        return "best"
    return request.step if request.HasField("step") else None


def _handler(method: Callable[..., Any], request_type: str) -> "grpc.RpcMethodHandler[Any, Any]":
    def once(request: object, context: grpc.ServicerContext) -> Any:
        with _as_status(context):
            return method(request)

    def streaming(request: object, context: grpc.ServicerContext) -> Iterator[Any]:
        with _as_status(context):
            yield from method(request, context)

    codec = getattr(api, request_type).FromString, lambda reply: reply.SerializeToString()
    if inspect.isgeneratorfunction(method):
        return grpc.unary_stream_rpc_method_handler(streaming, *codec)
    return grpc.unary_unary_rpc_method_handler(once, *codec)


@contextmanager
def _as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except EnvbridgeError as error:
        context.set_trailing_metadata((OWN_STATUS,))
        # Clients drop a status of more than 8 kB, in which a byte may take three.
        context.abort(status_code(error), str(error).encode()[:2000].decode(errors="ignore"))
