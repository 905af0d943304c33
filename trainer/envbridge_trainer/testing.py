"""A real trainer for tests, and the pytest fixture that provides one."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from envbridge_trainer.run.status import RunStatus

__all__ = ["LiveTrainer", "live_trainer"]


class LiveTrainer:
    """A run on a free loopback `port`, in a thread of this process.

    `config` is a YAML file's path or its content as a dict. The seed is 1 unless it gives one. By
    default the run is `--sync`, so that one game and one seed always give the same result.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | Path | str | None,
        results_dir: Path,
        *,
        sync: bool = True,
        **options: Any,
    ) -> None:
        # Imported here, since pytest loads this module for every project that has it installed.
        from envbridge_trainer.run.options import RunOptions
        from envbridge_trainer.run.run import Run
        from envbridge_trainer.settings import RunSettings, read_config

        if isinstance(config, Path | str):
            settings = read_config(config)
        else:
            settings = RunSettings.model_validate(config or {})
        env, checkpoints = settings.env_settings, settings.checkpoint_settings
        changes = {
            "env_settings": env.model_copy(update={"seed": 1} if env.seed == -1 else {}),
            "checkpoint_settings": checkpoints.model_copy(update={"results_dir": str(results_dir)}),
        }
        options.setdefault("port", 0)
        self.run = Run(settings.model_copy(update=changes), RunOptions(sync=sync, **options))
        self.run.__enter__()
        self.port = self.run.port or 0
        self.folder = self.run.folder.path
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._play, name="live trainer", daemon=True)
        self._thread.start()

    def status(self) -> "RunStatus":
        return self.run.status()

    def model(self, behavior: str) -> Path:
        """Where the behavior's ONNX file is, once the run has saved."""
        return self.run.folder.checkpoints(behavior).model

    def wait(self, timeout: float = 300) -> "RunStatus":
        """Waits for the run to end, and raises the error that ended it, if one did."""
        self._thread.join(timeout)
        if self._thread.is_alive():
            raise TimeoutError(f"The run has not ended after {timeout:g} s.")
        error, self._error = self._error, None
        if error:
            raise error
        return self.status()

    def stop(self) -> "RunStatus":
        """As Ctrl-C does: saves, exports and tells the games to quit."""
        self.run.stop()
        return self.wait()

    def _play(self) -> None:
        try:
            self.run.play()
        except Exception as error:
            self._error = error
        finally:
            self.run.__exit__()


@pytest.fixture
def live_trainer(tmp_path: Path) -> Iterator[Callable[..., LiveTrainer]]:
    """`live_trainer(config)` starts a `LiveTrainer`. A test's trainers share a results folder."""
    with ExitStack() as cleanup:

        def start(config: Any = None, **options: Any) -> LiveTrainer:
            trainer = LiveTrainer(config, tmp_path / "results", **options)
            cleanup.callback(trainer.stop)
            return trainer

        yield start
