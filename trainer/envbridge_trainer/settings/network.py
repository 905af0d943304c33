"""`network_settings`: the size and the encoders of a network."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from envbridge_trainer.settings.errors import SettingError
from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.values import AtLeastZero, Bool, PositiveInt

# One square layer of this width takes 17 GB, so anything wider is a typing error.
Width = Annotated[PositiveInt, Field(le=65_536)]


class MemorySettings(Section):
    """An LSTM, whose hidden and cell states share `memory_size`."""

    skips_unknown_keys = True

    sequence_length: PositiveInt = 64
    memory_size: Width = 128

    @field_validator("memory_size")
    @classmethod
    def _even(cls, size: int) -> int:
        if size % 2:
            raise SettingError(f"must be even, not {size}.")
        return size


class NetworkSettings(Section):
    skips_unknown_keys = True

    normalize: Bool = False
    hidden_units: Width = 128
    num_layers: Annotated[AtLeastZero, Field(le=1024)] = 2
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = (
        "simple"
    )
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: Bool = False
    # ML-Agents has none of these.
    ignore_outliers: Bool = False
    traces: Bool = False
    boards: Bool = False

    @property
    def has_memory(self) -> bool:
        return self.memory is not None or self.traces
