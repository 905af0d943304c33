"""How a run is operated, as opposed to what it trains: these are flags, never config keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envbridge_protos.codec import ImageOrder
from envbridge_protos.side_channels import SideChannel
from envbridge_server import Security
from envbridge_trainer.workers.engine import EDITOR_PORT, Engine

__all__ = ["EDITOR_PORT", "RunOptions"]


@dataclass(frozen=True)
class RunOptions:
    # For games that join by themselves. None is the editor's port, or no port if builds are
    # launched, so that several such runs can share a machine. 0 picks a free one.
    port: int | None = None
    host: str | None = None
    security: Security | None = None
    sync: bool = False
    realtime: bool = False
    checkpoint_seconds: float = 60.0  # between interim checkpoints; 0 for none
    image_order: ImageOrder | None = None
    side_channels: Sequence[SideChannel] = ()
    # Otherwise a first behavior that cannot start ends the run, since scripts wait for its exit.
    outlasts_refusals: bool = False
    engine: Engine = field(default_factory=Engine)
    # Acting processes. None is one, in the run's own process, or on Ray one for each node.
    actors: int | None = None
    ray: str | None = None  # the address of the cluster to place them on

    @property
    def has_one_actor(self) -> bool:
        """In the run's own process."""
        return self.ray is None and self.actors in (None, 1)
