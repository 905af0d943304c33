"""The gRPC server of `envbridge.v1.Control`."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_server import PortInUseError, Security
from envbridge_server.ports import EXCLUSIVE_PORT, bind
from envbridge_server.standard_services import add_standard_services
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.results.downloads import NoModelError
from envbridge_trainer.service.errors import OWN_STATUS, ServiceError, status_code
from envbridge_trainer.service.managed_run import ManagedRun
from envbridge_trainer.service.service import Service
from envbridge_trainer.service.submission import arguments_to_repeat, read_submission
from envbridge_trainer.service.transfer import pieces, send_run
from envbridge_trainer.settings import ConfigError
from envbridge_trainer.storage.checkpoint_dir import Which

_THREADS = 64
_MOST_WATCHERS = 32  # each holds a thread, and the others must stay free for commands
_WATCH_SECONDS = 0.1
_LINES_AT_A_TIME = 100  # even the longest then fit a message of 4 MB
_LONGEST_PARAMETER_NAME = 1024


class ControlServer:
    """Holds its port from construction, and answers from `start`."""

    def __init__(self, service: Service, port: int, host: str | None, security: Security) -> None:
        control = _Control(service)
        described = api.DESCRIPTOR.services_by_name["Control"]
        methods = {
            method.name: _handler(getattr(control, method.name), method)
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
        return self.SubmitRunWithRecordings([api.SubmitChunk(run=request)])

    def SubmitRunWithRecordings(self, chunks: Iterable[api.SubmitChunk]) -> api.Run:
        service = self._service
        with service.uploads.receiving(chunks) as (request, uploaded):
            settings = read_submission(request, uploaded, service.allowed, service.record)
            typed = arguments_to_repeat(request, settings, service.record)
            return _as_message(
                service.submit(settings, request.port, request.realtime, typed=typed)
            )

    def ListRuns(self, _: api.ListRunsRequest) -> api.ListRunsResponse:
        return api.ListRunsResponse(runs=[_as_message(run) for run in self._service.runs()])

    def GetRun(self, request: api.RunRequest) -> api.Run:
        return _as_message(self._service.run(request.run_id))

    def WatchMetrics(
        self, request: api.RunRequest, context: grpc.ServicerContext
    ) -> Iterator[api.Metrics]:
        run, seen = self._service.run(request.run_id), 0
        for _ in self._until_it_ends(run, context):
            for number, summary in list(run.summaries):
                if number > seen:
                    seen = number
                    yield _shared_fields(api.Metrics, dict(summary))

    def ReadLog(
        self, request: api.ReadLogRequest, context: grpc.ServicerContext
    ) -> Iterator[api.LogChunk]:
        run, position = self._service.run(request.run_id), None
        for _ in self._until_it_ends(run, context) if request.follow else [None]:
            text, end = run.log.read(position)
            lines = text.splitlines(keepends=True)
            if position is None and request.HasField("tail"):
                lines = lines[max(0, len(lines) - request.tail) :]
            position = end
            for start in range(0, len(lines), _LINES_AT_A_TIME):
                yield api.LogChunk(text="".join(lines[start : start + _LINES_AT_A_TIME]))

    def _until_it_ends(self, run: ManagedRun, context: grpc.ServicerContext) -> Iterator[None]:
        """Yields ten times a second, and once more after the run's end."""
        if not self._watchers.acquire(blocking=False):
            message = f"{_MOST_WATCHERS} clients are watching already. End one, or poll GetRun."
            raise ServiceError(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        try:
            live = True
            while live and context.is_active():
                live = run.live
                yield
                time.sleep(_WATCH_SECONDS * live)
        finally:
            self._watchers.release()
        if not run.record.ending:
            raise ServiceError(grpc.StatusCode.UNAVAILABLE, "The service is stopping.")

    def DeleteRun(self, request: api.RunRequest) -> api.DeleteRunResponse:
        return api.DeleteRunResponse(removed_folder=self._service.delete(request.run_id))

    def PauseRun(self, request: api.RunRequest) -> api.Run:
        self._service.run(request.run_id).pause()
        return _as_message(self._service.run(request.run_id))

    def ResumeRun(self, request: api.RunRequest) -> api.Run:
        return _as_message(self._service.resume(request.run_id))

    def StopRun(self, request: api.StopRunRequest) -> api.Run:
        run = self._service.run(request.run_id)
        run.stop(request.quit_games)
        return _as_message(run)

    def SaveCheckpoint(self, request: api.RunRequest) -> api.Run:
        run = self._service.run(request.run_id)
        run.checkpoint()
        return _as_message(run)

    def SwitchCheckpoint(self, request: api.SwitchCheckpointRequest) -> api.Run:
        run = self._service.run(request.run_id)
        run.switch_checkpoint(_which(request))
        return _as_message(run)

    def SetParameter(self, request: api.SetParameterRequest) -> api.Run:
        run, name = self._service.run(request.run_id), request.name
        if not (0 < len(name) <= _LONGEST_PARAMETER_NAME and name.isascii()):
            raise ConfigError("A parameter needs a short name in ASCII, which is all Unity reads.")
        run.set_parameter(name, request.value)
        return _as_message(run)

    def DownloadModel(
        self, request: api.DownloadModelRequest, _: grpc.ServicerContext
    ) -> Iterator[api.ModelChunk]:
        run = self._service.run(request.run_id)
        info, name, data = run.model(request.behavior, _which(request), request.as_checkpoint)
        described, content = _shared_fields(api.ModelInfo, info.model_dump()), pieces(data)
        yield api.ModelChunk(file_name=name, info=described, data=next(content, b""))
        yield from (api.ModelChunk(data=piece) for piece in content)

    def DownloadRun(
        self, request: api.DownloadRunRequest, _: grpc.ServicerContext
    ) -> Iterator[api.FileChunk]:
        run = self._service.run(request.run_id)
        if not run.owns_folder:
            message = f"{run.run_id} has no folder: it serves the run {run.folder.path.name}."
            raise ServiceError(grpc.StatusCode.FAILED_PRECONDITION, message)
        if not run.folder.holds_training():
            raise NoModelError(f"{run.run_id} has no checkpoint yet.")
        yield from send_run(run.folder, request.replay)


def _as_message(run: ManagedRun) -> api.Run:
    status = run.whole_status()
    state, error = status.state, run.record.error
    # The API has fewer states, and its clients may not know how to show a new one.
    if state is RunState.RESTARTING:
        state = RunState.STARTING
    elif state is RunState.HUNG:
        state, error = RunState.SERVING if status.inference else RunState.TRAINING, status.reason
    games = [
        # A peer is in gRPC's form, such as `ipv6:%5B::1%5D:80`.
        vars(game) | {"state": game.state.name, "peer": unquote(game.peer.partition(":")[2])}
        for game in status.games
    ]
    converted = {
        "state": state.name,
        "error": error,
        "behaviors": [_shared_fields(api.Behavior, each.model_dump()) for each in status.behaviors],
        "games": [_shared_fields(api.Game, each) for each in games],
        "time": status.shares.model_dump(),
    }
    message: api.Run = _shared_fields(api.Run, dict(status) | converted)
    return message


def _shared_fields(kind: Any, values: Mapping[str, Any]) -> Any:
    return kind(**{name: values[name] for name in kind.DESCRIPTOR.fields_by_name})


def _which(request: api.SwitchCheckpointRequest | api.DownloadModelRequest) -> Which:
    if request.best:
        return "best"
    return request.step if request.HasField("step") else None


def _handler(
    method: Callable[..., Any], described: MethodDescriptor
) -> "grpc.RpcMethodHandler[Any, Any]":
    def once(request: object, context: grpc.ServicerContext) -> Any:
        with _as_status(context):
            return method(request)

    def streaming(request: object, context: grpc.ServicerContext) -> Iterator[Any]:
        with _as_status(context):
            yield from method(request, context)

    codec = (
        getattr(api, described.input_type.name).FromString,
        lambda reply: reply.SerializeToString(),
    )
    if described.client_streaming:
        return grpc.stream_unary_rpc_method_handler(once, *codec)
    if described.server_streaming:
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
