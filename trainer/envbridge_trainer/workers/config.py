"""All that one actor is started with."""

from dataclasses import dataclass
from pathlib import Path

from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.settings import RunSettings


@dataclass(frozen=True)
class WorkerConfig:
    settings: RunSettings
    options: RunOptions
    seed: int
    logs: Path | None  # the folder for its builds' logs
    index: int = 0
    count: int = 1  # of the run's actors
    serial: int = 0  # unlike the index, never given to a replacement
    core: int | None = None  # for its threads to keep to

    @property
    def program(self) -> str | None:
        return self.options.engine.program(self.settings.env_settings)

    @property
    def all_builds(self) -> int:
        return 0 if self.program is None else self.settings.env_settings.num_envs

    @property
    def workers(self) -> range:
        """The numbers of the builds that this actor launches."""
        first, end = (self.all_builds * k // self.count for k in (self.index, self.index + 1))
        return range(first, end)

    @property
    def port(self) -> int | None:
        """Where games join by themselves, if they may. 0 picks a free one."""
        options = self.options
        if options.port is not None:
            return options.port
        return options.engine.editor_port if options.host or self.program is None else None
