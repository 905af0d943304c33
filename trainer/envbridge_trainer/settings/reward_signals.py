"""`reward_signals`: the game's reward, and those that the trainer makes itself."""

from typing import Any

from pydantic import Field

from envbridge_trainer.settings.network import NetworkSettings, Width
from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.values import Bool, Float, NonNegativeFloat, PathText


class RewardSignalSettings(Section):
    """The `extrinsic` signal, and what the others share with it."""

    gamma: NonNegativeFloat = 0.99
    strength: Float = 1.0
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)


class LearnedSignalSettings(RewardSignalSettings):
    """A signal with a network of its own. `encoding_size` is the old name of its width."""

    learning_rate: NonNegativeFloat = 3e-4
    encoding_size: Width | None = None

    @classmethod
    def derive(cls, given: dict[str, Any]) -> dict[str, Any]:
        width = given.get("encoding_size")
        return {} if width is None else {"network_settings": {"hidden_units": width}}


class CuriositySettings(LearnedSignalSettings):
    pass


class RNDSettings(LearnedSignalSettings):
    learning_rate: NonNegativeFloat = 1e-4


class GAILSettings(LearnedSignalSettings):
    use_actions: Bool = False
    use_vail: Bool = False
    demo_path: PathText


REWARD_SIGNALS: dict[str, type[RewardSignalSettings]] = {
    "extrinsic": RewardSignalSettings,
    "curiosity": CuriositySettings,
    "gail": GAILSettings,
    "rnd": RNDSettings,
}
