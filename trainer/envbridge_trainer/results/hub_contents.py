"""What is uploaded of a run: its own files, and a card and a config that are made from them."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.scores import Estimate
from envbridge_trainer.results.downloads import offered_models
from envbridge_trainer.results.results import Results
from envbridge_trainer.settings.dumping import as_written
from envbridge_trainer.settings.reading import open_document, read_saved_config
from envbridge_trainer.storage.checkpoint_dir import replay_files
from envbridge_trainer.storage.events import is_ours, opened_at, without_text
from envbridge_trainer.storage.folder import RunFolder

log = logging.getLogger(__name__)

# A build's path is of one machine, and its arguments may hold a password.
NO_BUILD = {"env_path": None, "env_args": None, "num_envs": 1}
_EVENTS = "events.out.tfevents."


def contents(results: Results, config_name: str, repo_id: str) -> dict[str, Path | bytes]:
    """By path in the repository."""
    trained = [each for each in results.folder.checkpoint_dirs() if each.model.is_file()]
    if not trained:
        raise EnvbridgeError(
            f"{results.path} holds no trained model. Give --local-dir the run's own folder, "
            "such as results/ppo."
        )
    config = _shareable_config(results.path / config_name)
    stems = [each.folder.name for each in trained]
    behaviors = (
        results.behaviors or [n for n in config.get("behaviors") or () if n in stems] or stems
    )
    files: dict[str, Path | bytes] = {}
    for index, path in enumerate(portable_files(results.folder)):
        name = path.relative_to(results.path)
        if path == results.folder.training_status:
            with suppress(ValueError):  # a damaged one cannot be cleared of paths
                status = _relative_paths(json.loads(path.read_bytes()), results.path)
                files[name.as_posix()] = json.dumps(status, indent=4).encode()
        elif path.name.startswith(_EVENTS):  # its name has the machine's
            writer = "envbridge" if is_ours(path) else "mlagents"
            name = name.with_name(f"{_EVENTS}{opened_at(path):.0f}.{writer}.{index}")
            files[name.as_posix()] = without_text(path)
        else:
            files[name.as_posix()] = path
    return files | {
        "configuration.yaml": yaml.safe_dump(config, sort_keys=False).encode(),
        "config.json": json.dumps(config, default=str).encode(),
        "README.md": _card(results, behaviors, repo_id).encode(),
    }


def portable_files(folder: RunFolder, *extra: Path) -> Iterator[Path]:
    """No game logs, no timers with their command line, no replay buffer, and nothing via a link."""
    paths = [folder.training_status, folder.summaries, *folder.opponents.rglob("*.safetensors")]
    for each in folder.checkpoint_dirs():
        if each.has_checkpoints() or each.mlagents_checkpoint.exists():
            paths += [each.model, each.mlagents_checkpoint]
            paths += [
                path for path in each.own_files() if path not in replay_files(each.replay_buffer)
            ]
    root = folder.path.resolve()
    for path in dict.fromkeys([*paths, *extra]):
        if path.is_file() and path.resolve() == root / path.relative_to(folder.path):
            yield path


def disarm(folder: RunFolder) -> None:
    """--resume uses a run's own config, and another machine's must not name a program to launch."""
    folder.heartbeat.unlink(missing_ok=True)
    if folder.configuration.is_file() and (text := without_build(folder.configuration)):
        folder.configuration.write_text(text, encoding="utf-8")
        log.info("Its config named a program to launch. That is left out: give your own --env.")


def without_build(path: Path) -> str | None:
    """The text of a config, less the program that it names. None if it names none."""
    config = open_document(path).data  # as --resume reads it, so that no spelling hides a key
    env = config.get("env_settings")
    if isinstance(env, dict) and (env.get("env_path") or env.get("env_args")):
        return as_written(config | {"env_settings": env | NO_BUILD})
    return None


def _shareable_config(path: Path) -> dict[str, Any]:
    config: dict[str, Any] = _without_folders(read_saved_config(path))
    if not isinstance(config.get("behaviors"), dict):
        raise EnvbridgeError(f"{path} is not a run's config. Check --configfile-name.")
    if isinstance(env := config.get("env_settings"), dict):
        env |= NO_BUILD
    if isinstance(start := config.get("checkpoint_settings"), dict):
        start |= {"results_dir": "results", "initialize_from": None}
    for section in [config.get("default_settings"), *config["behaviors"].values()]:
        if isinstance(section, dict) and "init_path" in section:
            section["init_path"] = None
    return config


def _without_folders(value: Any, key: str = "") -> Any:
    """Each path keeps only its last name. A plug-in's path may be under any key."""
    if isinstance(value, dict):
        return {name: _without_folders(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item, key) for item in value]
    if isinstance(value, str) and (key.endswith("_path") or PureWindowsPath(value).root):
        return PureWindowsPath(value).name or "."
    return value


def _relative_paths(value: Any, run: Path, key: str = "") -> Any:
    """`training_status.json` with its paths from the run's folder on."""
    if isinstance(value, dict):
        return {name: _relative_paths(item, run, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_relative_paths(item, run, key) for item in value]
    if isinstance(value, str) and "file_path" in key:
        path = PureWindowsPath(value)
        is_checkpoint = (
            path.name.startswith(f"{path.parent.name}-") and (run / path.parent.name).is_dir()
        )
        return f"{path.parent.name}/{path.name}" if is_checkpoint else path.name
    return value


def _card(results: Results, behaviors: list[str], repo_id: str) -> str:
    """The Deep RL course finds a model by `ML-Agents-<behavior>`, and reads its `mean_reward`."""
    tags = [*behaviors, "deep-reinforcement-learning", "reinforcement-learning"]
    tags += [*(f"ML-Agents-{name}" for name in behaviors), "envbridge"]
    metadata: dict[str, Any] = {"library_name": "ml-agents", "tags": tags}
    scores = {name: score for name in behaviors if (score := _shipped_score(results, name))}
    # The course parses this form: the mean, and the standard deviation between episodes.
    rewards = {
        name: f"{score.mean:.2f} +/- {score.std:.2f}"
        for name, score in scores.items()
        if score.unit == "episodes" and score.std is not None
    }
    if rewards:
        entries = [_result(name, reward) for name, reward in rewards.items()]
        metadata["model-index"] = [{"name": repo_id.rpartition("/")[2], "results": entries}]
    rows = []
    for name in behaviors:
        trainer = results.settings.get(f"behaviors.{name}.trainer_type", "")
        score = scores.get(name)
        reward = f"{rewards.get(name, f'{score.mean:.2f}')}, over {score.basis}" if score else ""
        rows.append(f"| {_as_text(name)} | {_as_text(str(trainer))} | {reward} |")
    name = repo_id.rpartition("/")[2]
    lines = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n",
        f"# {_as_text(', '.join(behaviors))}\n",
        "Shared with envbridge. Each `.onnx` file at the top is a model for the game.\n",
        "| Behavior | Trainer | Reward of that model in training |\n|---|---|---|",
        *rows,
        "\nTo watch it play, run this and start the game. Leave out `--inference` to train on.\n",
        f"```sh\nenvbridge pull --repo-id {repo_id} --local-dir results",
        f"envbridge train --run-id {name} --resume --inference\n```\n",
    ]
    return "\n".join(lines)


def _shipped_score(results: Results, behavior: str) -> Estimate | None:
    offered = offered_models(results, results.status(), behavior)
    return next((each.score for each in offered if each.shipped), None)


def _result(behavior: str, reward: str) -> dict[str, Any]:
    return {
        "task": {"type": "reinforcement-learning", "name": "reinforcement-learning"},
        "dataset": {"name": behavior, "type": _as_id(behavior)},
        "metrics": [
            {"type": "mean_reward", "value": reward, "name": "mean_reward", "verified": False}
        ],
    }


def _as_id(name: str) -> str:
    """The Hub refuses a card whose `dataset.type` has any other character."""
    return re.sub(r"[^A-Za-z0-9_.-]", "-", name) or "game"


def _as_text(name: str) -> str:
    """A game chooses its names, and they must not become Markdown or HTML."""
    return re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", name)
