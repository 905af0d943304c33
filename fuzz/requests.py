"""A game's requests. The fast decoder must give what the plain one gives, errors included."""

import numpy as np

from tests.protos import wire
from tests.protos.codec.test_fast_decoder import outcome, plain_outcome


def seeds() -> list[bytes]:
    vectors = wire.floats([1, 2]), wire.floats(np.ones((2, 2)), name="things")
    image = wire.floats(np.ones((1, 2, 2)) / 255, dimension_properties=(1, 2, 2))
    picture = wire.compressed(wire.png(np.zeros((3, 2, 2), np.uint8)), (1, 2, 2), (0, 0, 0))
    full = {"reward": 1, "action_mask": [0, 1, 0, 0, 1], "group_id": 200, "group_reward": 2}
    return [
        wire.request(
            [
                wire.entry(300, *sensors, **full),
                wire.entry(300, *sensors, done=True, max_step_reached=True),
                wire.entry(-1, *sensors),
            ]
        )
        for sensors in (vectors, [image], [picture], [wire.floats([])])
    ]


def check(data: bytes) -> bool:
    fast = outcome(data)
    assert fast == plain_outcome(data)
    return isinstance(fast, list)
