"""The page's answers as plain data: the command's own runs, and the others in its folder."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.heartbeat import SAVING_SECONDS
from envbridge_trainer.metrics.status import RunState, RunStatus
from envbridge_trainer.page.source import Action, OwnRun, PageSource
from envbridge_trainer.results.comparison import compare, unread_settings
from envbridge_trainer.results.downloads import Download, offered_models, read_model
from envbridge_trainer.results.results import Results, find_runs
from envbridge_trainer.settings.differences import differences
from envbridge_trainer.storage.atomic import version_of
from envbridge_trainer.storage.checkpoint_dir import Which
from envbridge_trainer.storage.names import as_text

_MOST_POINTS = 500
_TRUSTED_SECONDS = 20.0  # for which an ended run's row is kept, if its logs have not changed
_IN_A_ROW: Any = {
    **dict.fromkeys(("state", "started", "findings", "replaces", "lessons"), True),
    "behaviors": {
        "__all__": {
            "name",
            "step",
            "mean_reward",
            "score_margin",
            "score_basis",
            "elo",
            "elo_margin",
            "early_scores",
        }
    },
}


class _Row(NamedTuple):
    version: str
    expires: float
    data: dict[str, Any]


class Board:
    """It shares a process with the actor, so it reads only what has changed or was asked for."""

    def __init__(self, source: PageSource) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._results: dict[str, Results] = {}
        self._rows: dict[str, _Row] = {}
        self._stopped: set[tuple[str, float]] = set()  # runs that were told to, with their start

    def overview(self) -> dict[str, Any]:
        own = self._refresh()
        rows = [self._row(each, own.get(each.run_id)) for each in self._results.values()]
        return {
            "folder": as_text(self._source.results),
            "metrics": self._source.metrics is not None,
            "runs": sorted(rows, key=lambda row: -row["started"]),
        }

    def details(self, run_id: str) -> dict[str, Any]:
        results, own = self._find(run_id)
        status = _status(results, own, detailed=True)
        data = status.model_dump(exclude={"settings", "process"})
        for behavior in data["behaviors"]:
            behavior["models"] = []
            with suppress(EnvbridgeError):  # a newer envbridge's checkpoint must not hide the run
                if not _is_replacing(status):
                    behavior["models"] = [
                        each.model_dump()
                        for each in offered_models(results, status, behavior["name"])
                    ]
        data |= {"run_id": run_id, "own": own is not None, "actions": self._actions(status, own)}
        data["episodes"] = str(version_of(results.folder.episodes) or "")
        if own and not status.has_ended and (own.run_id, status.started) in self._stopped:
            data |= {"actions": [], "stopping": self._while_stopping(status)}
        return data

    def curves(self, run_ids: Sequence[str], tag: str) -> dict[str, Any]:
        """Each run's curves of one statistic, by behavior, and the names of its other ones."""
        answer = {}
        for results in self._known(run_ids):
            tags, curves = results.curves.tags(), {}
            for name in tags:
                curve = results.curves.curve(name, tag).thinned(_MOST_POINTS)
                spread = curve.spread[np.isfinite(curve.spread)]
                curves[name] = {
                    "steps": curve.steps.tolist(),
                    "seconds": curve.seconds.round(2).tolist(),
                    "values": curve.values.tolist(),
                    "spread": float(np.median(spread)) if len(spread) else 0.0,
                }
            answer[results.run_id] = {"curves": curves, "tags": sorted(set().union(*tags.values()))}
        return answer

    def comparison(self, run_ids: Sequence[str]) -> dict[str, Any]:
        own, runs = {each.run_id: each for each in self._source.own_runs()}, self._known(run_ids)
        statuses = {run: own[run.run_id].status(True) for run in runs if run.run_id in own}
        settings = [
            statuses[run].settings if run in statuses and statuses[run].replaces else run.settings
            for run in runs
        ]
        scored = [run for run in runs if not (run in statuses and _is_replacing(statuses[run]))]
        compared = list(compare(scored))
        return {
            "runs": [run.run_id for run in runs],
            "settings": list(differences(settings).items()),
            "compared": sum(map(bool, settings)),
            "unread": list(filter(None, (unread_settings(r) for r in runs if r not in statuses))),
            "verdicts": [
                f"{each.behavior}: {verdict}" if len(compared) > 1 else verdict
                for each in compared
                for verdict in each.verdicts
            ],
        }

    def episodes(self, run_id: str) -> bytes:
        """The JSON that its last `eval` wrote."""
        path = self._find(run_id)[0].folder.episodes
        with suppress(OSError):
            if not path.is_symlink():
                return path.read_bytes()
        raise EnvbridgeError(f"{run_id} has no episodes. `envbridge eval` keeps some.")

    def model(self, run_id: str, behavior: str, which: Which) -> Download:
        results, own = self._find(run_id)
        return read_model(results, _status(results, own), behavior, which)

    def act(self, run_id: str, action: Action) -> None:
        results, own = self._find(run_id)
        status = _status(results, own)
        if own is None or action not in self._actions(status, own):
            why = "another program's" if own is None and not status.has_ended else status.state
            raise EnvbridgeError(f"Cannot {action}: the run is {why}.")
        key = own.run_id, status.started
        if action == "stop":
            self._stopped.add(key)
        elif status.has_ended:  # until its new process reports, it has the old one's start
            self._stopped.discard(key)
        try:
            if status.has_ended and self._source.restart:
                self._source.restart(own.run_id)
            else:
                actions = {"pause": own.pause, "resume": own.resume, "save": own.checkpoint}
                actions.get(action, own.stop)()
        except EnvbridgeError:
            if action == "stop":  # so that it can be tried again
                self._stopped.discard(key)
            raise

    def _actions(self, status: RunStatus, own: OwnRun | None) -> list[Action]:
        if own is None or status.state in (RunState.SAVING, RunState.FINISHED):
            return []
        if status.has_ended:
            return ["resume"] if self._source.restart else []
        if status.state in (RunState.STARTING, RunState.RESTARTING, RunState.HUNG):
            return ["stop"]
        actions: list[Action] = ["resume" if status.state is RunState.PAUSED else "pause", "stop"]
        return actions if status.inference else [*actions, "save"]

    def _while_stopping(self, status: RunStatus) -> str:
        if status.state is not RunState.HUNG:
            return "Stopping…"
        end = "To end it now, press Ctrl-C three times in its terminal"
        if self._source.restart:
            end = f"It is ended by force {SAVING_SECONDS:.0f} s after Stop"
        return (
            f"It will stop and save if it responds again. {end}, which keeps its last checkpoint."
        )

    def _refresh(self) -> dict[str, OwnRun]:
        own = {each.run_id: each for each in self._source.own_runs()}
        paths = find_runs(self._source.results) | {name: r.folder.path for name, r in own.items()}
        with self._lock:
            known = self._results
            self._results = {
                name: known[name]
                if name in known and known[name].path == path
                else Results(path, name)
                for name, path in paths.items()
            }
        return own

    def _find(self, run_id: str) -> tuple[Results, OwnRun | None]:
        """Only names from the listing lead to a path."""
        own = self._refresh()
        for name, results in self._results.items():
            if run_id == name or (name in own and run_id.casefold() == name.casefold()):
                return results, own.get(name)
        raise EnvbridgeError(f"No run is called {run_id!r}.")

    def _known(self, run_ids: Sequence[str]) -> list[Results]:
        if not self._results.keys() >= set(run_ids):
            self._refresh()
        known = self._results
        return [known[name] for name in dict.fromkeys(run_ids) if name in known]

    def _row(self, results: Results, own: OwnRun | None) -> dict[str, Any]:
        folder, now = results.folder, time.monotonic()
        version = f"{version_of(folder.summaries)} {version_of(folder.configuration)}"
        stamp, row = f"{version} {version_of(folder.logs)}", self._rows.get(results.run_id)
        if own is None and row and row.version == stamp and now < row.expires:
            return row.data
        status = _status(results, own)
        data = status.model_dump(include=_IN_A_ROW)
        if status.state is RunState.ENDED:  # ML-Agents may still be adding to its curves
            version += f" {status.time}"
        data |= {"run_id": results.run_id, "version": version, "replaces": _is_replacing(status)}
        data["own"] = own is not None and not status.has_ended
        if status.has_ended:
            self._rows[results.run_id] = _Row(stamp, now + _TRUSTED_SECONDS, data)
        return data


def _status(results: Results, own: OwnRun | None, detailed: bool = False) -> RunStatus:
    return results.status(own.status(detailed) if own else None)


def _is_replacing(status: RunStatus) -> bool:
    return status.replaces and not status.has_ended
