"""The four things that a game can say."""

import re
from dataclasses import dataclass
from functools import cached_property

from envbridge_protos.generated.communicator_objects_pb2 import UnityRLCapabilitiesProto
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps


def major_version(version: str) -> int | None:
    match = re.match(r"([0-9]{1,9})\.[0-9]", version)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Hello:
    """The handshake."""

    communication_version: str
    package_version: str
    capabilities: UnityRLCapabilitiesProto

    @property
    def package_major(self) -> int | None:
        return major_version(self.package_version)

    @cached_property
    def legacy_actions(self) -> bool:
        """Whether the game reads its actions from the deprecated field."""
        return not self.capabilities.hybridActions


@dataclass(frozen=True)
class Ready:
    """The second call, which asks for the first reset."""


@dataclass(slots=True)
class Step:
    """What the agents report. The keys are full behavior names."""

    behaviors: dict[str, BehaviorSteps]
    """Only those with entries."""
    announced: dict[str, BehaviorSpec]
    """Those whose first entries these are."""
    side_channel: bytes


@dataclass(frozen=True)
class Goodbye:
    """The game is quitting."""
