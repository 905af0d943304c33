"""Every way that an image can arrive gives the same [C, H, W] picture."""

import zlib

import numpy as np
import pytest

from envbridge_protos import ActionSpec, LimitError, ProtocolError
from envbridge_protos.codec import BehaviorLayout
from tests.protos.wire import compressed, entry, floats, handmade_png, png, steps

PLANES = np.random.default_rng(0).integers(256, size=(12, 4, 5), dtype=np.uint8)
RGB = PLANES[:3]
CHW = RGB / np.float32(255)
HWC = CHW.transpose(1, 2, 0)
BLACK = png(np.zeros_like(RGB))
ROW = bytes(1 + 5 * 3)


def pngs(planes):
    return b"".join(png(planes[start : start + 3]) for start in range(0, len(planes), 3))


def seen(observation, **options):
    return steps(entry(1, observation), **options).decisions.compact_obs[0][0]


def assert_bytes(image, expected):
    assert image.dtype == np.uint8
    assert image.flags.c_contiguous
    np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize(
    ("package", "order", "values", "shape", "properties"),
    [
        ("1.0.8", None, HWC, (4, 5, 3), ()),
        ("2.0.1", None, HWC, (4, 5, 3), (2, 2, 1)),
        ("2.0.1", "chw", HWC, (4, 5, 3), (2, 2, 1)),
        ("3.0.0-exp.1", None, HWC, (3, 4, 5), (1, 2, 2)),
        ("4.0.0", None, HWC, (3, 4, 5), (1, 2, 2)),
        ("4.0.0", "chw", CHW, (3, 4, 5), (1, 2, 2)),
        ("4.0.1", None, CHW, (3, 4, 5), (1, 2, 2)),
        ("4.0.1", "hwc", HWC, (3, 4, 5), (1, 2, 2)),
        ("my engine", None, CHW, (3, 4, 5), ()),
    ],
)
def test_every_generation_of_float_image(package, order, values, shape, properties):
    observation = floats(values, shape, dimension_properties=properties)
    assert_bytes(seen(observation, package=package, image_order=order), RGB)


def test_a_recording_without_properties_is_channels_last():
    (sensor,) = BehaviorLayout("A", ActionSpec(1, ()), entry(1, floats(HWC))).spec.observation_specs
    assert (sensor.shape, sensor.dimension_property) == ((3, 4, 5), (1, 2, 2))


@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 5, 3)])
@pytest.mark.parametrize("package", ["1.0.8", "4.1.0"])
def test_without_properties_the_png_tells_the_order(shape, package):
    assert_bytes(seen(compressed(png(RGB), shape, properties=()), package=package), RGB)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", [0.5, -1.0, 2.0, 256 / 255, 3e38, np.nan, np.inf])
def test_one_inexact_value_keeps_an_image_float(odd):
    values = CHW.copy()
    values[2, 3, 4] = odd
    np.testing.assert_array_equal(seen(floats(values)), values, strict=True)


@pytest.mark.parametrize(
    ("data", "channels", "mapping", "planes"),
    [
        (pngs(PLANES[:6]), 5, (), [0, 1, 2, 3, 4]),
        (pngs(PLANES), 8, (0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1), [0, 1, 2, 3, 6, 7, 8, 9]),
        (png(RGB), 2, (1, -1, 0), [2, 0]),
        (png(PLANES[[4, 4, 4]]), 1, (), [4]),
        (png(PLANES[:1]), 1, (), [0]),
        (png(PLANES[:2]), 1, (), [0]),
        (png(PLANES[:1], "P"), 3, (), [0, 0, 0]),
        (png(PLANES[:4]), 3, (), [0, 1, 2]),
        (png(PLANES[:4]), 4, (), [0, 1, 2, 3]),
    ],
    ids=range(9),
)
def test_planes_become_channels(data, channels, mapping, planes):
    assert_bytes(seen(compressed(data, (channels, 4, 5), mapping)), PLANES[planes])


def test_gray_is_the_plain_mean():
    means = PLANES[:6].reshape(2, 3, 4, 5).mean(axis=1) / 255
    np.testing.assert_allclose(seen(compressed(png(RGB), (1, 4, 5))), means[:1], rtol=1e-6)
    stacked = compressed(pngs(PLANES[:6]), (2, 4, 5), (0, 0, 0, 1, 1, 1))
    np.testing.assert_allclose(seen(stacked), means, rtol=1e-6)


@pytest.mark.parametrize("fillers", [1, 2])
def test_short_filler_frames_are_restored(fillers):
    mapping = [frame * 4 + plane if plane < 4 else -1 for frame in range(3) for plane in range(6)]
    data = BLACK * fillers + pngs(PLANES[:6]) * (3 - fillers)
    expected = np.concatenate([np.zeros_like(PLANES[:4])] * fillers + [PLANES[:4]] * (3 - fillers))
    assert_bytes(seen(compressed(data, (12, 4, 5), mapping)), expected)


def test_grids_may_have_swapped_sides_and_one_plane():
    swapped = compressed(png(RGB), (3, 5, 4), name="GridSensor-OneHot")
    assert_bytes(seen(swapped), RGB.transpose(0, 2, 1))
    assert_bytes(seen(compressed(png(RGB), (1, 4, 5), name="GridSensor")), RGB[:1])


def test_compression_can_change_from_entry_to_entry():
    packed = compressed(png(RGB), (3, 4, 5))
    for values in (CHW, CHW / 7):
        raw = floats(values, dimension_properties=(1, 2, 2))
        (images,) = steps(entry(1, packed), entry(2, raw)).decisions.obs
        np.testing.assert_array_equal(images, [CHW, values])


@pytest.mark.parametrize("shade", [0, 0x5B])
def test_pixels_may_span_chunks(shade):
    data = handmade_png(4, 5, zlib.compress((b"\0" + bytes([shade]) * 15) * 4))
    assert_bytes(seen(compressed(data, (3, 4, 5))), np.full_like(RGB, shade))


@pytest.mark.parametrize(
    ("data", "shape", "mapping", "words"),
    [
        (b"", (3, 4, 5), (), "no PNG file starts"),
        (png(RGB) + b"x", (3, 4, 5), (), "no PNG file starts"),
        (png(RGB)[:-1], (3, 4, 5), (), "cut short"),
        (png(RGB).replace(b"IDAT", b"IDAU"), (3, 4, 5), (), "checksum"),
        (handmade_png(4, 5, zlib.compress(ROW * 3)), (3, 4, 5), (), "damaged"),
        (handmade_png(4, 5, b"not deflate"), (3, 4, 5), (), "damaged"),
        (handmade_png(4, 5, b"", depth=16), (3, 4, 5), (), "8-bit"),
        (handmade_png(2**30, 2**30, b""), (3, 4, 5), (), "1073741824 high"),
        (png(RGB), (3, 5, 4), (), "4 high and 5 wide"),
        (png(RGB), (4, 4, 5), (), "3 planes for 4"),
        (png(RGB) * 2, (3, 4, 5), (), "6 planes for 3"),
        (png(RGB) * 2, (1, 4, 5), (), "more PNG files"),
        (png(RGB), (2, 4, 5), (0, 1), "mapping has 2"),
        (png(RGB) * 3, (12, 4, 5), range(12), "mapping has 12"),
        (BLACK * 2, (12, 4, 5), range(12), "mapping has 12"),
        (png(RGB), (2, 4, 5), (0, 2, -1), "does not fill"),
        (png(RGB), (60,), (), "three axes"),
    ],
    ids=range(17),
)
def test_bad_pngs_are_refused(data, shape, mapping, words):
    with pytest.raises(ProtocolError, match=f"Walker.*agent 1, sensor 0 'eye'.*{words}"):
        seen(compressed(data, shape, mapping, properties=(1, 2, 2)[: len(shape)]))


def test_sizes_are_limited_before_decoding():
    with pytest.raises(LimitError, match="`observation_size`"):
        seen(compressed(handmade_png(50_000, 50_000, b""), (3, 50_000, 50_000)))
    large = compressed(handmade_png(2048, 2048, b""), (3, 2048, 2048))
    with pytest.raises(LimitError, match="`decoded_bytes`"):
        steps(*(entry(agent, large) for agent in range(100)))
    with pytest.raises(LimitError, match="`decoded_bytes`"):
        seen(compressed(large.compressed_data, (1, 2048, 2048), [0] * 300))
