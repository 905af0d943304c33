"""Finds and opens recordings, and reads .demo files from the earliest layout on."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.codec import ImageOrder, read_action_spec
from envbridge_protos.codec.behavior import read_action_descriptions
from envbridge_protos.codec.framing import DELIMITED
from envbridge_protos.demos import godot
from envbridge_protos.demos.layout import API_VERSION, HEADER_BYTES, SUFFIX, DemoError, messages
from envbridge_protos.demos.observations import first_unreadable, read_observations
from envbridge_protos.demos.recording import DemoRecording
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.specs import ActionSpec, BehaviorSpec

_Pair = pb.AgentInfoActionPairProto
_STORED_ACTIONS = 4  # the field of AgentInfoProto that held them before late 2019
_LARGEST_CHOICE = 2**16
_INT32 = 2**31
_FIRST_BYTES = 256


def find_demos(path: Path | str) -> list[Path]:
    """The file itself, or the recordings directly inside the folder, by name."""
    path = Path(path)
    try:
        if not path.is_dir():
            return [path]
        found = sorted(filter(_is_recording, path.iterdir()))
    except OSError as error:
        raise DemoError(f"Cannot read {path}: {error.strerror}.") from None
    if not found:
        raise DemoError(
            f"{path} holds no {SUFFIX} files or Godot recordings. Subfolders are not searched."
        )
    return found


def _is_recording(file: Path) -> bool:
    # macOS leaves a "._" twin of each file on other systems' disks.
    if file.name.startswith("._") or not file.is_file():
        return False
    if file.suffix.lower() == godot.SUFFIX:  # a project has other JSON too
        with file.open("rb") as opened:
            return godot.looks_like_godot(opened.read(_FIRST_BYTES))
    return file.suffix.lower() == SUFFIX


def read_demo(path: Path | str, image_order: ImageOrder | None = None) -> DemoRecording:
    """`image_order` is that of uncompressed images declared as (C, H, W). None works it out."""
    recording = salvage_demo(path, image_order)
    if recording.damage:
        raise DemoError(f"{path}: {recording.damage[0]}")
    return recording


def salvage_demo(path: Path | str, image_order: ImageOrder | None = None) -> DemoRecording:
    """The records before the first that cannot be read. Raises only if the header cannot be."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(_FIRST_BYTES)
            # The plugin saves under any name that it is given.
            is_godot = path.suffix.lower() == godot.SUFFIX or godot.looks_like_godot(data)
            data += file.read(godot.MOST_BYTES if is_godot else -1)
    except OSError as error:
        raise DemoError(
            f"Cannot read {path}: {error.strerror}. Give the path of a recording; a relative "
            f"one starts at {Path.cwd()}."
        ) from None
    if data.startswith(b"version https://git-lfs"):
        raise DemoError(f"{path} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if is_godot:
        return godot.read_godot(path, data)
    try:
        return _read(path, data, image_order)
    except (DecodeError, UnicodeDecodeError):
        raise DemoError(
            f"{path} is not a {SUFFIX} recording, or is damaged. Copy or record it again."
        ) from None
    except ProtocolError as error:
        raise DemoError(f"{path}: {error}") from None


def _read(path: Path, data: bytes, image_order: ImageOrder | None) -> DemoRecording:
    meta = pb.DemonstrationMetaProto.FromString(next(messages(data[:HEADER_BYTES]), (b"", 0))[0])
    body = messages(data, HEADER_BYTES)
    brain = pb.BrainParametersProto.FromString(next(body, (b"", 0))[0])
    if not brain.brain_name or meta.number_steps < 0:
        raise DecodeError
    if not 0 <= meta.api_version <= API_VERSION:
        raise ProtocolError(f"it has version {meta.api_version} of the format. Upgrade envbridge.")

    closed = meta.number_steps > 0 or meta.number_episodes > 0
    records = list(islice(body, meta.number_steps if closed else None))
    damage = []
    if len(records) < meta.number_steps:
        damage.append(
            f"it ends after {len(records):,} of its {meta.number_steps:,} records. Copy it again."
        )
    while not closed and records and not records[-1][0]:  # A crash can leave a tail of zeros.
        records.pop()
    if not records and not damage:
        damage.append("it holds no records. Let the agent play while it is being recorded.")

    declared = read_action_spec(brain)
    bare = bool(records) and not _is_pair(records[0][0])
    pairs, fault = _parse([record for record, _ in records], bare, declared)
    infos = [pair.agent_info for pair in pairs]
    try:
        sensors, obs = read_observations(path, brain.brain_name, infos, image_order)
    except ProtocolError as error:
        fault, whole = str(error), first_unreadable(brain.brain_name, infos)
        del pairs[whole:], infos[whole:]
        sensors, obs = read_observations(path, brain.brain_name, infos, image_order)
    if fault:
        damage.append(f"record {len(pairs) + 1:,} of {len(records):,} cannot be read. {fault}")
    actions = _read_actions([pair.action_info for pair in pairs], declared)
    action_spec = _complete(declared, actions)
    done = np.array([info.done for info in infos], bool)
    # Unity's recorder writes the action that led to a state, and a trailer. Files without one
    # came from a converter or ML-Agents' Python writer, and hold the action taken in the state.
    has_trailer = bool(records) and records[-1][1] < len(data)
    return DemoRecording(
        path=path,
        behavior=brain.brain_name,
        spec=BehaviorSpec(sensors, action_spec),
        obs=obs,
        reward=np.array([info.reward for info in infos], np.float32),
        group_reward=np.array([info.group_reward for info in infos], np.float32),
        done=done,
        interrupted=done & np.array([info.max_step_reached for info in infos], bool),
        forbidden=_read_masks(infos),
        stored_actions=actions,
        stores_previous_action=has_trailer or bare or not closed,
        branches_guessed=action_spec.discrete_branches != declared.discrete_branches,
        closed=closed,
        action_descriptions=read_action_descriptions(brain),
        damage=tuple(damage),
    )


def _parse(records: Sequence[bytes], bare: bool, declared: ActionSpec) -> tuple[list[_Pair], str]:
    """The records before the first that is damaged or unlike the others, and its fault."""
    pairs: list[_Pair] = []
    widths: dict[str, int] = {}
    try:
        for record in records:
            pair = (_from_bare if bare else _Pair.FromString)(record)
            _check_record(pair, widths, declared)
            pairs.append(pair)
    except (DecodeError, UnicodeDecodeError):
        return pairs, "It is damaged. Copy or record the file again."
    except ProtocolError as error:
        return pairs, str(error)
    return pairs, ""


def _check_record(pair: _Pair, widths: dict[str, int], declared: ActionSpec) -> None:
    """`widths` holds the lengths that earlier records have set. An empty field fits any."""
    action = pair.action_info
    joined = action.vector_actions_deprecated
    is_joined = not action.continuous_actions and not action.discrete_actions
    for what, width in (
        ("continuous actions", len(action.continuous_actions)),
        ("discrete actions", len(action.discrete_actions)),
        ("actions", len(joined) * is_joined),
        ("mask values", len(pair.agent_info.action_mask)),
    ):
        if width and widths.setdefault(what, width) != width:
            raise ProtocolError(
                f"It has {width} {what}, and those before it {widths[what]}. Record the file again."
            )
    for branch, value in enumerate(joined[declared.continuous_size :] if is_joined else ()):
        if not abs(value) < _INT32:  # These are stored as floats.
            raise ProtocolError(f"Discrete branch {branch} holds {value:g}. Record the file again.")


def _is_pair(record: bytes) -> bool:
    try:
        return len(_Pair.FromString(record).agent_info.observations) > 0
    except DecodeError:
        return False


def _from_bare(record: bytes) -> _Pair:
    info = pb.AgentInfoProto.FromString(record)
    if not info.observations:
        raise ProtocolError(
            "It holds no observations: the file is damaged, or older than ML-Agents 0.11. "
            "Record it again."
        )
    pair = _Pair(agent_info=info)
    fields = UnknownFieldSet(info)
    for field in (fields[index] for index in range(len(fields))):
        if (field.field_number, field.wire_type) == (_STORED_ACTIONS, DELIMITED):
            values = np.frombuffer(field.data, "<f4", len(field.data) // 4)
            pair.action_info.vector_actions_deprecated.extend(values.tolist())
    return pair


def _read_actions(actions: Sequence[pb.AgentActionProto], declared: ActionSpec) -> ActionBuffers:
    continuous: list[Sequence[float]] = [action.continuous_actions for action in actions]
    discrete: list[Sequence[float]] = [action.discrete_actions for action in actions]
    if not any(continuous) and not any(discrete):
        cut = declared.continuous_size
        continuous = [action.vector_actions_deprecated[:cut] for action in actions]
        discrete = [action.vector_actions_deprecated[cut:] for action in actions]
    return ActionBuffers(
        _table(continuous, declared.continuous_size), _table(discrete, declared.discrete_size)
    )


def _read_masks(infos: Sequence[pb.AgentInfoProto]) -> NDArray[np.bool_]:
    return _table([info.action_mask for info in infos], 0).astype(np.bool_)


def _table(rows: Sequence[Sequence[float]], usual_width: int) -> NDArray[np.float64]:
    """Empty rows become zeros."""
    table = np.zeros((len(rows), max(map(len, rows), default=0) or usual_width))
    for index, row in enumerate(rows):
        if row:
            table[index, : len(row)] = row[:]
    return table


def _complete(declared: ActionSpec, actions: ActionBuffers) -> ActionSpec:
    """Unity's header leaves out actuator components, though the records hold their actions."""
    branches = declared.discrete_branches
    if actions.discrete.shape[1] != len(branches):
        plausible = np.where(actions.discrete < _LARGEST_CHOICE, actions.discrete, 0)
        branches = tuple((plausible.max(0, initial=0) + 1).tolist())
    return ActionSpec(actions.continuous.shape[1], branches)
