"""How much a game may ask of the trainer."""

from dataclasses import dataclass, fields

from envbridge_protos.errors import EnvbridgeError, LimitError


@dataclass(frozen=True)
class Limits:
    """Each is checked before the memory that it guards is taken."""

    message_bytes: int = 256 * 2**20
    """One request, as it is sent."""
    decoded_bytes: int = 2**30
    """All the observations and masks of one request, after PNG decoding."""
    games: int = 256
    """Connected at one time."""
    behaviors: int = 256
    """In one game. Each team counts."""
    agents_per_message: int = 2**16
    """Entries in one request, over all behaviors."""
    agents: int = 2**17
    """Of one behavior in one game, not ended yet. Past it, the longest absent are forgotten."""
    absent_bytes: int = 128 * 2**20
    """Kept for one behavior's agents that have fallen silent with no ending, in all games."""
    sensors: int = 256
    """Of one agent."""
    observation_size: int = 2**24
    """Values in one observation. A 2048 by 2048 RGB image fits."""
    action_size: int = 2**16
    """Continuous actions plus the choices of all branches, for one agent."""
    name_length: int = 1024
    """Characters in a behavior's name, a sensor's name or a version."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) < 1:
                raise EnvbridgeError(f"The limit `{field.name}` must be 1 or more, not {value}.")

    def check(self, limit: str, amount: int, what: str) -> None:
        """Raises LimitError if `amount` is past the field named `limit`."""
        allowed = getattr(self, limit)
        if amount > allowed:
            raise LimitError(
                f"{what} is {amount:,}, past the limit of {allowed:,}; "
                f"send less, or raise the limit `{limit}`."
            )
