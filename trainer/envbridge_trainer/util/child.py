"""Runs a module of ours in a child process, and exchanges pickled messages with it."""

import io
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from envbridge_trainer.util.mailbox import Key, Mailbox

log = logging.getLogger(__name__)

PACKAGES = ("envbridge_protos", "envbridge_server", "envbridge_client", "envbridge_trainer")

_EXIT_SECONDS = 5
_LENGTH_BYTES = 8
_END_OF_INPUT = object()
_prestarted: dict[str, "subprocess.Popen[bytes]"] = {}  # by module


class Pipe:
    """One end of a two-way connection. A message to a process that has ended is dropped."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        """Blocks while the other process is not reading."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._lock, suppress(OSError, ValueError):
            self._outgoing.write(len(data).to_bytes(_LENGTH_BYTES, "little"))
            self._outgoing.write(data)
            self._outgoing.flush()

    def messages(self) -> Iterator[Any]:
        """Ends when the other process does."""
        return map(pickle.loads, self.pickles())

    def pickles(self) -> Iterator[bytes]:
        """The messages, for a thread that must not unpickle them, since that imports modules.

        Two threads that import one package at once can each find it half made, and fail.
        """
        with suppress(OSError), self._incoming:
            while len(header := self._incoming.read(_LENGTH_BYTES)) == _LENGTH_BYTES:
                size = int.from_bytes(header, "little")
                if len(data := self._incoming.read(size)) < size:
                    return
                yield data

    def close_output(self) -> None:
        with self._lock, suppress(OSError):
            self._outgoing.close()


class ChildProcess:
    """The parent's side. The child must exit when its input ends, so it never outlives us.

    A thread of ours calls `on_message` for each message, and then `on_exit` once, with the cause
    as a phrase such as "its process ended with status 1".
    """

    def __init__(
        self,
        module: str,
        on_message: Callable[[Any], None],
        on_exit: Callable[[str], None],
        env: Mapping[str, str] | None = None,
        key: Key = lambda _: None,
    ) -> None:
        """Calls `module.main()` in the child. `key` says which unsent messages may be replaced."""
        self._process = _prestarted.pop(module) if module in _prestarted else _spawn(module, env)
        assert self._process.stdin and self._process.stdout
        self._pipe = Pipe(self._process.stdout, self._process.stdin)
        self._outbox = Mailbox(key)
        self._on_message, self._on_exit = on_message, on_exit
        self._cause = ""
        for target, direction in (self._write, "to"), (self._read, "from"):
            threading.Thread(target=target, name=f"{direction} {module}", daemon=True).start()

    def send(self, message: object) -> None:
        """Never blocks."""
        self._outbox.put(message)

    def kill(self, cause: str = "") -> None:
        self._cause = self._cause or cause
        self._process.kill()

    def close(self) -> None:
        """Ends the child's input, and kills the child if it does not exit soon."""
        self.send(_END_OF_INPUT)
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            with suppress(subprocess.TimeoutExpired):  # stuck in a driver, it cannot be killed
                self._process.wait(_EXIT_SECONDS)

    def _write(self) -> None:
        try:
            while True:
                for message in self._outbox.take(None):
                    if message is _END_OF_INPUT:
                        return
                    self._pipe.send(message)
        except Exception as error:
            log.exception("A message to a child process could not be sent.")
            self.kill(f"a message to it could not be sent: {error}")
        finally:
            self._pipe.close_output()

    def _read(self) -> None:
        try:
            for message in self._pipe.messages():
                self._on_message(message)
        except Exception as error:
            log.exception("A message from a child process could not be handled.")
            self.kill(f"a message from it could not be handled: {error}")
        self.send(_END_OF_INPUT)
        status = self._process.wait()
        self._on_exit(self._cause or f"its process ended with status {status}")


def prestart(module: str, env: Mapping[str, str]) -> None:
    """Starts the process of this module's next `ChildProcess`, so that both import at once."""
    with suppress(OSError):  # `ChildProcess` will try again, and raise
        _prestarted[module] = _spawn(module, env)


def end_prestarted() -> None:
    """For a command that finds that it needs no child. Otherwise they end when it does."""
    while _prestarted:
        with _prestarted.popitem()[1] as process:
            process.kill()


def _spawn(module: str, env: Mapping[str, str] | None) -> "subprocess.Popen[bytes]":
    # Not `multiprocessing`: its spawn imports the user's script again and adds a third process.
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
    # Ctrl-C and a closed terminal must not reach it, so that it is still there to save. On
    # Windows that takes a hidden console of its own, from which it cannot print to ours.
    hidden_console = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    process = subprocess.Popen(
        [sys.executable, "-c", program, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if hidden_console and os.isatty(2) else None,
        env=env,
        start_new_session=True,  # Windows ignores this
        creationflags=hidden_console,
    )
    if process.stderr:
        threading.Thread(target=_print_lines, args=[process.stderr], daemon=True).start()
    return process


def _print_lines(stream: IO[bytes]) -> None:
    with suppress(ValueError), io.TextIOWrapper(stream, errors="replace") as lines:
        for line in lines:
            with suppress(OSError, ValueError):  # unread, the pipe would fill and block the child
                print(line, end="", file=sys.stderr, flush=True)


def connect_to_parent() -> Pipe:
    """The child's side. Libraries and launched builds get other standard streams.

    On Windows, a library that looks at standard input hangs while another thread reads it.
    """
    # A service manager signals every process, but the parent decides when to stop.
    for name in "SIGINT", "SIGTERM", "SIGBREAK":
        if number := getattr(signal, name, None):
            signal.signal(number, lambda *_: None)  # builds would inherit SIG_IGN
    pipe = Pipe(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipe


def forward_logs(send: Callable[[logging.LogRecord], None], level: int, prefix: str = "") -> None:
    """Sends this process's log records to the parent, which passes them to `log_here`."""
    for package in PACKAGES:
        logging.getLogger(package).setLevel(level)
        logging.getLogger(package).addHandler(_Forwarder(send, prefix))


def log_here(record: logging.LogRecord) -> None:
    logging.getLogger(record.name).handle(record)


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[logging.LogRecord], None], prefix: str) -> None:
        super().__init__()
        self._send, self._prefix = send, prefix

    def emit(self, record: logging.LogRecord) -> None:
        text = self._prefix + record.getMessage()
        plain = logging.LogRecord(record.name, record.levelno, "", 0, text, None, None)
        if record.exc_info:  # a traceback cannot be pickled
            plain.exc_text = logging.Formatter().formatException(record.exc_info)
        self._send(plain)
