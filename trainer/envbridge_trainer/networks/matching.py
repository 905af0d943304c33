"""Finds a changed game's earlier sensors and actions among its present ones.

Names decide where the engine gives them, and otherwise the order does. Each assumption becomes a
sentence for the user.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from envbridge_protos.specs import BehaviorSpec, NamedActions, ObservationSpec, action_names

_STACK = re.compile(r"StackingSensor_size([1-9]\d{0,5})_")
_SMALLEST_CAMERA = 20  # pixels a side; a smaller image is taken for a grid


class Places(NamedTuple):
    """Where each earlier value is among the `size` present ones. Several may share a place."""

    where: Tensor  # -1 for a value that is gone
    size: int

    @staticmethod
    def by_position(before: int, now: int, shift: int = 0) -> "Places":
        where = torch.arange(before) + shift
        return Places(where.masked_fill((where < 0) | (where >= now), -1), now)

    @staticmethod
    def stretched(before: int, now: int) -> "Places":
        """The nearest of `now` cells that cover the same range."""
        return Places((2 * torch.arange(before) + 1) * now // (2 * before), now)

    @property
    def added(self) -> Tensor:
        """[size], true for the values that are new."""
        return ~torch.isin(torch.arange(self.size), self.where)

    @property
    def is_identity(self) -> bool:
        return torch.equal(self.where, torch.arange(self.size))

    def then(self, following: "Places") -> "Places":
        """These values, followed by others."""
        moved = torch.where(following.where < 0, -1, following.where + self.size)
        return Places(torch.cat([self.where, moved]), self.size + following.size)

    def of(self, inner: "Places") -> "Places":
        """A flat table with these rows, each of which has the `inner` columns."""
        rows, columns = self.where.unsqueeze(1), inner.where
        where = torch.where((rows < 0) | (columns < 0), -1, rows * inner.size + columns)
        return Places(where.flatten(), self.size * inner.size)

    def spread(self, weights: Tensor, axis: int) -> Tensor:
        """New values get zeros, and those that share a place are summed."""
        kept = (self.where >= 0).nonzero()[:, 0]
        shape = [*weights.shape[:axis], self.size, *weights.shape[axis + 1 :]]
        moved = weights.new_zeros(shape)
        return moved.index_add_(axis, self.where[kept], weights.index_select(axis, kept))


def block_places(
    before: Mapping[int, int], now: Mapping[int, int], kept: Mapping[int, tuple[int, Places | None]]
) -> Places:
    """For blocks of these widths, side by side.

    `kept` gives an earlier block's present number, and its values' places if they have moved.
    """
    starts, size = {}, 0
    for block, width in now.items():
        starts[block], size = size, size + width
    parts = [torch.zeros(0, dtype=torch.int64)]
    for block, width in before.items():
        target, inner = kept.get(block, (-1, None))
        if target in now:
            where = (inner or Places.by_position(width, now[target])).where
            parts.append(torch.where(where < 0, -1, where + starts[target]))
        else:
            parts.append(torch.full((width,), -1))
    return Places(torch.cat(parts), size)


def stacked_frames(sensor: ObservationSpec) -> int:
    """How many frames a sensor holds, oldest first. Unity tells only in its name."""
    match = _STACK.match(sensor.name)
    return int(match[1]) if match and _length(sensor) % int(match[1]) == 0 else 1


def cell_places(sensor: ObservationSpec, before: Sequence[int], now: Sequence[int]) -> Places:
    """For an image's rows and columns. A grid keeps its cells' size, and a camera its view."""
    rows, columns = (
        Places.by_position(a, b, int((b - a) / 2)) if _is_grid(sensor) else Places.stretched(a, b)
        for a, b in zip(before, now, strict=True)
    )
    return rows.of(columns)


class Change:
    """How one behavior's sensors and actions have changed."""

    def __init__(
        self, old: BehaviorSpec, new: BehaviorSpec, gradations: Mapping[int, Tensor] | None = None
    ) -> None:
        """`gradations` has, for each value of an earlier vector, how far it was from a flag."""
        self.old, self.new = old, new
        self.notes: list[str] = []
        self.labels = _labels(new.observation_specs)  # the present sensors, as the notes name them
        # For each earlier sensor that is kept: its present number, and the places of a vector's
        # values, an entity's columns or an image's channels.
        self.sensors: dict[int, tuple[int, Places]] = {}
        self._match_sensors(gradations or {})
        self.continuous = self._match_actions(is_choice=False)
        self.branches = self._match_actions(is_choice=True)
        before, now = (dict(enumerate(spec.action_spec.discrete_branches)) for spec in (old, new))
        self.kept_branches = {i: j for i, j in enumerate(self.branches.where.tolist()) if j >= 0}
        kept = {i: (j, None) for i, j in self.kept_branches.items()}
        self.choices = block_places(before, now, kept)

    @property
    def is_identity(self) -> bool:
        """Whether everything is where it was, though perhaps under another name."""
        before, now = (
            [(sensor.shape, sensor.observation_type) for sensor in spec.observation_specs]
            for spec in (self.old, self.new)
        )
        return (
            before == now
            and self.old.action_spec == self.new.action_spec
            and [j for j, _ in self.sensors.values()] == list(range(len(now)))
            and all(each.is_identity for each in self._all_places())
        )

    @property
    def takes_away(self) -> bool:
        lost = len(self.sensors) < len(self.old.observation_specs)
        return lost or any((each.where < 0).any() for each in self._all_places())

    def new_choices(self) -> list[tuple[list[int], list[int]]]:
        """For each branch that has them: its familiar choices and its new ones, as logits' numbers.

        A new branch's first choice counts as familiar, since it is taken to do nothing.
        """
        found, added, start = [], self.choices.added.tolist(), 0
        for size in self.new.action_spec.discrete_branches:
            if new := [i for i in range(start + 1, start + size) if added[i]]:
                found.append((list(range(start, new[0])), new))
            start += size
        return found

    def _all_places(self) -> list[Places]:
        return [self.continuous, self.choices, *(places for _, places in self.sensors.values())]

    def _match_sensors(self, gradations: Mapping[int, Tensor]) -> None:
        before, now = self.old.observation_specs, self.new.observation_specs
        pairs: dict[int, int] = {}

        def pair_by(key: Callable[[ObservationSpec], Hashable]) -> None:
            left = _grouped({i: key(s) for i, s in enumerate(before) if i not in pairs})
            right = _grouped({j: key(s) for j, s in enumerate(now) if j not in pairs.values()})
            for name in left.keys() & right.keys():
                shapes = {i: before[i].shape for i in left[name]}
                pairs.update(_in_order(shapes, {j: now[j].shape for j in right[name]}))

        pair_by(lambda sensor: (_name(sensor), len(sensor.shape), sensor.observation_type))
        pair_by(lambda sensor: (_name(sensor), len(sensor.shape)))
        pair_by(lambda sensor: sensor.shape)
        if not pairs:
            pair_by(lambda sensor: len(sensor.shape))

        old_names, new_names = _labels(before), self.labels
        for i, j in sorted(pairs.items()):
            if old_names[i] != new_names[j] and len({*old_names}) + len({*new_names}) > 2:
                self.notes.append(f"{new_names[j]} is taken to be the earlier {old_names[i]}.")
            places = self._match_values(before[i], now[j], new_names[j], gradations.get(i))
            self.sensors[i] = j, places
        self.notes += [f"{x} is gone." for i, x in enumerate(old_names) if i not in pairs]
        self.notes += [f"{x} is new." for j, x in enumerate(new_names) if j not in pairs.values()]

    def _match_values(
        self, old: ObservationSpec, new: ObservationSpec, name: str, gradation: Tensor | None
    ) -> Places:
        if len(new.shape) == 2 and old.shape[0] != new.shape[0]:
            self.notes.append(f"{name} holds up to {new.shape[0]} entities, not {old.shape[0]}.")
        if len(new.shape) == 3 and old.shape[1:] != new.shape[1:]:
            same = "cells of the same size, around" if _is_grid(new) else "the same view, with"
            self.notes.append(
                f"{name} is {new.shape[2]} by {new.shape[1]}, not {old.shape[2]} by "
                f"{old.shape[1]}. It is taken to show {same} the same center."
            )
        frames_before, frames = stacked_frames(old), stacked_frames(new)
        if frames != frames_before:
            self.notes.append(f"{name} stacks {frames} frames, not {frames_before}.")
        # The newest frame stays last, and the oldest one that is left stands in for older ones.
        stack = Places((torch.arange(frames_before) + frames - frames_before).clamp(min=0), frames)
        before, now = _length(old) // frames_before, _length(new) // frames
        if before == now:
            return stack.of(Places.by_position(before, now))
        if len(new.shape) == 1 and before and now and (rays := self._rays(new, before, gradation)):
            self.notes.append(f"{name} {rays[1]}")
            return stack.of(rays[0])
        what = ("values", "values for each entity", "channels")[len(new.shape) - 1]
        self.notes.append(f"{name} {_resized(before, now, what)}")
        return stack.of(Places.by_position(before, now))

    def _rays(
        self, sensor: ObservationSpec, before: int, gradation: Tensor | None
    ) -> tuple[Places, str] | None:
        now = sensor.shape[0] // stacked_frames(sensor)
        if "RayPerception" in sensor.name:
            return _unity_rays(before, now, gradation)
        has_names = isinstance(self.new.action_spec, NamedActions)  # as a Godot game has
        if has_names and re.search(r"(?<![a-z])ray", sensor.name, re.IGNORECASE):
            said = (
                f"has {now} rays, not {before}. They are taken to cover the same angle, in order."
            )
            return Places.stretched(before, now), said
        return None

    def _match_actions(self, is_choice: bool) -> Places:
        """The places of the continuous actions, or of the branches."""
        before, now = (_actions(spec, is_choice) for spec in (self.old, self.new))
        names = ({x.name for x in action_names(spec.action_spec)} for spec in (self.old, self.new))
        shared = set.intersection(*names) - {""}
        pairs: dict[int, int] = {}
        left, right = (_grouped({k: x.name for k, x in side.items()}) for side in (before, now))
        for name in shared & left.keys() & right.keys():
            pairs |= dict(zip(left[name], right[name], strict=False))
        # The others may have been renamed, or have no names.
        gone, new = (
            {k: x.size for k, x in side.items() if x.name not in shared} for side in (before, now)
        )
        if not shared or list(gone.values()) == list(new.values()):
            pairs |= _in_order(gone, new)

        for i, j in pairs.items():
            was, kept = before[i], now[j]
            if was.label != kept.label and was.name:
                self.notes.append(f"{kept.label} is taken to be the earlier {was.label}.")
            if was.size != kept.size:
                self.notes.append(f"{kept.label} {_resized(was.size, kept.size, 'choices')}")
        idle = "Its choice 0 is" if is_choice else "A value of 0 is"
        self.notes += [
            f"{x.label} {'is' if x.name else 'is taken to be'} gone."
            for i, x in before.items()
            if i not in pairs
        ] + [
            f"{x.label} {'is' if x.name else 'is taken to be'} new. {idle} taken to do nothing."
            for j, x in now.items()
            if j not in pairs.values()
        ]
        where = [pairs.get(i, -1) for i in range(len(before))]
        return Places(torch.tensor(where, dtype=torch.int64), len(now))


class _Action(NamedTuple):
    name: str  # empty if the engine gives none
    label: str
    size: int  # a branch's choices, or 1


def _actions(spec: BehaviorSpec, is_choice: bool) -> dict[int, _Action]:
    """The continuous actions or the branches, by their number, in the game's own order."""
    sizes = spec.action_spec.discrete_branches
    sizes = sizes if is_choice else (1,) * spec.action_spec.continuous_size
    named = [each for each in action_names(spec.action_spec) if each.is_choice == is_choice]
    groups, actions = _grouped({each.column: each.name for each in named}), {}
    for name, _, column in named:
        label = f"{'discrete branch' if is_choice else 'continuous action'} {column}"
        if name:
            label = repr(name) + f"[{groups[name].index(column)}]" * (len(groups[name]) > 1)
        actions[column] = _Action(name, label, sizes[column])
    return actions


def _unity_rays(before: int, now: int, gradation: Tensor | None) -> tuple[Places, str] | None:
    """Each ray has a flag for each tag, a flag for a miss, and a distance.

    The middle ray comes first, and then a pair for each angle, outwards.
    """
    readings = []
    for rays in range(1, before // 2 + 1, 2):
        size, rest = divmod(before, rays)
        # If the earlier values are known, they show which of them were flags.
        flags = None if gradation is None or rest else gradation[-before:].view(rays, size)[:, :-1]
        misfit = 0.0 if flags is None else round(flags.mean().item() / 0.005)
        if not rest and now % size == 0 and now // size % 2:
            readings.append((misfit, abs(now // size - rays) // 2, rays, size, now // size, size))
        elif not rest and now % rays == 0 and now // rays >= 2:
            readings.append((misfit, abs(now // rays - size), rays, size, rays, now // rays))
    if not readings:
        return None
    *_, rays, size, new_rays, new_size = min(readings)
    if rays == new_rays:
        values = Places.by_position(size - 2, new_size - 2).then(Places.by_position(2, 2))
        said = f"is taken to have {rays} rays. It {_resized(size - 2, new_size - 2, 'tags')}"
        return Places.by_position(rays, rays).of(values), said
    ray = torch.arange(rays)
    pair = ((ray + 1) // 2 * (new_rays // 2) / max(1, rays // 2)).round().long()
    said = (
        f"is taken to have {new_rays // 2} Rays Per Direction, not {rays // 2}, with the same Max "
        "Ray Degrees and with Alternating Ray Order."
    )
    angles = Places((2 * pair - ray % 2).clamp(min=0), new_rays)
    return angles.of(Places.by_position(size, size)), said


def _in_order(before: Mapping[int, Hashable], now: Mapping[int, Hashable]) -> dict[int, int]:
    """Pairs things of no name by their sizes, if some were only added or removed, else in turn."""
    if len(before) > len(now):
        return {i: j for j, i in _in_order(now, before).items()}
    rest = iter(now)
    found = {i: next((j for j in rest if now[j] == size), -1) for i, size in before.items()}
    return dict(zip(before, now, strict=False)) if -1 in found.values() else found


def _grouped(keys: Mapping[int, Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for number, key in keys.items():
        groups[key].append(number)
    return dict(groups)


def _resized(before: int, now: int, what: str) -> str:
    count = abs(now - before)
    which = "The last is" if count == 1 else f"The last {count} are"
    return (
        f"has {now} {what}, not {before}. {which} taken to be {'new' if now > before else 'gone'}."
    )


def _name(sensor: ObservationSpec) -> str:
    """Without the sizes that Unity writes into it."""
    return re.sub(r"^VectorSensor_size\d+$", "VectorSensor", _STACK.sub("", sensor.name))


def _labels(sensors: Iterable[ObservationSpec]) -> list[str]:
    names = [_name(sensor) for sensor in sensors]
    return [
        repr(name)
        if name and names.count(name) == 1
        else f"sensor {i} {name!r}".removesuffix(" ''")
        for i, name in enumerate(names)
    ]


def _length(sensor: ObservationSpec) -> int:
    """Of the axis along which Unity stacks frames."""
    return sensor.shape[1 if len(sensor.shape) == 2 else 0]


def _is_grid(sensor: ObservationSpec) -> bool:
    return "grid" in sensor.name.lower() or min(sensor.shape[1:]) < _SMALLEST_CAMERA
