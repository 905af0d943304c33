"""How a run is operated, as opposed to what it trains: these are flags, never config keys."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from envbridge_protos.codec import ImageOrder
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.side_channels import SideChannel
from envbridge_server import Security
from envbridge_trainer.engines.choosing import EngineOptions
from envbridge_trainer.engines.engine import Engine
from envbridge_trainer.metrics.stats_writers import WriterFactory
from envbridge_trainer.run.network import NetworkFlags
from envbridge_trainer.run.start import carry_over_command
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.shared_games import SharedGames


@dataclass(frozen=True)
class RunOptions:
    # For games that join by themselves. None is the editor's port, or no port if builds are
    # launched, so that several such runs can share a machine. 0 picks a free one.
    port: int | None = None
    host: str | None = None
    security: Security | None = None
    sync: bool = False
    realtime: bool = False
    checkpoint_seconds: float = 60.0  # between interim checkpoints; 0 for none
    image_order: ImageOrder | None = None
    side_channels: Sequence[SideChannel] = ()
    # Keep running when the only behavior cannot start. By default that ends the run with an error.
    outlasts_refusals: bool = False
    engine: Engine = field(default_factory=Engine)
    wanted_engine: EngineOptions | None = None  # if set, `open_run` chooses `engine` by it
    # Acting processes. None is one, in the run's own process, or on Ray one for each node.
    actors: int | None = None
    ray: str | None = None  # the address of the cluster to place them on
    stats_writers: Sequence[WriterFactory] = ()  # beside the installed ones
    logs_progress: bool = False  # between summaries, where no live view shows it
    games: SharedGames | None = None  # to play, in place of opening ports and launching builds
    typed: Sequence[str] = ()  # the arguments of `envbridge train`, to suggest another command
    submitted: bool = False  # to a service, which keeps its log; `typed` are then `runs submit`'s

    def carry_over(self, settings: RunSettings) -> str:
        """The command that keeps the agents of a game that has changed."""
        return carry_over_command(settings, self.typed, self.submitted)

    def worker_config(self, settings: RunSettings, seed: int, logs: Path | None) -> WorkerConfig:
        port = self.port
        if port is None and (self.host or self.engine.program(settings.env_settings) is None):
            port = self.engine.editor_port
        return WorkerConfig(
            settings,
            seed,
            logs,
            engine=self.engine,
            port=port,
            host=self.host,
            security=self.security,
            image_order=self.image_order,
            sync=self.sync,
            realtime=self.realtime,
            ray=self.ray,
            carry_over=self.carry_over(settings),
        )


_Names = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class RunFlags(NetworkFlags, frozen=True):
    """The flags of `train` that are not a config's, as the command line or Python gives them."""

    port: int | None = None
    sync: bool = False
    realtime: bool = False
    checkpoint_minutes: float = Field(RunOptions.checkpoint_seconds / 60, ge=0, allow_inf_nan=False)
    actors: int | None = None
    ray: str | None = None
    image_order: ImageOrder | None = None
    side_channel: _Names = Field(default_factory=list)
    stats_writer: _Names = Field(default_factory=list)
    engine: Literal["unity", "godot", "unreal"] | None = None
    gym: str | None = None
    gym_envs: int | None = None
    godot: str | Path | None = None

    def options(self, logs_progress: bool, writers: Sequence[WriterFactory] = ()) -> RunOptions:
        """Reads the files and imports the classes that the flags name."""
        if self.engine and self.gym:
            raise EnvbridgeError("--gym and --engine each name the game's kind. Give one of them.")
        godot = None if self.godot is None else str(self.godot)
        guarded = bool(self.host or self.tls_cert or self.token_file or self.game_token_file)
        return RunOptions(
            port=self.port,
            host=self.host,
            security=self.game_security(),
            sync=self.sync,
            realtime=self.realtime,
            checkpoint_seconds=60 * self.checkpoint_minutes,
            image_order=self.image_order,
            side_channels=[_side_channel(name) for name in self.side_channel],
            wanted_engine=EngineOptions(self.engine, self.gym, self.gym_envs, godot, guarded),
            actors=self.actors,
            ray=self.ray,
            stats_writers=[*map(_stats_writer, self.stats_writer), *writers],
            logs_progress=logs_progress,
        )


def _side_channel(name: str) -> SideChannel:
    try:
        channel = _imported(name)()
    except Exception as error:
        raise EnvbridgeError(
            f"--side-channel {name}: {error}. Give MODULE:CLASS, as in my_channels:LogChannel."
        ) from None
    if not isinstance(channel, SideChannel):
        raise EnvbridgeError(f"--side-channel {name}: derive it from envbridge's SideChannel.")
    return channel


def _stats_writer(name: str) -> WriterFactory:
    try:
        factory: WriterFactory = _imported(name)
    except Exception as error:
        raise EnvbridgeError(
            f"--stats-writer {name}: {error}. Give MODULE:CLASS, and install what it imports."
        ) from None
    return factory


def _imported(name: str) -> Any:
    module, _, member = name.partition(":")
    sys.path.append(str(Path.cwd()))
    return getattr(importlib.import_module(module), member)
