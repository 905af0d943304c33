"""The network that acts."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.data import board_sensors, spec_in
from envbridge_trainer.networks.action_model import ActionModel
from envbridge_trainer.networks.body import Body
from envbridge_trainer.networks.distributions import ActionDistribution, Actions
from envbridge_trainer.networks.normalizer import Normalizer
from envbridge_trainer.networks.traces import Traces
from envbridge_trainer.settings import NetworkSettings
from envbridge_trainer.settings.trainer_types import plugin_packages

_FIRST_LAYER = "body.layers.0.weight"


class Policy(nn.Module):
    """Normalizer, body and action model. `blueprint()` and `state_dict()` together rebuild it.

    An algorithm may derive its own, whose constructor takes only `spec` and `network_settings`. It
    may replace `body` or `action_model`, and acting, checkpoints and export follow.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        network_settings: NetworkSettings,
        *,
        conditional_sigma: bool = False,
        squash: bool = False,
        compact: bool = False,
    ) -> None:
        """With `compact`, it has small encoders instead of ML-Agents', and allows traces."""
        super().__init__()
        self.spec, self.settings, self.compact = spec, network_settings, compact
        sensors, robust = spec.observation_specs, network_settings.ignore_outliers
        boards = board_sensors(sensors) if compact and network_settings.boards else []
        self.normalizer = Normalizer(sensors, network_settings.normalize, robust, compact, boards)
        has_vectors = any(sensor.kind == "vector" for sensor in sensors)
        self.traces = (
            Traces(sensors) if compact and network_settings.traces and has_vectors else None
        )
        extra = [self.traces.spec] if self.traces else []
        self.body = Body([*self.normalizer.sensors, *extra], network_settings, compact, boards)
        self.action_model = ActionModel(
            self.body.output_size,
            spec.action_spec,
            conditional_sigma=conditional_sigma,
            squash=squash,
        )
        self.memory_size = (self.traces or self.body).memory_size
        if self.traces:  # It starts as it would without them, so opening their gate is no shock.
            weight = self.state_dict()[_FIRST_LAYER]
            seen = weight.shape[1] - self.traces.width
            weight.mul_(math.sqrt(weight.shape[1] / seen))[:, seen:] = 0

    def inputs(
        self, obs: Sequence[Tensor], memory: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor | None]:
        """What the body reads, and the next memory if it holds traces. Nothing in this is learned.

        These are what the normalizer gives, and then the traces as one more vector.
        """
        inputs = self.normalizer.forward(obs)
        if self.traces is None:
            return inputs, None
        features, memory = self.traces.forward(obs, memory, self.normalizer)
        return [*inputs, features], memory

    def forward(
        self, obs: Sequence[Tensor], forbidden: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[ActionDistribution, Tensor | None]:
        """From raw observations to each row's distribution over actions, and its next memory.

        Actors run this, and every export traces it.
        """
        inputs, traces = self.inputs(obs, memory)
        encoding, memory = self.body.forward(inputs, memory)
        return self.action_model.forward(encoding, forbidden), traces if memory is None else memory

    def act(
        self,
        obs: Sequence[Tensor],
        forbidden: Tensor | None = None,
        memory: Tensor | None = None,
        deterministic: bool = False,
    ) -> tuple[Actions, Tensor | None]:
        """One decision for each row, and each row's next memory."""
        with torch.no_grad():
            distribution, memory = self.forward(obs, forbidden, memory)
            return distribution.mode() if deterministic else distribution.sample(), memory

    def for_export(self) -> "Policy":
        """A frozen copy on the CPU. It leaves out traces whose gate is shut, and their memory."""
        if self.traces is None or self.traces.gate.item():
            return copy.deepcopy(self).cpu().requires_grad_(False)
        blueprint = self.blueprint()
        blueprint["network_settings"]["traces"] = False
        with torch.random.fork_rng(devices=[]):  # drawing weights must not disturb a seeded run
            policy = Policy.from_blueprint(blueprint)
        state = self.state_dict()
        state[_FIRST_LAYER] = state[_FIRST_LAYER][:, : -self.traces.width]
        del state["traces.gate"]
        policy.load_state_dict(state)
        return policy.requires_grad_(False)

    def blueprint(self) -> dict[str, Any]:
        """The constructor's arguments as plain JSON."""
        own_class = {"class": f"{type(self).__module__}:{type(self).__qualname__}"}
        return (own_class if type(self) is not Policy else {}) | {
            "sensors": [
                {
                    "name": sensor.name,
                    "shape": [int(size) for size in sensor.shape],
                    "dimension_property": [int(flag) for flag in sensor.dimension_property],
                    "observation_type": sensor.observation_type.value,
                }
                for sensor in self.spec.observation_specs
            ],
            "continuous_size": int(self.spec.action_spec.continuous_size),
            "discrete_branches": [int(size) for size in self.spec.action_spec.discrete_branches],
            "network_settings": self.settings.model_dump(mode="json"),
            "conditional_sigma": self.action_model.conditional_sigma,
            "squash": self.action_model.squash,
            "compact": self.compact,
        }

    @staticmethod
    def from_blueprint(blueprint: Mapping[str, Any]) -> "Policy":
        """A policy of the same shape, with fresh weights."""
        spec = spec_in(blueprint)
        settings = NetworkSettings.model_validate(blueprint["network_settings"])
        if "class" in blueprint:
            return _policy_class(blueprint["class"])(spec, settings)
        options = {key: blueprint[key] for key in ("conditional_sigma", "squash")}
        return Policy(spec, settings, **options, compact=blueprint.get("compact", False))


def _policy_class(name: str) -> type[Policy]:
    """A checkpoint may come from anyone, so it can name only an algorithm's module."""
    package = name.partition(":")[0].partition(".")[0]
    if name.startswith("envbridge_trainer.algorithms.") or package in plugin_packages():
        with suppress(ImportError, AttributeError, ValueError):
            if isinstance(found := resolve_name(name), type) and issubclass(found, Policy):
                return found
    raise EnvbridgeError(
        f"The policy is a {name!r}, which no installed trainer type has. "
        "Install the plug-in that it was trained with."
    )
