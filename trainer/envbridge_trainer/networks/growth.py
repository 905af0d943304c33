"""Loads weights into networks whose sensors or actions have changed.

What is new starts with no effect, so that each network at first gives what it gave before.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.data import describe
from envbridge_trainer.networks import ActionModel, Body, Normalizer, Policy, SensorEncoder
from envbridge_trainer.networks.attention import EMBEDDING_SIZE
from envbridge_trainer.networks.compact import BoardEncoder, CompactEncoder
from envbridge_trainer.networks.distributional import Critics
from envbridge_trainer.networks.group_critic import GroupCritic
from envbridge_trainer.networks.input_places import InputPlaces
from envbridge_trainer.networks.layers import HyperLayer, layer_norm
from envbridge_trainer.networks.matching import Places, cell_places
from envbridge_trainer.networks.twin_q import TwinQ

State = dict[str, Tensor]

_NEW_CHOICES_SHARE = 0.001  # the most probability that a branch's new choices start with, together
_NEW_DEVIATION = 0.2  # of a new continuous action, which ranges from -1 to 1
_TWIN_NOISE = 0.02  # relative to each weight, since equal twins would stay equal


class TransferError(EnvbridgeError):
    """Earlier weights cannot be read, or do not fit the new network."""


def require_same_layers(old: Policy, new: Policy) -> None:
    """Weights of equal shapes still act differently in layers of another kind."""
    before, now = (
        {type(each).__name__ for each in p.body.children() if not isinstance(each, HyperLayer)}
        for p in (old, new)
    )
    if before != now:
        raise TransferError(
            f"The earlier network has other layers ({', '.join(sorted(before ^ now))}), so its "
            "weights would not act as they did. Use the trainer_type that it was trained with."
        )


class _Part:
    """One module's keys in a state that is being adapted. What does not fit is left as it is."""

    def __init__(self, state: State, fresh: State, prefix: str) -> None:
        self.state, self.fresh, self._prefix = state, fresh, prefix

    def get(self, name: str) -> Tensor | None:
        return self.state.get(self._prefix + name)

    def set(self, name: str, tensor: Tensor) -> None:
        self.state[self._prefix + name] = tensor

    def take(self, start: str) -> State:
        """Removes the keys that start so, and gives them without that start."""
        start = self._prefix + start
        keys = [key for key in self.state if key.startswith(start)]
        return {key.removeprefix(start): self.state.pop(key) for key in keys}

    def renew(self, start: str) -> None:
        """Gives the keys that start so their fresh values, or removes those that have none."""
        self.take(start)
        start = self._prefix + start
        self.state.update({key: x for key, x in self.fresh.items() if key.startswith(start)})

    def renumber(self, start: str, numbers: Mapping[int, int]) -> None:
        """For a list of modules. The places that no earlier one goes to start fresh."""
        kept = {j: self.take(f"{start}{i}.") for i, j in numbers.items()}
        self.renew(start)
        for j, module in kept.items():
            self.take(f"{start}{j}.")
            for name, tensor in module.items():
                self.set(f"{start}{j}.{name}", tensor)

    def spread(self, name: str, axis: int, places: Places) -> None:
        key, old = self._prefix + name, self.get(name)
        if not places.size and key not in self.fresh:
            self.state.pop(key, None)
        elif not len(places.where) and old is None and key in self.fresh:
            self.state[key] = torch.zeros_like(self.fresh[key])
        elif old is not None and old.shape[axis : axis + 1] == places.where.shape:
            self.state[key] = places.spread(old, axis)


class Growth:
    """Adapts the weights of `old`, and of the networks that were trained with it, to `new`."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self._old, self._new = old, new
        self._inputs = InputPlaces(old, new)
        self.change, self._kept = self._inputs.change, self._inputs.kept
        if not self.change.sensors:
            raise TransferError(
                f"It was trained with {describe(old.spec)}, and none of those sensors is among "
                f"its {describe(new.spec)}. Train from the start."
            )
        if old.traces and old.traces.gate.item() and not new.settings.traces:
            raise TransferError("Its policy has come to rely on traces, so leave them on.")

    def load(self, old_state: Mapping[str, Tensor], network: nn.Module) -> None:
        """With no change this is a checked load. On an error the network is left as it was."""
        state, fresh = (
            {key: tensor.cpu() for key, tensor in each.items()}
            for each in (old_state, network.state_dict())
        )
        for name, module in () if self.change.is_identity or not state else network.named_modules():
            self._adapt(module, _Part(state, fresh, name and f"{name}."))
        for key in fresh | state:
            if key not in state or key not in fresh or state[key].shape != fresh[key].shape:
                raise TransferError(
                    f"The earlier network does not fit: {key} was {_shape(old_state.get(key))} and "
                    f"is now {_shape(fresh.get(key))}. Use the trainer_type, network_settings and "
                    "reward signals that it was trained with."
                )
        network.load_state_dict(state)

    def _adapt(self, module: nn.Module, part: _Part) -> None:
        match module:
            case Policy() if not (self._old.traces and module.traces):
                part.renew("traces.")
            case Normalizer():
                self._normalizer(part)
            case SensorEncoder():
                self._sensor_encoder(part)
            case CompactEncoder():
                self._compact_encoder(module, part)
            case Body():
                self._body(module, part)
            case ActionModel():
                self._action_model(module, part)
            case Critics():
                self._critics(module, part)
            case TwinQ():
                self._twin_q(module, part)
            case GroupCritic():
                part.spread("seeing.weight", 1, self._inputs.encoding())
                self._state_and_action(part, "doing.weight", self._inputs.encoding())
            case _ if (old := part.get("log_alpha")) is not None:
                self._temperatures(old, part)

    def _normalizer(self, part: _Part) -> None:
        """A new value has a count of one, so that the first steps set its mean and scale."""
        kept = {j: (part.take(f"{i}."), places) for i, (j, places) in self._kept.items()}
        part.renew("")
        for j, (moments, places) in kept.items():
            fresh, there = part.take(f"{j}."), places.where >= 0
            for name, old in moments.items():
                if name in fresh and old.shape == there.shape:
                    old = fresh[name].index_put((places.where[there],), old[there])
                part.set(f"{j}.{name}", old)

    def _sensor_encoder(self, part: _Part) -> None:
        old, new = self._old.body.sensors, self._new.body.sensors
        assert isinstance(old, SensorEncoder) and isinstance(new, SensorEncoder)
        images = {i: each for i, each in self._kept.items() if str(i) in old.images}
        part.renumber("images.", {i: j for i, (j, _) in images.items()})
        for i, (j, channels) in images.items():
            sensor = self._new.spec.observation_specs[j]
            before = _feature_shape(old.images[str(i)], self._old.spec.observation_specs[i].shape)
            now = _feature_shape(new.images[str(j)], sensor.shape)
            if part.get(f"images.{j}.stack.0.weight") is not None:
                part.spread(f"images.{j}.stack.0.weight", 1, channels)
                channels = Places.by_position(before[0], now[0])
            cells = cell_places(sensor, before[1:], now[1:])
            part.spread(f"images.{j}.dense.weight", 1, channels.of(cells))
        if not (lists := self._inputs.entity_lists()):
            part.renew("entities.")
            return
        part.renumber("entities.embeddings.", {i: j for i, (j, _) in lists.items()})
        if old.widths and new.widths:
            part.spread("entities.context.weight", 1, self._inputs.columns())
        else:
            part.renew("entities.context.")
        context = Places.by_position(*(EMBEDDING_SIZE * bool(x.widths) for x in (old, new)))
        for j, columns in lists.values():
            part.spread(f"entities.embeddings.{j}.weight", 1, context.then(columns))

    def _compact_encoder(self, encoder: CompactEncoder, part: _Part) -> None:
        before, now = self._old.normalizer.sensors, self._new.normalizer.sensors
        encoded = {i: each for i, each in self._kept.items() if str(each[0]) in encoder.encoders}
        part.renumber("encoders.", {i: j for i, (j, _) in encoded.items()})
        for i, (j, places) in encoded.items():
            if now[j].kind == "buffer":
                part.spread(f"encoders.{j}.first.weight", 1, places.then(Places.by_position(1, 1)))
                continue
            if now[j].kind == "image":
                sensor = self._new.spec.observation_specs[j]
                cells = cell_places(sensor, before[i].shape[1:], now[j].shape[1:])
            else:
                cells, places = places, Places.by_position(2, 2)
            if isinstance(board := encoder.encoders[str(j)], BoardEncoder):
                part.spread(f"encoders.{j}.patterns.weight", 1, places)
                places = Places.by_position(*2 * [board.cells.out_channels])
            part.spread(f"encoders.{j}.dense.weight", 1, places.of(cells))

    def _body(self, body: Body, part: _Part) -> None:
        """With a goal sensor, the last layer's weights are generated from the goal."""
        old, goals, encoding = (
            self._old.body,
            self._inputs.columns(goals_only=True),
            self._inputs.encoding(),
        )
        last = f"layers.{min(len(old.layers), len(body.layers))}."
        if old.hyper is not None and not goals.size and (generated := part.take("hyper.")):
            hyper = HyperLayer(old.hyper.inputs, old.hyper.width, len(goals.where))
            hyper.requires_grad_(False).load_state_dict(generated)
            weights = hyper.generator(layer_norm(hyper.goal_layers(torch.zeros(len(goals.where)))))
            part.set(f"{last}weight", weights.view(hyper.inputs, -1).T)
            part.set(f"{last}bias", hyper.bias)
        if part.get("layers.0.weight") is None:
            self._generated_inputs(part, "hyper.", encoding)
        part.spread("layers.0.weight", 1, encoding)
        if len(goals.where):
            part.spread("hyper.goal_layers.0.weight", 1, goals)
        elif body.hyper is not None and (layer := part.take(last)):
            part.renew("hyper.")
            part.set("hyper.generator.weight", torch.zeros(body.hyper.generator.weight.shape))
            part.set("hyper.generator.bias", layer["weight"].T.flatten())
            part.set("hyper.bias", layer["bias"])

    def _generated_inputs(self, part: _Part, hyper: str, inputs: Places) -> None:
        width = self._new.settings.hidden_units
        for name in "weight", "bias":
            part.spread(f"{hyper}generator.{name}", 0, inputs.of(Places.by_position(width, width)))

    def _action_model(self, model: ActionModel, part: _Part) -> None:
        """A new choice's logit is the mean of its branch's familiar ones, less a margin."""
        continuous, choices = self.change.continuous, self.change.choices
        for name in "mean.weight", "mean.bias", "log_sigma", "log_sigma.weight", "log_sigma.bias":
            part.spread(f"gaussian.{name}", 0, continuous)
        name = "gaussian.log_sigma.bias" if model.conditional_sigma else "gaussian.log_sigma"
        if (log_sigma := part.get(name)) is not None and len(log_sigma) == continuous.size:
            log_sigma[continuous.added] = math.log(_NEW_DEVIATION * (1 if model.squash else 3))
        for name in "weight", "bias":
            part.spread(f"branches.linear.{name}", 0, choices)
            if (rows := part.get(f"branches.linear.{name}")) is None or len(rows) != choices.size:
                continue
            for familiar, new in self.change.new_choices():
                margin = math.log(len(new) / _NEW_CHOICES_SHARE) if name == "bias" else 0.0
                rows[new] = rows[familiar].mean(0) - margin

    def _state_and_action(self, part: _Part, name: str, state: Places) -> None:
        """For a layer that reads choices one-hot on axis 1. A new one acts as its branch's mean."""
        inputs = state.then(self.change.continuous).then(self.change.choices)
        part.spread(name, 1, inputs)
        if (weight := part.get(name)) is not None and weight.shape[1] == inputs.size:
            choices = weight[:, inputs.size - self.change.choices.size :]
            for familiar, new in self.change.new_choices():
                choices[:, new] = choices[:, familiar].mean(1, keepdim=True)

    def _critics(self, critics: Critics, part: _Part) -> None:
        encoding, traces = self._inputs.encoding(), self._inputs.traces()
        present = encoding.where[: len(encoding.where) - len(traces.where)]
        self._state_and_action(
            part, "layers.0.weight", Places(present, encoding.size - traces.size)
        )
        part.spread("traces", 1, traces)
        for name, weight in part.take("").items():  # continuous actions have two, and choices one
            if len(weight) < critics.count:
                weight = torch.cat([weight, weight * (1 + _TWIN_NOISE * torch.randn_like(weight))])
            part.set(name, weight[: critics.count])

    def _twin_q(self, twins: TwinQ, part: _Part) -> None:
        """A new choice starts at the mean value of all earlier ones."""
        part.spread("first.weight", 1, self._inputs.encoding())
        part.spread("action_weight", 1, self.change.continuous)
        for i in range(len(twins.hypers)):
            part.spread(
                f"hypers.{i}.goal_layers.0.weight", 1, self._inputs.columns(goals_only=True)
            )
            if twins.first is None:
                inputs = self._inputs.encoding().then(self.change.continuous)
                self._generated_inputs(part, f"hypers.{i}.", inputs)
        before, now = (p.spec.action_spec.discrete_branches or (1,) for p in (self._old, self._new))
        real = torch.arange(max(before)) < torch.tensor(before).unsqueeze(1)
        for name, weight in part.take("heads.").items():
            old = weight.reshape(*weight.shape[:2], -1, len(before), max(before))
            new = old[..., real].mean(3)[..., None, None].repeat(1, 1, 1, len(now), max(now))
            for i, j in self.change.kept_branches.items():
                kept = min(before[i], now[j])
                new[..., j, :kept] = old[..., i, :kept]
            part.set(f"heads.{name}", new.flatten(2))

    def _temperatures(self, old: Tensor, part: _Part) -> None:
        """One for all continuous actions may come first. A new one starts at the others' mean."""
        branches, size = self.change.branches, len(part.fresh["log_alpha"])
        first = Places.by_position(len(old) - len(branches.where), size - branches.size)
        places = first.then(branches)
        part.set("log_alpha", places.spread(old, 0).masked_fill(places.added, old.mean()))


def _feature_shape(encoder: nn.Module, image: tuple[int, ...]) -> tuple[int, ...]:
    """Of what an `ImageEncoder`'s convolutions give."""
    device = next(encoder.parameters()).device
    with torch.no_grad():
        return tuple(
            encoder.get_submodule("stack")(torch.zeros(1, *image, device=device)).shape[1:]
        )


def _shape(tensor: Tensor | None) -> str:
    return "absent" if tensor is None else str(list(tensor.shape))
