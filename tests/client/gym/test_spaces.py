import numpy as np
import pytest
from gymnasium import spaces

from envbridge_client import UsageError
from envbridge_client.gym.actions import ActionLayout
from envbridge_client.gym.observations import ObservationLayout
from envbridge_protos.actions import ActionBuffers

HYBRID = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    hands=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[10, 20])]),
    pedals=spaces.Box(np.float32([[0], [-4]]), np.float32([[1], [0]])),
)


def actions(continuous, discrete):
    return ActionBuffers(np.float32(continuous), np.int32(discrete))


def test_nested_actions_get_their_starts_and_bounds():
    layout = ActionLayout(HYBRID)
    assert (layout.continuous, layout.branches) == (2, [3, 2, 2, 2, 3])
    first, second = layout.split(actions([[-1, 0.5], [1, -1]], [[0, 1, 0, 1, 2], [2, 0, 1, 0, 0]]))
    assert HYBRID.contains(first) and HYBRID.contains(second)
    assert (first["gear"], second["gear"]) == (-1, 1)
    assert [part.tolist() for part in first["hands"]] == [[1, 0], [11, 22]]
    assert (first["pedals"].tolist(), second["pedals"].tolist()) == ([[0], [-1]], [[1], [-4]])


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(1, 3, (1,), np.int64), [1, 2, 3]),
        (spaces.Box(-np.inf, np.inf, (1,)), [-1, 0, 1]),
        (spaces.Box(5, np.inf, (1,)), [5, 6, 7]),
        (spaces.Box(-np.inf, 5, (1,)), [3, 4, 5]),
        (spaces.Box(2, 4, ()), [2, 3, 4]),
    ],
)
def test_unusual_boxes(space, expected):
    values = ActionLayout(space).split(actions([[-1], [0], [1]], [[], [], []]))
    assert all(map(space.contains, values))
    assert np.ravel(values).tolist() == expected


def test_masks_are_read_nested_or_joined():
    layout = ActionLayout(HYBRID)
    nested = {
        "gear": np.int8([1, 0, 1]),
        "hands": (np.int8([1, 2]), (np.int8([0, 1]), np.int8([1, 1, 0]))),
        "pedals": None,
    }
    allowed = [1, 0, 1, 0, 1, 1, 1, 0, 1, 1, 1, 0]
    assert (~layout.forbidden(nested)).tolist() == allowed
    assert (~layout.forbidden(allowed)).tolist() == allowed
    assert not layout.forbidden(None).any()
    with pytest.raises(UsageError, match="each of its 12 choices"):
        layout.forbidden(np.ones(5))


def test_a_mask_that_allows_nothing_leaves_the_first_choice():
    assert ActionLayout(spaces.Discrete(3)).forbidden(np.zeros(3)).tolist() == [False, True, True]


def test_nested_observations_become_a_sensor_each():
    layout = ObservationLayout(
        spaces.Dict(
            action_mask=spaces.MultiBinary(4),
            board=spaces.Box(0, 1, (2, 1, 2), np.int8),
            cards=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 2])]),
            lamps=spaces.MultiBinary(2),
        )
    )
    seen = {"board": [[[1, 0]], [[0, 1]]], "cards": (3, np.array([1, 0])), "lamps": [0, 1]}
    assert [s.spec.name for s in layout.sensors] == ["board", "cards.0", "cards.1", "lamps"]
    rows = [array[0].tolist() for array in layout.batch([seen])]
    assert rows == [[1, 0, 0, 1], [0, 0, 1], [0, 1, 1, 0], [0, 1]]
    for card in (0, 4):
        with pytest.raises(UsageError, match="does not fit"):
            layout.batch([seen | {"cards": (card, np.array([1, 0]))}])


@pytest.mark.parametrize(
    ("shape", "lit", "channels", "channel"),
    [
        ((20, 24), (5, 7), 1, 0),
        ((20, 24, 3), (5, 7, 2), 3, 2),
        ((4, 20, 24), (3, 5, 7), 4, 3),
        ((2, 20, 24, 3), (1, 5, 7, 1), 6, 4),
    ],
)
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.float32, 1)])
def test_images_get_their_channels_first(shape, lit, channels, channel, dtype, white):
    layout = ObservationLayout(spaces.Box(0, white, shape, dtype))
    image = np.zeros(shape, dtype)
    image[lit] = white
    (sensor,), (batch,) = layout.sensors, layout.batch([image])
    assert sensor.spec.shape == (channels, 20, 24)
    assert np.argwhere(sensor.prepare(batch, "Test") == white).tolist() == [[0, channel, 5, 7]]
