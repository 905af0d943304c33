"""`hyperparameters`: one model for each `trainer_type`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.values import (
    AtLeastOne,
    AtLeastZero,
    Bool,
    Count,
    Float,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

Schedule = Literal["linear", "constant"]


class Hyperparameters(Section):
    """What every algorithm has."""

    # Whether its segments come with what each agent's groupmates saw, did and earned.
    learns_in_groups: ClassVar[bool] = False
    # Whether an agent that ends early is credited with its group's later rewards.
    credits_groups: ClassVar[bool] = False

    batch_size: PositiveInt = 1024
    buffer_size: PositiveInt = 10240
    learning_rate: NonNegativeFloat = 3e-4
    learning_rate_schedule: Schedule = "linear"


class OnPolicySettings(Hyperparameters):
    """What PPO and POCA share."""

    buffer_size: AtLeastOne = 10240
    beta: Float = 0.005
    epsilon: NonNegativeFloat = 0.2
    lambd: NonNegativeFloat = 0.95
    num_epoch: PositiveInt = 3
    beta_schedule: Schedule = "linear"
    epsilon_schedule: Schedule = "linear"
    max_grad_norm: PositiveFloat | None = None
    scale_rewards: Bool = False

    @classmethod
    def derive(cls, given: dict[str, Any]) -> dict[str, Any]:
        schedule = given.get("learning_rate_schedule", "linear")
        return {"beta_schedule": schedule, "epsilon_schedule": schedule}


class PPOSettings(OnPolicySettings):
    shared_critic: Bool = False


class POCASettings(OnPolicySettings):
    learns_in_groups = credits_groups = True


class AutoSettings(Hyperparameters):
    """Only the keys that are written count. They replace what `auto` would choose."""

    learning_rate_schedule: Literal["constant"] = "constant"


class DSACSettings(Hyperparameters):
    credits_groups = True

    batch_size: PositiveInt = 128
    buffer_size: PositiveInt = 1_000_000
    learning_rate: NonNegativeFloat = 1e-3
    learning_rate_schedule: Literal["constant", "inverse_sqrt"] = "constant"  # type: ignore[assignment]
    weight_decay: NonNegativeFloat = 0.0
    buffer_init_steps: Count = 1000
    steps_per_update: PositiveFloat = 1.0
    tau: Annotated[NonNegativeFloat, Field(le=1)] = 0.04
    n_step: Annotated[PositiveInt, Field(le=64)] = 3
    grow_horizon: Bool = False
    save_replay_buffer: Bool = True


class SACSettings(Hyperparameters):
    batch_size: PositiveInt = 128
    buffer_size: PositiveInt = 50000
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: AtLeastZero = 0
    tau: NonNegativeFloat = 0.005
    steps_per_update: PositiveFloat = 1.0
    save_replay_buffer: Bool = False
    init_entcoef: NonNegativeFloat = 1.0
    reward_signal_steps_per_update: PositiveFloat = 1.0

    @classmethod
    def derive(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"reward_signal_steps_per_update": given.get("steps_per_update", 1.0)}
