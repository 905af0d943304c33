"""Stands in for the Godot RL Agents plugin: its side of the wire, and its reading of a model."""

import json
import socket
import struct

import numpy as np
import onnxruntime


def box(*size):
    return {"space": "box", "size": list(size)}


def continuous(size):
    return {"action_type": "continuous", "size": size}


def discrete(size):
    return {"action_type": "discrete", "size": size}


def env_info(agents=1, obs=None, actions=None, **fields):
    return {
        "type": "env_info",
        "n_agents": agents,
        "observation_space": obs or {"obs": box(2)},
        "action_space": actions or {"move": continuous(1)},
    } | fields


def step(obs, reward=None, done=None, **fields):
    reward, done = reward or [0] * len(obs), done or [False] * len(obs)
    return {"type": "step", "obs": obs, "reward": reward, "done": done} | fields


class Plugin:
    """A game, driven one message at a time."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self._incoming = self.socket.makefile("rb")

    def receive(self):
        (size,) = struct.unpack("<I", self._incoming.read(4))
        return json.loads(self._incoming.read(size).decode("ascii"))

    def answer(self, message):
        """Sends a dict, or text as it is, and gives what comes next."""
        body = (message if isinstance(message, str) else json.dumps(message)).encode()
        self.socket.sendall(struct.pack("<I", len(body)) + body)
        return self.receive()

    def introduce(self, info):
        assert self.receive() == {"type": "handshake", "major_version": "0", "minor_version": "7"}
        assert self.receive() == {"type": "env_info"}
        return self.answer(info)

    def start(self, info, obs):
        assert self.introduce(info) == {"type": "reset"}
        return self.answer({"type": "reset", "obs": obs})

    def close(self):
        self._incoming.close()
        self.socket.close()


class InEngine:
    """Runs one agent at a time, and reads the output by the declared action space."""

    def __init__(self, model, action_space):
        self._session = onnxruntime.InferenceSession(model)
        self._space = action_space
        (width,) = [each.shape[1] for each in self._session.get_outputs() if each.name == "output"]
        assert isinstance(width, int)
        sizes = [a["size"] for a in action_space.values() if a["action_type"] == "continuous"]
        self._means_only = len(sizes) == len(action_space) and sum(sizes) == width

    def act(self, obs):
        feed = {name: np.array(value, np.float32).reshape(1, -1) for name, value in obs.items()}
        feed["state_ins"] = np.ones(1, np.float32)
        (row,), _ = self._session.run(["output", "state_outs"], feed)
        action = {}
        for name, space in self._space.items():
            slots, row = np.split(row, [space["size"]])
            if space["action_type"] == "discrete":
                # The plugin looks for a logit above 0, and takes the first choice if there is none.
                action[name] = int(np.append(0, slots).argmax().clip(min=1)) - 1
            else:
                action[name] = slots.clip(-1, 1).tolist()
                row = row if self._means_only else row[space["size"] :]
        assert not len(row)
        return action
