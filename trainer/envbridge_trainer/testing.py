"""The pytest fixtures that need the trainer: a real run, and a trained agent's score."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from envbridge_trainer.evaluation.evaluator import Evaluator
    from envbridge_trainer.metrics.status import RunStatus

__all__ = ["LiveTrainer", "evaluate_agent", "live_trainer"]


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
        from envbridge_trainer.run.background import Training
        from envbridge_trainer.run.opening import open_run
        from envbridge_trainer.run.options import RunOptions
        from envbridge_trainer.settings import read_settings

        settings = read_settings(config, {"results_dir": results_dir})
        if (env := settings.env_settings).seed == -1:
            seeded = env.model_copy(update={"seed": 1})
            settings = settings.model_copy(update={"env_settings": seeded})
        self.run = open_run(settings, {}, RunOptions(sync=sync, **{"port": 0, **options}))
        self.port, self.folder = self.run.port or 0, self.run.folder.path
        self._training = Training(self.run)

    def status(self) -> "RunStatus":
        return self.run.status()

    def model(self, behavior: str) -> Path:
        """Where the behavior's ONNX file is, once the run has saved."""
        return self.run.folder.checkpoints(behavior).model

    def wait(self, timeout: float = 300) -> "RunStatus":
        """Waits for the run to end, and raises the error that ended it, if one did."""
        self._training.wait(timeout)
        return self.status()

    def stop(self) -> "RunStatus":
        """As Ctrl-C does: saves, exports and tells the games to quit."""
        self.run.stop()
        return self.wait()


@pytest.fixture
def live_trainer(tmp_path: Path) -> Iterator[Callable[..., LiveTrainer]]:
    """`live_trainer(config)` starts a `LiveTrainer`. A test's trainers share a results folder."""
    with ExitStack() as cleanup:

        def start(config: Any = None, **options: Any) -> LiveTrainer:
            trainer = LiveTrainer(config, tmp_path / "results", **options)
            cleanup.callback(trainer.stop)
            return trainer

        yield start


@pytest.fixture
def evaluate_agent(tmp_path: Path) -> Callable[..., dict[str, Any]]:
    """`evaluate_agent(source, game, fail_below=...)` is `envbridge eval` as a test.

    `game` is a build, a Godot project, or a function that plays the game on the port that it gets.
    It gives each behavior's report, by name. Of several teams, the first is given.
    """
    calls = itertools.count(1)

    def evaluate(
        source: str | Path,
        game: str | Path | Callable[[int], object],
        *,
        fail_below: float | None = None,
        by: str | None = None,
        episodes: int = 100,
        behavior: str | None = None,
        parameters: Mapping[str, float] | None = None,
        deterministic: bool = False,
        seed: int = 1,
        env_args: Sequence[str] = (),
        no_graphics: bool = False,
        timeout: float = 300,
    ) -> dict[str, Any]:
        __tracebackhide__ = True
        from envbridge_protos.errors import EnvbridgeError
        from envbridge_trainer.evaluation.evaluator import Evaluator
        from envbridge_trainer.evaluation.policies import load_eval_policy
        from envbridge_trainer.evaluation.scores import judge, require_enough_to_judge
        from envbridge_trainer.storage.folder import RunFolder

        if fail_below is not None:
            require_enough_to_judge(episodes)
        policy = load_eval_policy(str(source), Path("results"), None, behavior, deterministic, seed)
        welcome = policy.welcome(seed, None, list((parameters or {}).items()))
        evaluator = Evaluator(policy, episodes, welcome, behavior, keeps=True)
        _play(evaluator, game, env_args, no_graphics, seed, timeout)
        if evaluator.failure:
            raise EnvbridgeError(evaluator.failure)
        entries, faults = evaluator.report(), []
        if not evaluator.complete:
            faults = [f"The game left, or {timeout:g} s passed, too soon.", *evaluator.progress()]
        elif fail_below is not None:
            failed, verdicts = judge(entries, fail_below, by)
            faults = verdicts * failed
        if faults:
            advice = evaluator.keep(RunFolder(tmp_path / f"episodes-{next(calls)}"), str(source))
            pytest.fail("\n".join([*faults, advice]).strip())
        return {entry["behavior"]: entry for entry in reversed(entries)}

    return evaluate


def _play(
    evaluator: "Evaluator",
    game: str | Path | Callable[[int], object],
    env_args: Sequence[str],
    no_graphics: bool,
    seed: int,
    timeout: float,
) -> None:
    from envbridge_server import Bridge
    from envbridge_trainer.engines.choosing import EngineOptions, choose_engine
    from envbridge_trainer.engines.hosting import hosting
    from envbridge_trainer.settings import RunSettings

    deadline = threading.Timer(timeout, evaluator.over.set)
    with ExitStack() as cleanup:
        deadline.start()
        cleanup.callback(deadline.cancel)
        bridge = cleanup.enter_context(closing(Bridge(evaluator, evaluator.limits)))
        if callable(game):
            game(bridge.listen(0))
            return
        build = {"env_path": str(game), "env_args": list(env_args)}
        wanted = {"env_settings": build, "engine_settings": {"no_graphics": no_graphics}}
        settings, engine = choose_engine(RunSettings.model_validate(wanted), EngineOptions())
        poll = cleanup.enter_context(hosting(bridge, settings, engine, seed, None, None))
        cleanup.callback(bridge.close)  # before the build is ended, since this tells it to quit
        while not evaluator.over.wait(0.05):
            poll()
