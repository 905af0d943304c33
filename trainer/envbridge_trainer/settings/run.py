"""The top level of a config, and its sections that concern the whole run."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal
from unicodedata import normalize

from pydantic import Field, PrivateAttr, ValidationInfo, create_model, field_validator

from envbridge_protos.limits import Limits
from envbridge_trainer.settings.behavior import (
    BehaviorSettings,
    inherit,
    leaves_learning_open,
    with_trainer_type,
)
from envbridge_trainer.settings.document import Document
from envbridge_trainer.settings.errors import ConfigError, KeyPath, SettingError, nearest, quoted
from envbridge_trainer.settings.parameters import ParameterSettings, read_parameter
from envbridge_trainer.settings.section import Section, as_map
from envbridge_trainer.settings.trainer_types import AUTO
from envbridge_trainer.settings.values import (
    INT32_MAX,
    Bool,
    Count,
    Float,
    Int,
    Int32,
    Name,
    PathText,
    PositiveInt,
    Seed,
    is_nothing,
    to_number,
    to_truth,
)

logger = logging.getLogger(__name__)

CountOrUnlimited = Annotated[Int, Field(ge=-1)]


class EnvSettings(Section):
    env_path: PathText | None = None
    env_args: tuple[str, ...] | None = None
    base_port: Annotated[Count, Field(le=65535)] = 5005
    num_envs: int | Literal["auto"] = 1
    num_areas: Annotated[PositiveInt, Field(le=INT32_MAX)] = 1
    timeout_wait: PositiveInt = 60
    seed: Seed = -1
    max_lifetime_restarts: CountOrUnlimited = 10
    restarts_rate_limit_n: CountOrUnlimited = 1
    restarts_rate_limit_period_s: Count = 60

    @field_validator("num_envs", mode="before")
    @classmethod
    def _count_or_auto(cls, value: object) -> object:
        if str(value).strip().lower() == "auto":
            return "auto"
        with suppress(SettingError):
            if 1 <= (count := to_number(value)) <= 65535:
                return int(count)
        raise SettingError(f"needs a number from 1 to 65535, or 'auto', not {quoted(value)}.")


class EngineSettings(Section):
    width: Int32 = 84
    height: Int32 = 84
    quality_level: Int32 = 5
    time_scale: Float = 20.0
    target_frame_rate: Int32 = -1
    capture_frame_rate: Int32 = 60
    no_graphics: Bool = False
    no_graphics_monitor: Bool = False


class CheckpointSettings(Section):
    """`load_model` and `train_model` do nothing; ML-Agents still writes them."""

    run_id: PathText = "ppo"
    initialize_from: PathText | None = None
    load_model: Bool = False
    resume_from: int | Literal["best"] | None = None
    resume: Bool = Field(default=False, validate_default=True)
    force: Bool = False
    train_model: Bool = False
    inference: Bool = False
    results_dir: PathText = "results"

    @field_validator("resume_from", mode="before")
    @classmethod
    def _step_or_best(cls, value: object) -> object:
        if value is None or value == "best":
            return value
        try:
            step = to_number(value)
        except SettingError:
            step = -1
        if step < 0 or step % 1 != 0:
            raise SettingError(f"needs a checkpoint's step or 'best', not {quoted(value)}.")
        return int(step)

    @field_validator("resume", mode="before")
    @classmethod
    def _implied(cls, resume: object, info: ValidationInfo) -> bool:
        return to_truth(resume) or info.data.get("resume_from") is not None


class TorchSettings(Section):
    skips_unknown_keys = True

    device: Name | None = None


_limit_fields: dict[str, Any] = {
    field.name: (PositiveInt, field.default) for field in dataclasses.fields(Limits)
}
_LimitSettings = create_model("LimitSettings", __base__=Section, **_limit_fields)


@dataclasses.dataclass(frozen=True)
class Origins:
    """Where each of a run's settings was given."""

    # Left out of comparisons: settings with equal values are equal, wherever they were written.
    document: Document | None = dataclasses.field(default=None, compare=False)

    def locate(self, path: KeyPath) -> str:
        return self.document.locate(path) if self.document else ".".join(map(str, path))


class RunSettings(Section):
    """A whole config. Each of `behaviors` has `default_settings` merged in already."""

    default_settings: BehaviorSettings | None = None
    behaviors: dict[str, BehaviorSettings] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    environment_parameters: dict[str, ParameterSettings] = Field(default_factory=dict)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    debug: Bool = False
    limits: Limits = Field(default_factory=Limits)
    _origins: Origins = PrivateAttr(default_factory=Origins)

    @classmethod
    def expand(cls, value: Any) -> Any:
        """A behavior of which the config does not say how it learns gets `trainer_type: auto`."""
        given = as_map(value)
        defaults, behaviors = given.get("default_settings"), given.get("behaviors")
        if leaves_learning_open(defaults):
            if not is_nothing(defaults):
                given["default_settings"] = with_trainer_type(defaults)
            if isinstance(behaviors, Mapping):
                given["behaviors"] = {k: with_trainer_type(own) for k, own in behaviors.items()}
        return given

    @property
    def fallback(self) -> BehaviorSettings | None:
        """The settings of a behavior that is not listed, or None if that is an error."""
        if self.default_settings is None and not self.behaviors:
            return BehaviorSettings(trainer_type=AUTO)
        return self.default_settings

    def with_behavior(self, name: str, behavior: BehaviorSettings) -> "RunSettings":
        behaviors = self.behaviors | {name: behavior}
        return self.model_copy(update={"default_settings": self.fallback, "behaviors": behaviors})

    def origin(self, *path: str) -> str:
        """Where a setting was given, for a message: its flag, or its file, line and key."""
        return self._origins.locate(path)

    @property
    def config_file(self) -> str | None:
        """The file that these were read from, if any."""
        document = self._origins.document
        return document.source if document and document.lines else None

    def with_checkpoints(self, **changes: Any) -> "RunSettings":
        checkpoints = self.checkpoint_settings.model_copy(update=changes)
        return self.model_copy(update={"checkpoint_settings": checkpoints})

    def behavior(self, name: str) -> BehaviorSettings:
        """The settings for a behavior that a game announces, with or without its `?team=`."""
        name = name.partition("?team=")[0]
        if name in self.behaviors:
            return self.behaviors[name]
        if (fallback := self.fallback) is not None:
            if match := nearest(name, self.behaviors, cutoff=0.85):
                logger.warning(
                    "'%s' uses default_settings, not those of the similar '%s'.", name, match
                )
            return fallback
        for listed in self.behaviors:
            if normalize("NFC", listed) == normalize("NFC", name):
                raise ConfigError(
                    f"The game's behavior {name!a} and the config's {listed!a} look the same, "
                    "but store their accents differently. Copy the name from one to the other."
                )
        raise ConfigError(
            f"The game's behavior {quoted(name)} is not in the config, which lists "
            f"{', '.join(map(quoted, self.behaviors))}. "
            f"The nearest is {quoted(nearest(name, self.behaviors, cutoff=0))}. "
            "Make the name in the config and in the game the same, or add default_settings."
        )

    @field_validator("behaviors", mode="before")
    @classmethod
    def _over_the_defaults(cls, value: object, info: ValidationInfo) -> dict[str, object]:
        if "default_settings" not in info.data:  # They were refused.
            return {}
        defaults = info.data["default_settings"]
        return {
            name: own if defaults is None else inherit(defaults, own)
            for name, own in as_map(value).items()
        }

    @field_validator("environment_parameters", mode="before")
    @classmethod
    def _as_curricula(cls, value: object) -> dict[str, ParameterSettings]:
        return {name: read_parameter(name, given) for name, given in as_map(value).items()}

    @field_validator("limits", mode="before")
    @classmethod
    def _as_limits(cls, value: object) -> Limits:
        if isinstance(value, Limits):
            return value
        return Limits(**_LimitSettings.model_validate(value).model_dump())
