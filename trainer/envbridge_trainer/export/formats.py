"""Which kind of model a game can load, and writing that kind."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from envbridge_client.layout import ONE_HOT, Layout
from envbridge_client.models.godot import OUTPUT, STATE_IN, STATE_OUT
from envbridge_client.models.unreal import unreal_obstacle
from envbridge_client.stored_layouts import described_layout, stored_layout
from envbridge_protos.codec.requests import major_version
from envbridge_protos.specs import ActionName, BehaviorSpec, NamedActions
from envbridge_trainer.settings import NetworkSettings
from envbridge_trainer.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from envbridge_trainer.networks import Policy

log = logging.getLogger(__name__)

# Plain JSON, since checkpoints keep it so that they can be exported with no game connected.
ModelFormat = dict[str, Any]

_GODOT_RESERVED = (STATE_IN, STATE_OUT, OUTPUT)


def model_format_for(
    behavior: str,
    spec: BehaviorSpec,
    descriptions: Sequence[str],
    package_version: str,
    network: NetworkSettings,
) -> ModelFormat:
    if adapted := adapter_format(behavior, spec, descriptions, network):
        return adapted
    version = 2 if major_version(package_version) == 1 else 3
    if version == 2 and network.has_memory:
        log.warning(
            "%s has memory, and this game's ML-Agents package (%s) cannot load such a model. "
            "It will train, but update the package to 2.0 or later to use the result.",
            *(behavior, package_version),
        )
        version = 3
    return {"engine": "unity", "version": version}


def can_run_memory(spec: BehaviorSpec, descriptions: Sequence[str], package_version: str) -> bool:
    """Whether the file that this game's developer is told to ship could carry memory."""
    layout = described_layout(descriptions, spec)
    if layout is None:
        return major_version(package_version) != 1
    # A Godot game that cannot run its model anyway ships source code, which can.
    return layout.engine != "godot" or _godot_obstacle(spec, layout, NetworkSettings()) is not None


def adapter_format(
    behavior: str, spec: BehaviorSpec, descriptions: Sequence[str], network: NetworkSettings
) -> ModelFormat | None:
    """What an adapter asks for in its descriptions. None means Unity's form."""
    layout = described_layout(descriptions, spec)
    if layout is None or (layout.engine == "gym" and not layout.changes_actions):
        return None
    form: ModelFormat = {"engine": layout.engine}
    if layout.engine == "godot" and not _godot_can_run(behavior, spec, layout, network):
        form = {"engine": "unity", "version": 3}
    elif layout.engine == "unreal" and (obstacle := unreal_obstacle(layout)):
        log.warning(
            "%s will train, but Schola cannot run its .onnx file: %s. That file is written in "
            "Unity's form. Change the spaces, or ship it with `envbridge export --format c`.",
            *(behavior, obstacle),
        )
        form = {"engine": "gym"}
    return form | {"layout": layout.to_json()}


def with_action_names(spec: BehaviorSpec, model_format: ModelFormat) -> BehaviorSpec:
    """As it is, if the engine gives no names."""
    layout = stored_layout(model_format, spec.action_spec.discrete_branches)
    if layout is None:
        return spec
    names = [
        ActionName(leaf.name, leaf.is_choice, column)
        for leaf, place in zip(layout.actions, layout.columns, strict=True)
        for column in range(place.start, place.stop)
    ]
    return spec._replace(action_spec=NamedActions.of(spec.action_spec, names))


def export_checkpoint(checkpoint: Checkpoint) -> bytes:
    """The ONNX model for the engine that the checkpoint was trained with."""
    return export_model(_policy_of(checkpoint), checkpoint.info.model_format)


def export_model(policy: "Policy", model_format: ModelFormat) -> bytes:
    from envbridge_trainer.export import godot, gym, unity, unreal  # they load torch and onnx

    exporters = {"godot": godot.export, "gym": gym.export, "unreal": unreal.export}
    layout = stored_layout(model_format, policy.spec.action_spec.discrete_branches)
    if layout and (export := exporters.get(model_format["engine"])):
        return export(policy, layout)
    return unity.export(policy, model_format["version"])


def export_source(checkpoint: Checkpoint, language: str) -> bytes:
    """A level has identifiers of its own. A GDScript has none, and finds its agents by the name."""
    info = checkpoint.info
    name = info.behavior if language == "gdscript" else info.title
    return write_source(_policy_of(checkpoint), name, info.model_format, language)


def write_source(
    policy: "Policy", behavior: str, model_format: ModelFormat, language: str
) -> bytes:
    """`language` is a format of `export`. Actions come in the game's units, as from its model."""
    from envbridge_trainer.export import gym, unity
    from envbridge_trainer.export.source import c, csharp, gdscript, javascript
    from envbridge_trainer.export.source.lowering import lower

    layout = stored_layout(model_format, policy.spec.action_spec.discrete_branches)
    if language == "gdscript":
        gdscript.check(behavior, policy.spec, layout)
    scaled = layout and layout.changes_actions
    program = lower(gym.export(policy, layout) if layout and scaled else unity.export(policy))
    printer = {"c": c, "csharp": csharp, "gdscript": gdscript, "js": javascript}[language]
    source: bytes = printer.write(program, behavior, policy.spec, layout)
    return source


def _policy_of(checkpoint: Checkpoint) -> "Policy":
    from envbridge_trainer.networks.loading import policy_from  # loads torch

    return policy_from(checkpoint.info.blueprint, checkpoint.part("policy"))


def _godot_can_run(
    behavior: str, spec: BehaviorSpec, layout: Layout, network: NetworkSettings
) -> bool:
    """Warns if the plugin cannot run the model, or if only its recent versions can."""
    sensors = spec.observation_specs
    if obstacle := _godot_obstacle(spec, layout, network):
        only_vectors = all(len(sensor.shape) == 1 for sensor in sensors)
        log.warning(
            "%s will train, but Godot RL Agents cannot run its .onnx file: %s. That file is "
            "written in Unity's form. To ship it, use `envbridge export --format %s`.",
            *(behavior, obstacle, "gdscript" if only_vectors else "c"),
        )
        return False
    if others := [s.name.removesuffix(ONE_HOT) for s in sensors if s.name != "obs"]:
        log.warning(
            "%s observes %s. Versions of the plugin from before April 2025 (its pull request 52) "
            "feed a model only an array called 'obs', so with those its .onnx file will fail in "
            "the engine. Update the plugin, or use `envbridge export --format gdscript`.",
            *(behavior, ", ".join(map(repr, others))),
        )
    return True


def _godot_obstacle(spec: BehaviorSpec, layout: Layout, network: NetworkSettings) -> str | None:
    if network.has_memory:
        return "the plugin does not carry memory from step to step"
    for sensor in spec.observation_specs:
        if len(sensor.shape) > 1:
            kind = "an image" if sensor.kind == "image" else "a repeated observation"
            return f"the plugin cannot feed {kind}, such as {sensor.name!r}"
        if sensor.name.removesuffix(ONE_HOT) in _GODOT_RESERVED:
            return f"an observation is called {sensor.name!r}, a name that the plugin reserves"
    for leaf in layout.actions:
        if leaf.kind == "multi_binary":
            return f"the plugin never presses {leaf.name!r}, unless you declare it with size 2"
    return None
