"""The checkpoint format: one safetensors file, with JSON in its header."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.data import Array
from envbridge_trainer.storage.atomic import describe_failure, wait_until_readable, write_atomically

FORMAT_VERSION = 1


class DamagedCheckpointError(EnvbridgeError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The checkpoint {path} is damaged or not a checkpoint ({cause}).")


class HeldCheckpointError(EnvbridgeError):
    """The file may well be whole, so a resume must not pass over it."""


class CheckpointInfo(BaseModel, frozen=True, protected_namespaces=()):
    behavior: str
    step: int
    trainer_type: str
    reward_signals: list[str]
    model_format: dict[str, Any]  # the kind of ONNX that its game can load
    blueprint: dict[str, Any]  # see `Policy.from_blueprint`

    serial: int = 0  # orders a behavior's saves; steps cannot, since a resume may go back
    created: float = 0.0  # Unix time
    reward: float | None = None
    interim: bool = False  # the next save replaces it, and `keep_checkpoints` does not count it
    ships_best: bool = False  # `<Behavior>.onnx` is the best checkpoint's model, not the latest's
    level: str = ""  # of difficulty, if `envbridge levels` made it
    run_state: dict[str, Any] = {}  # shared by all behaviors: the seed, lessons and self-play
    progress: dict[str, Any] = {}  # the behavior's own counters and scores
    environment: dict[str, Any] = {}  # the config's sections that are sent to games

    @property
    def title(self) -> str:
        return f"{self.behavior}_{self.level}" if self.level else self.behavior


@dataclass(frozen=True)
class Checkpoint:
    """Tensors are named `policy.…`, `critic.…`, `optimizer.…` and so on."""

    info: CheckpointInfo
    tensors: dict[str, Array]

    def part(self, name: str) -> dict[str, Array]:
        return part_of(self.tensors, name)

    def with_info(self, **changes: Any) -> "Checkpoint":
        return replace(self, info=self.info.model_copy(update=changes))


def part_of(tensors: dict[str, Array], name: str) -> dict[str, Array]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def write_checkpoint(path: Path, checkpoint: Checkpoint, outdates: Path | None = None) -> None:
    tensors = {name: np.require(t, requirements="C") for name, t in checkpoint.tensors.items()}
    info = checkpoint.info.model_dump_json()
    metadata = {"format": str(FORMAT_VERSION), "info": info, "crc32": _checksum(info, tensors)}
    write_atomically(path, safetensors.numpy.save(tensors, metadata), outdates)


def read_info(path: Path) -> CheckpointInfo:
    """Reads the header alone."""
    return _read(path, with_tensors=False).info


def read_checkpoint(path: Path) -> Checkpoint:
    return _read(path, with_tensors=True)


def _read(path: Path, with_tensors: bool) -> Checkpoint:
    try:
        wait_until_readable(path, briefly=not with_tensors)
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format"])) > FORMAT_VERSION:
                raise EnvbridgeError(
                    f"The checkpoint {path} has format {version}, and this envbridge reads up to "
                    f"{FORMAT_VERSION}. Upgrade envbridge."
                )
            names = file.keys() if with_tensors else ()
            tensors = {name: np.array(file.get_tensor(name)) for name in names}
        info = CheckpointInfo.model_validate_json(metadata["info"])
    except (KeyError, ValidationError):
        raise DamagedCheckpointError(path, "its header is not one of envbridge's") from None
    except PermissionError as error:
        raise HeldCheckpointError(f"Cannot read {describe_failure(error, path)}") from None
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise DamagedCheckpointError(path, error) from None
    if with_tensors and metadata.get("crc32") != _checksum(metadata["info"], tensors):
        raise DamagedCheckpointError(path, "its checksum is wrong")
    if with_tensors and info.trainer_type == "dsac":  # 0.1.0 never searched for rewards
        tensors.setdefault("reward_events.scarcity", np.zeros((), np.float32))
    return Checkpoint(info, tensors)


def _checksum(info: str, tensors: dict[str, Array]) -> str:
    checksum = zlib.crc32(info.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), checksum)
    return f"{checksum:08x}"
