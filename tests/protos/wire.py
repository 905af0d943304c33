"""Requests built with the generated classes, as a game would send them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from envbridge_protos import Limits
from envbridge_protos.codec import GameDecoder
from envbridge_protos.generated import communicator_objects_pb2 as pb

NAME = "Walker?team=0"
OK = {"status": 200}


def hello(package="4.1.0", version="1.5.0", hybrid=True):
    opening = {
        "communication_version": version,
        "package_version": package,
        "capabilities": {"hybridActions": hybrid},
    }
    output = {"rl_initialization_output": opening}
    return pb.UnityMessageProto(header=OK, unity_output=output).SerializeToString()


def ready():
    return pb.UnityMessageProto(header=OK).SerializeToString()


def game(package="4.1.0", image_order=None, **limits):
    decoder = GameDecoder(Limits(**limits), image_order)
    decoder.decode(hello(package))
    decoder.decode(ready())
    return decoder


def brain(name=NAME, continuous=1, branches=(2, 3)):
    actions = {
        "num_continuous_actions": continuous,
        "num_discrete_actions": len(branches),
        "discrete_branch_sizes": branches,
    }
    return pb.BrainParametersProto(brain_name=name, action_spec=actions)


def floats(values, shape=None, name="joints", **fields):
    values = np.asarray(values, np.float32)
    shape = values.shape if shape is None else shape
    data = {"data": values.ravel().tolist()}
    return pb.ObservationProto(shape=shape, float_data=data, name=name, **fields)


def png(planes, mode=None):
    """One file from uint8 [planes, H, W]."""
    image = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, "PNG")
    return file.getvalue()


def handmade_png(height, width, pixels, depth=8):
    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + pixels[:5], b"IDAT" + pixels[5:], b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def compressed(data, shape, mapping=(), name="eye", properties=(1, 2, 2)):
    return pb.ObservationProto(
        shape=shape,
        compression_type=pb.PNG,
        compressed_data=data,
        compressed_channel_mapping=mapping,
        dimension_properties=properties,
        name=name,
    )


def entry(agent, *observations, **fields):
    return pb.AgentInfoProto(id=agent, observations=observations, **fields)


def request(entries, brains=None, side_channel=b""):
    """`entries` is a list for the one behavior, or a dict of lists. `brains` defaults to NAME's."""
    message = pb.UnityMessageProto(header=OK)
    output = message.unity_output
    output.rl_output.side_channel = side_channel
    for name, infos in (entries if isinstance(entries, dict) else {NAME: entries}).items():
        output.rl_output.agentInfos[name].value.extend(infos)
    output.rl_initialization_output.brain_parameters.extend([brain()] if brains is None else brains)
    return message.SerializeToString()


def steps(*entries, **options):
    return game(**options).decode(request(list(entries))).behaviors[NAME]
