"""From normalized observations to the encoding that action and value heads read."""

from collections.abc import Sequence

from torch import Tensor, nn

from envbridge_protos.specs import ObservationSpec
from envbridge_trainer.networks.compact import CompactEncoder
from envbridge_trainer.networks.layers import HyperLayer, Memory, SwishLayers
from envbridge_trainer.networks.sensors import SensorEncoder
from envbridge_trainer.settings import NetworkSettings


class Body(nn.Module):
    """Sensors, Swish layers (the last takes its weights from the goal, if any), then memory."""

    def __init__(
        self,
        observation_specs: Sequence[ObservationSpec],
        network_settings: NetworkSettings,
        compact: bool = False,
        boards: Sequence[int] = (),
    ) -> None:
        super().__init__()
        width, depth = network_settings.hidden_units, max(1, network_settings.num_layers)
        self.sensors = (
            CompactEncoder(observation_specs, boards)
            if compact
            else SensorEncoder(observation_specs, network_settings)
        )
        goal_size = self.sensors.goal_size
        hyper = goal_size > 0 and network_settings.goal_conditioning_type == "hyper"
        self.layers = SwishLayers(self.sensors.output_size, width, depth - 1 if hyper else depth)
        self.hyper = HyperLayer(self.layers.output_size, width, goal_size) if hyper else None
        self.memory_size = network_settings.memory.memory_size if network_settings.memory else 0
        self.memory = Memory(width, self.memory_size) if self.memory_size else None
        self.output_size = self.memory_size // 2 or width

    def forward(
        self, obs: Sequence[Tensor], memory: Tensor | None = None, sequence_length: int = 1
    ) -> tuple[Tensor, Tensor | None]:
        """The encoding, [N, output_size], and the memory after each sequence, [B, memory_size]."""
        x, goal = self.sensors.forward(obs)
        x = self.layers.forward(x)
        if self.hyper is not None:
            x = self.hyper(x, goal)
        if self.memory is None:
            return x, None
        return self.memory.advance(x, memory, sequence_length)
