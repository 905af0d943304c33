"""Runs any trainer that takes mlagents-learn's flags, for a game played in this process."""

import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

ENVBRIDGE = (sys.executable, "-m", "envbridge_trainer", "train")


@dataclass(frozen=True)
class Trainer:
    port: int
    folder: Path  # the run's
    log: Path
    process: psutil.Process

    def megabytes(self) -> float:
        return megabytes(self.process)


def megabytes(root: psutil.Process) -> float:
    """Over it and its descendants, with shared pages counted once where the system can tell."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
    return total / 2**20


def command(text: str) -> Sequence[str]:
    return shlex.split(text, posix=sys.platform != "win32")


@contextmanager
def running(
    trainer: Sequence[str], config: Mapping[str, Any], seed: int, *flags: str
) -> Iterator[Trainer]:
    """ML-Agents takes a port of our choice only for a build, so it gets one that just sleeps."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), _free_port()
        (folder / "config.yaml").write_text(yaml.safe_dump(dict(config)), encoding="utf-8")
        arguments = [str(folder / "config.yaml"), "--run-id", "run", "--seed", str(seed), *flags]
        arguments += ["--results-dir", name, "--base-port", str(port), "--timeout-wait", "600"]
        arguments += ["--env", str(_idle_build(folder))]
        with (folder / "log").open("w", encoding="utf-8") as log:
            child = subprocess.Popen([*trainer, *arguments], stdout=log, stderr=log)
        process = psutil.Process(child.pid)
        try:
            yield Trainer(port, folder / "run", folder / "log", process)
        except Exception:
            print((folder / "log").read_text(encoding="utf-8")[-3000:], file=sys.stderr)
            raise
        finally:
            with suppress(psutil.Error):
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.Error):
                        each.kill()
            child.wait()


def _idle_build(folder: Path) -> Path:
    if sys.platform == "win32":
        build = folder / "idle.bat"
        build.write_text(f'@"{sys.executable}" -c "import time; time.sleep(7200)"', "utf-8")
    else:
        build = folder / "idle.x86_64"
        build.write_text("#!/bin/sh\nexec sleep 7200\n", encoding="utf-8")
        build.chmod(0o755)
    return build


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
