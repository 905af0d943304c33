"""Trains a policy to act as a recording does, with no training in the game.

It reports the policy's error on records that it never saw, and leaves an ordinary run: play it with
`envbridge eval`, or train on from it with `envbridge train --initialize-from`. A Godot recording
does not name its actions, so give --env or --engine godot, and the game is asked for them.
"""

import argparse
import json
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbridge_client.layout import Layout, Leaf
from envbridge_protos.demos import DemoRecording
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import action_names
from envbridge_server import Bridge, Game, Turn, Welcome
from envbridge_trainer.acting.actor import behavior_found
from envbridge_trainer.algorithms.auto import Recipe, choose
from envbridge_trainer.cli.game_source import add_game_flags, host
from envbridge_trainer.data import BehaviorFound
from envbridge_trainer.export.formats import export_checkpoint, model_format_for, with_action_names
from envbridge_trainer.run.naming import fresh_name, holds_run
from envbridge_trainer.run.writer import RunWriter
from envbridge_trainer.settings import CheckpointSettings, dump_config, read_settings
from envbridge_trainer.settings.flags import add_set_flag
from envbridge_trainer.settings.trainer_types import AUTO
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.folder import RunFolder, RunLock
from envbridge_trainer.storage.names import run_path
from envbridge_trainer.storage.save import Save
from envbridge_trainer.util.logs import printable

if TYPE_CHECKING:
    from envbridge_trainer.algorithms.offline_cloning import Clone

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("demo", metavar="DEMO", help="a .demo file or Godot's .json, or a folder of them")
    add("--config", help="the YAML that you will train on with, for its network_settings")
    add_set_flag(add)
    add("--behavior", help="the policy's name (default: the game's, or the one in the recording)")
    add("--run-id", help="(default: clone, then clone-2 and so on)")
    add("--results-dir", default="results", help="(default: %(default)s)")
    add("--force", action="store_true", help="overwrite the run that --run-id names")
    add("--epochs", type=int, help="the most passes (default: until it stops improving)")
    add("--seed", type=int, default=0, help="(default: %(default)s)")
    add("--torch-device", help="(default: as for `envbridge train`)")
    add("--json", action="store_true", help="print the result as JSON")
    add_game_flags(parser)


def run(args: argparse.Namespace) -> int:
    import torch

    from envbridge_trainer.algorithms.demonstrations import fitted, read_recordings
    from envbridge_trainer.algorithms.offline_cloning import clone
    from envbridge_trainer.networks.devices import resolve_device
    from envbridge_trainer.networks.loading import make_policy

    if args.epochs is not None and args.epochs < 1:
        raise EnvbridgeError(f"--epochs must be 1 or more, not {args.epochs}.")
    config = read_settings(args.config, {"set": args.set})
    device = resolve_device(args.torch_device or config.torch_settings.device)
    recordings = read_recordings(args.demo, args.image_order)
    asks = args.env or args.engine or args.gym or args.port is not None
    found = _in_the_game(args, recordings[0]) if asks else _as_recorded(args.behavior, recordings)
    name, settings = found.behavior, config.behavior(found.behavior)
    recipe: Recipe = {}
    if settings.trainer_type == AUTO:
        recipe, settings, _ = choose(settings, found, None)
    engine = found.action_descriptions, found.package_version
    model_format = model_format_for(name, found.spec, *engine, settings.network_settings)
    spec = with_action_names(found.spec, model_format)
    recordings = fitted(
        recordings, spec, f"{name} in the game" if asks else str(recordings[0].path)
    )

    run_id = args.run_id or fresh_name(Path(args.results_dir), "clone", holds_run)
    folder = RunFolder(run_path(args.results_dir, run_id))
    with RunLock(folder) as lock:
        if folder.holds_training() and not args.force:
            raise EnvbridgeError(
                f"{folder.path} already holds a run. Overwrite it with --force, or choose another "
                "--run-id."
            )
        torch.manual_seed(args.seed % 2**63)
        result = clone(recordings, make_policy(spec, settings).to(device), args.epochs)
        if recipe.get("trainer_type") == "dsac" and result.is_consistent:
            recipe["demo_path"] = str(Path(args.demo).absolute())  # to train on with
        info = CheckpointInfo(
            behavior=name,
            step=0,
            created=time.time(),
            trainer_type=settings.trainer_type,
            reward_signals=sorted(settings.reward_signals),
            model_format=model_format,
            blueprint=result.policy.blueprint(),
            run_state={"lessons": {}},
            progress={"recipe": recipe} if recipe else {},
        )
        weights = {f"policy.{k}": x.cpu().numpy() for k, x in result.policy.state_dict().items()}
        checkpoint = Checkpoint(info, weights)
        where = CheckpointSettings(run_id=run_id, results_dir=args.results_dir)
        saved = config.with_behavior(name, settings).model_copy(
            update={"checkpoint_settings": where}
        )
        with closing(RunWriter(folder, lock, dump_config(saved), replaces=True)) as writer:
            if error := writer.save(Save(checkpoint, export_checkpoint(checkpoint))).result():
                raise EnvbridgeError(error)
    report = _report(name, result, folder)
    print(json.dumps(report, indent=2) if args.json else _text(report, run_id))
    return 0


class _FirstTurn:
    """A handler that notes the behaviors of a game's first decisions, and then ends the game."""

    def __init__(self) -> None:
        self.found: list[BehaviorFound] = []
        self.error: str | None = None  # set once the game has left

    def joined(self, game: Game) -> Welcome:
        return Welcome()

    def decide(self, turns: Sequence[Turn]) -> None:
        for turn in turns:
            self.found += [behavior_found(name, turn) for name in sorted(turn.step.announced)]
            turn.quit() if self.found else turn.answer({})

    def left(self, game: Game) -> None:
        self.error = game.error or ""


def _in_the_game(args: argparse.Namespace, recording: DemoRecording) -> BehaviorFound:
    first = _FirstTurn()
    bridge = Bridge(first, image_order=args.image_order)
    host(bridge, args, lambda: bool(first.found) or first.error is not None, lambda: None)
    by_name = {each.behavior: each for each in first.found}
    wanted, _ = split_behavior_name(args.behavior or recording.behavior)
    if not by_name:
        raise EnvbridgeError(f"No game has said what its agents do. {first.error or ''}".strip())
    if wanted not in by_name and (args.behavior or len(by_name) > 1):
        raise EnvbridgeError(
            f"The game has no behavior {wanted!r}. Give --behavior one of: {', '.join(by_name)}."
        )
    return by_name.get(wanted, first.found[0])


def _as_recorded(behavior: str | None, recordings: Sequence[DemoRecording]) -> BehaviorFound:
    from envbridge_trainer.algorithms.offline_cloning import recorded_spec

    first, spec = recordings[0], recorded_spec(recordings)
    descriptions = first.action_descriptions
    if first.flat_actions is not None:
        sizes = spec.action_spec.discrete_branches
        leaves = [
            Leaf((name,), "discrete", (sizes[column],)) if is_choice else Leaf((name,), "box", (1,))
            for name, is_choice, column in action_names(spec.action_spec)
        ]
        descriptions = (Layout("godot", (), tuple(leaves)).describe(),)
        log.warning(
            "%s does not say what its actions are. From their values they are taken to be, in "
            "order: %s. An exported GDScript takes their names from the agent. For the .onnx file, "
            "`eval` or more training, add --env PROJECT, so that the game is asked.",
            first.path,
            ", ".join(f"{x.sizes[0]} choices" if x.is_choice else "continuous" for x in leaves),
        )
    name, team = split_behavior_name(behavior or first.behavior)
    return BehaviorFound(name, spec, team, action_descriptions=descriptions)


def _report(name: str, result: "Clone", folder: RunFolder) -> dict[str, Any]:
    return {
        "behavior": name,
        "decisions": result.decisions,
        "held_out": result.held_out,
        "epochs": result.epochs,
        "continuous_error": result.continuous and result.continuous._asdict(),
        "discrete_error": result.discrete and result.discrete._asdict(),
        "model": str(folder.checkpoints(name).model),
    }


def _text(report: dict[str, Any], run_id: str) -> str:
    lines = [
        f"Cloned {report['behavior']} in {report['epochs']} epochs. "
        f"On {report['held_out']:,} of {report['decisions']:,} decisions, held out:"
    ]
    if error := report["continuous_error"]:
        lines.append(
            "  squared error {policy:.4f}; the mean action's is {baseline:.4f}".format(**error)
        )
    if error := report["discrete_error"]:
        lines.append(
            "  wrong choices {policy:.1%}; the commonest action's are {baseline:.1%}".format(
                **error
            )
        )
    lines.append(f"The model is {report['model']}")
    lines.append(f"To train on, give `envbridge train` the flag --initialize-from {run_id}")
    return "\n".join(map(printable, lines))
