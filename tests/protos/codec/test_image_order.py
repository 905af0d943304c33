"""A game that says it is package 3.0.0 gets its grids read rightly, whichever order it sends."""

import logging

import numpy as np
import pytest

from envbridge_protos.codec.image_order import OrderFinder
from tests.protos.wire import NAME, entry, floats, game, request

COUNT, AGENTS = 320, 8


def marks(rng):
    """One player, one coin and a few rocks."""
    grids = np.zeros((COUNT, 3, 64))
    for channel in 0, 1, 2, 2, 2:
        grids[np.arange(COUNT), channel, rng.integers(64, size=COUNT)] = 1
    return grids.reshape(COUNT, 3, 8, 8)


def tiles(rng):
    return np.eye(4)[rng.integers(4, size=(COUNT, 8, 8))].transpose(0, 3, 1, 2)


def colors(rng):
    return rng.random((COUNT, 3, 4, 5)).repeat(4, 2).repeat(4, 3)


def gray(rng):
    return colors(rng)[:, :1].repeat(3, 1)


def scattered(rng):
    return rng.random((COUNT, 5, 6, 9)) < 0.03


def on_the_wire(images, order):
    return (images.transpose(0, 2, 3, 1) if order == "hwc" else images).reshape(images.shape)


def read(images, order, **options):
    decoder, seen = game("3.0.0", **options), []
    for batch in np.split(on_the_wire(images, order), COUNT // AGENTS):
        entries = [
            entry(i, floats(x, name="grid", dimension_properties=(1, 2, 2)))
            for i, x in enumerate(batch)
        ]
        message = request(entries, brains=[] if seen else None)
        seen.append(decoder.decode(message).behaviors[NAME].decisions.obs[0])
    return np.concatenate(seen)


@pytest.mark.parametrize("order", ["chw", "hwc"])
@pytest.mark.parametrize("draw", [marks, tiles, colors, gray])
def test_either_order_gives_the_true_images_from_the_first_message(draw, order, caplog):
    images = np.float32(draw(np.random.default_rng(0)))
    with caplog.at_level(logging.INFO):
        np.testing.assert_array_equal(read(images, order), images)
    assert caplog.text.count("'grid' is read in chw order") == (order == "chw")


@pytest.mark.parametrize("draw", [marks, tiles, colors, gray, scattered])
def test_the_order_that_the_package_writes_is_never_doubted(draw):
    for seed in range(20):
        images = on_the_wire(np.float32(draw(np.random.default_rng(seed))), "hwc")
        finder = OrderFinder(images.shape[1:], "hwc")
        for image in images:
            finder.look(image[None])
            assert finder.order == "hwc"
        assert finder.settled


def test_a_stated_order_wins_over_the_evidence():
    images = np.float32(colors(np.random.default_rng(0)))
    assert not np.array_equal(read(images, "chw", image_order="hwc"), images)


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 3e38])
def test_images_that_show_nothing_keep_the_expected_order_and_are_not_watched_for_ever(value):
    finder = OrderFinder((2, 3, 3), "hwc")
    for _ in range(2000):
        finder.look(np.full((1, 2, 3, 3), value, np.float32))
    assert (finder.order, finder.settled) == ("hwc", True)
