"""One entry of `behaviors`, and how it inherits from `default_settings`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import (
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from envbridge_trainer.settings.errors import ConfigError, SettingError, quoted, suggestion
from envbridge_trainer.settings.hyperparameters import Hyperparameters, PPOSettings
from envbridge_trainer.settings.network import NetworkSettings
from envbridge_trainer.settings.reward_signals import REWARD_SIGNALS, RewardSignalSettings
from envbridge_trainer.settings.section import Section, as_map, read_entry
from envbridge_trainer.settings.trainer_types import AUTO, hyperparameters_of, to_trainer_type
from envbridge_trainer.settings.values import (
    AtLeastOne,
    AtLeastZero,
    Bool,
    Count,
    Float,
    Int,
    Name,
    NonNegativeFloat,
    PathText,
    PositiveInt,
    is_nothing,
    to_number,
)


class BehavioralCloningSettings(Section):
    """A `batch_size` of None or 0 means the trainer's; a `num_epoch` of None or 0 means 3."""

    skips_unknown_keys = True

    demo_path: PathText
    steps: AtLeastZero = 0
    strength: NonNegativeFloat = 1.0
    samples_per_update: Count = 0
    num_epoch: Count | None = None
    batch_size: Count | None = None


class SelfPlaySettings(Section):
    skips_unknown_keys = True

    save_steps: AtLeastZero = 20000
    team_change: AtLeastZero = 100000
    swap_steps: AtLeastZero = 2000
    window: PositiveInt = 10
    play_against_latest_model_ratio: Float = 0.5
    initial_elo: Float = 1200.0

    @classmethod
    def derive(cls, given: dict[str, Any]) -> dict[str, Any]:
        # An invalid save_steps is reported elsewhere.
        with suppress(KeyError, SettingError, OverflowError):
            return {"team_change": 5 * int(to_number(given["save_steps"]))}
        return {}


class BehaviorSettings(Section):
    """How one behavior is trained."""

    retired_keys = ("framework",)

    trainer_type: str = "ppo"
    hyperparameters: SerializeAsAny[Hyperparameters] = Field(default_factory=PPOSettings)
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)
    reward_signals: dict[str, SerializeAsAny[RewardSignalSettings]] = Field(
        default_factory=lambda: {"extrinsic": RewardSignalSettings()}
    )
    init_path: PathText | None = None
    max_steps: PositiveInt = 500000
    time_horizon: AtLeastOne = 64
    summary_freq: PositiveInt = 50000
    keep_checkpoints: Int = 5
    even_checkpoints: Bool = False
    checkpoint_interval: PositiveInt = Field(default=500000, validate_default=True)
    threaded: Bool = False
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: BehavioralCloningSettings | None = None
    demo_path: PathText | None = None
    target_reward: Float | None = None
    target_episodes: PositiveInt = 100
    best_by: Name | None = None
    train_while_improving: Bool = False

    def written(self) -> dict[str, Any]:
        """Only the keys that the config gives."""
        return self.model_dump(exclude_unset=True)

    @classmethod
    def derive(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"hyperparameters": {}}  # Read as the trainer type's own model.

    @field_validator("trainer_type", mode="before")
    @classmethod
    def _known_trainer(cls, value: object) -> str:
        return to_trainer_type(value)

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _of_the_trainer(cls, value: object, info: ValidationInfo) -> Hyperparameters:
        if "trainer_type" not in info.data:  # It was refused.
            return Hyperparameters()
        return hyperparameters_of(info.data["trainer_type"]).model_validate(value)

    @field_validator("reward_signals", mode="before")
    @classmethod
    def _of_each_signal(
        cls, value: object, info: ValidationInfo
    ) -> dict[str, RewardSignalSettings]:
        signals = {"extrinsic": None} if is_nothing(value) else as_map(value)
        if info.data.get("trainer_type") == AUTO:  # What is written only adds to its choices.
            signals = {"extrinsic": None} | signals
        if not signals:
            raise SettingError("is empty, so there is nothing to learn from. Add `extrinsic`.")
        for name in signals:
            if name not in REWARD_SIGNALS:
                raise SettingError(f"unknown signal. {suggestion(name, REWARD_SIGNALS)}", name)
        return {name: read_entry(name, REWARD_SIGNALS[name], signals[name]) for name in signals}

    @field_validator("even_checkpoints")
    @classmethod
    def _has_a_count(cls, even: bool, info: ValidationInfo) -> bool:
        if even and info.data.get("keep_checkpoints", 1) < 1:
            raise SettingError("needs a keep_checkpoints of 1 or more to divide the run by.")
        return even

    @field_validator("checkpoint_interval")
    @classmethod
    def _evenly_spaced(cls, interval: int, info: ValidationInfo) -> int:
        read = info.data
        if read.get("even_checkpoints") and {"max_steps", "keep_checkpoints"} <= read.keys():
            return max(1, int(read["max_steps"] // read["keep_checkpoints"]))
        return interval

    @model_validator(mode="after")
    def _sequences_fit_a_batch(self) -> "BehaviorSettings":
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch_size:
            raise SettingError(
                f"{memory.sequence_length} is more than batch_size ({batch_size}). "
                "Shorten the sequences or raise batch_size.",
                *("network_settings", "memory", "sequence_length"),
            )
        return self


def with_trainer_type(section: object) -> object:
    """Gives a config's section the `trainer_type` that it means if it names none."""
    if not (is_nothing(section) or isinstance(section, Mapping)):
        return section
    return {"trainer_type": AUTO if leaves_learning_open(section) else "ppo"} | as_map(section)


def leaves_learning_open(section: object) -> bool:
    """Whether a config's section says nothing of how a behavior learns."""
    keys = "trainer_type", "hyperparameters", "network_settings", "reward_signals"
    return is_nothing(section) or (isinstance(section, Mapping) and not section.keys() & keys)


def with_recipe(auto: BehaviorSettings, recipe: Mapping[str, Any]) -> BehaviorSettings:
    """Lays the keys that were written beside `trainer_type: auto` over those chosen for it."""
    written = auto.written() | {"trainer_type": recipe["trainer_type"]}
    if "max_steps" in written:
        written.setdefault("train_while_improving", False)
    try:
        return BehaviorSettings.model_validate(_merge(recipe, written))
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(
            f"trainer_type auto chose {quoted(recipe['trainer_type'])}, which does not fit the "
            f"config: {first.get('ctx', {}).get('error', first['msg'])}"
        ) from None


def inherit(defaults: BehaviorSettings, own: object) -> object:
    """Lays a behavior's own keys over the filled-out defaults, as ML-Agents does."""
    if own is not None and not isinstance(own, Mapping):
        return own
    name = defaults.trainer_type
    if own and "trainer_type" in own:
        with suppress(SettingError):  # an invalid trainer_type is reported elsewhere
            name = to_trainer_type(own["trainer_type"])
    if defaults.trainer_type == AUTO and name == "ppo":
        # To ML-Agents, defaults that name no trainer type are PPO's.
        defaults = with_recipe(defaults, {"trainer_type": name})
    # `auto` chooses what is not written, so nothing may be filled out for it.
    base = defaults.written() if AUTO in (name, defaults.trainer_type) else defaults.model_dump()
    model = hyperparameters_of(name)
    if not base.get("hyperparameters", {}).keys() <= model.model_fields.keys():
        # With another trainer_type, inherit only the written keys that it also has.
        shared = defaults.hyperparameters.model_fields_set & model.model_fields.keys()
        base["hyperparameters"] = {key: base["hyperparameters"][key] for key in shared}
    return _merge(base, own or {})


def _merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        if not isinstance(base.get(key), Mapping):
            merged[key] = value
        elif isinstance(value, Mapping):
            merged[key] = _merge(base[key], value)
        elif value is not None or key in ("memory", "self_play", "behavioral_cloning"):
            merged[key] = value  # Null turns these features off. Other empty sections inherit.
    return merged
