"""Where a policy's earlier inputs lie after its game has changed, once they are encoded."""

from torch import Tensor

from envbridge_trainer.data import patch_side
from envbridge_trainer.networks import Policy
from envbridge_trainer.networks.compact import BoardEncoder, CompactEncoder
from envbridge_trainer.networks.matching import Change, Places, block_places
from envbridge_trainer.networks.traces import Traces


class InputPlaces:
    def __init__(self, old: Policy, new: Policy) -> None:
        self._old, self._new = old, new
        self.change = change = Change(old.spec, new.spec, _gradations(old))
        before, now = old.spec.observation_specs, new.spec.observation_specs
        # As `Change.sensors`, for those whose weights carry over.
        self.kept = {
            i: (j, places)
            for i, (j, places) in change.sensors.items()
            if "empty" not in (before[i].kind, now[j].kind)
        }
        if not new.compact and old.settings.vis_encode_type != new.settings.vis_encode_type:
            self._drop_images()
        if old.compact and new.compact:
            self._check_boards()
            self._keep_keypoints_and_traces()

    def _drop_images(self) -> None:
        """A new image may be too small for the earlier kind of encoder, which all images share."""
        images = [i for i in self.kept if self._old.spec.observation_specs[i].kind == "image"]
        if images and not self.change.is_identity:
            self.kept = {i: each for i, each in self.kept.items() if i not in images}
            self.change.notes.append("vis_encode_type has changed, so it must learn to see again.")

    def _check_boards(self) -> None:
        """A sensor's shape decides whether it is read as a board, so a change can alter that."""
        before, now = _boards(self._old), _boards(self._new)
        for i, (j, places) in list(self.kept.items()):
            name, is_vector = (
                self.change.labels[j],
                self._new.spec.observation_specs[j].kind == "vector",
            )
            if (i in before) != (j in now):
                del self.kept[i]
                self.change.notes.append(
                    f"{name} is {'now' if j in now else 'no longer'} read as a game board, so it "
                    "must learn to read it again."
                )
            elif j in now and is_vector and places.added.any():
                self.change.notes.append(
                    f"{name} is read as a game board, so its new values count as cells at once, "
                    "and it may play worse at first. Put other values in a sensor of their own."
                )

    def _keep_keypoints_and_traces(self) -> None:
        """A compact network has these as further sensors."""
        before, now = (
            {
                image: len(sensors) + number
                for number, image in enumerate(
                    i for i, x in enumerate(sensors) if x.kind == "image"
                )
            }
            for sensors in (self._old.spec.observation_specs, self._new.spec.observation_specs)
        )
        for i in before.keys() & self.kept.keys():
            j, channels = self.kept[i]
            sides = patch_side(len(channels.where)), patch_side(channels.size)
            side = Places.by_position(*sides, (sides[1] - sides[0]) // 2)
            each = channels.of(side.of(side)).then(Places.by_position(2, 2))
            self.kept[before[i]] = now[j], channels.of(each)
        if self._old.traces and self._new.traces:
            last = len(self._new.normalizer.sensors)
            self.kept[len(self._old.normalizer.sensors)] = last, self.traces()

    def traces(self) -> Places:
        def sizes(traces: Traces | None) -> dict[int, int]:
            return dict(zip(traces.sensors, traces.sizes, strict=True)) if traces else {}

        values = block_places(sizes(self._old.traces), sizes(self._new.traces), self.kept)
        return values.then(values)

    def columns(self, goals_only: bool = False) -> Places:
        """Of the encoded sensors that lie side by side."""
        old, new = self._old.body.sensors, self._new.body.sensors
        before, now = (
            {i: width for i, width in each.widths.items() if i in each.goals or not goals_only}
            for each in (old, new)
        )
        sensors = self._old.spec.observation_specs
        encoded = {i for i, sensor in enumerate(sensors) if sensor.kind != "vector"}
        encoded |= _boards(self._old)
        kept = {i: (j, None if i in encoded else places) for i, (j, places) in self.kept.items()}
        return block_places(before, now, kept)

    def encoding(self) -> Places:
        """`columns`, and then the summary of all entity lists, or a blank."""
        old, new, columns = self._old.body.sensors, self._new.body.sensors, self.columns()
        rest = old.output_size - len(columns.where), new.output_size - columns.size
        shift = 0 if rest[0] == rest[1] and (rest[0] == 1 or self.entity_lists()) else rest[1]
        return columns.then(Places.by_position(*rest, shift))

    def entity_lists(self) -> dict[int, tuple[int, Places]]:
        """As `kept`, but numbered among the entity lists."""
        before, now = (
            [i for i, sensor in enumerate(policy.spec.observation_specs) if sensor.kind == "buffer"]
            for policy in (self._old, self._new)
        )
        kept = self.kept.items()
        return {before.index(i): (now.index(j), places) for i, (j, places) in kept if i in before}


def _boards(policy: Policy) -> set[int]:
    sensors = policy.body.sensors
    encoders = sensors.encoders.items() if isinstance(sensors, CompactEncoder) else ()
    return {int(i) for i, each in encoders if isinstance(each, BoardEncoder)}


def _gradations(policy: Policy) -> dict[int, Tensor]:
    """For each normalized value: how much less it varied than a flag of its mean would have."""
    state = policy.normalizer.state_dict()
    return {
        i: (mean * (1 - mean) - state[f"{i}.scale"] ** -2).abs()
        for i in range(len(policy.spec.observation_specs))
        if (mean := state.get(f"{i}.mean")) is not None
    }
