"""Hyperparameters that change with the step."""

from typing import NamedTuple

from envbridge_trainer.settings import OnPolicySettings


def scheduled(schedule: str, initial: float, floor: float, progress: float) -> float:
    """`linear` goes from `initial` to `floor` as `progress` goes from 0 to 1."""
    if schedule == "constant":
        return initial
    return floor + (initial - floor) * (1 - min(progress, 1.0))


class OnPolicyRates(NamedTuple):
    learning_rate: float
    epsilon: float
    beta: float

    @staticmethod
    def at(progress: float, settings: OnPolicySettings) -> "OnPolicyRates":
        """The floors are ML-Agents'."""
        return OnPolicyRates(
            scheduled(settings.learning_rate_schedule, settings.learning_rate, 1e-10, progress),
            scheduled(settings.epsilon_schedule, settings.epsilon, 0.1, progress),
            scheduled(settings.beta_schedule, settings.beta, 1e-5, progress),
        )

    def metrics(self) -> dict[str, float]:
        return {
            "Policy/Learning Rate": self.learning_rate,
            "Policy/Epsilon": self.epsilon,
            "Policy/Beta": self.beta,
        }
