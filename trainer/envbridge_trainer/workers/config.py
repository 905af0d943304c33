"""All that a worker is started with."""

from dataclasses import dataclass, field
from pathlib import Path

from envbridge_protos.codec import ImageOrder
from envbridge_server import Security
from envbridge_trainer.engines.engine import Engine
from envbridge_trainer.settings import RunSettings


@dataclass(frozen=True)
class WorkerConfig:
    settings: RunSettings
    seed: int
    logs: Path | None = None  # the folder for its builds' logs
    engine: Engine = field(default_factory=Engine)
    port: int | None = None  # where games join by themselves, if they may; 0 picks a free one
    host: str | None = None
    security: Security | None = None
    image_order: ImageOrder | None = None
    sync: bool = False
    realtime: bool = False
    ray: str | None = None  # the address of the cluster that it runs on
    carry_over: str = ""  # the command that keeps the agents of a game that has changed
    index: int = 0
    count: int = 1  # of the run's workers
    serial: int = 0  # unlike the index, never given to a replacement

    @property
    def program(self) -> str | None:
        return self.engine.program(self.settings.env_settings)

    @property
    def total_builds(self) -> int:
        """Of the whole run, at its start."""
        count = self.settings.env_settings.num_envs
        return 0 if self.program is None else 1 if count == "auto" else count

    @property
    def builds(self) -> range:
        """The numbers of the builds that this worker launches."""
        first, end = (self.total_builds * k // self.count for k in (self.index, self.index + 1))
        return range(first, end)
