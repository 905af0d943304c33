"""From a `reset` or `step` message to what each policy's agents report. No sockets here."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envbridge_client.godot.frames import Message, quote
from envbridge_client.godot.observations import SCRIPT_ERROR, numbers
from envbridge_client.godot.policies import GodotPolicy, per_agent
from envbridge_client.godot.time_limits import TimeLimit
from envbridge_protos.errors import ProtocolError


class Endings(NamedTuple):
    agents: list[int]
    obs: list[NDArray[Any]]
    reward: NDArray[np.float32]
    interrupted: list[bool]
    statistics: list[tuple[str, float]]  # the numbers in their `info`, agent by agent


class PolicySteps(NamedTuple):
    """Every agent asks for a decision. For those that ended, it is the next episode's first."""

    obs: list[NDArray[Any]]
    reward: NDArray[np.float32]
    endings: Endings | None


def read_reset(message: Message, policies: list[GodotPolicy]) -> list[PolicySteps]:
    seen = per_agent(message, "obs", _count(policies))
    return [
        PolicySteps(
            each.read([seen[i] for i in each.agents]), np.zeros(len(each.agents), "f4"), None
        )
        for each in policies
    ]


def read_step(
    message: Message, previous: Message, policies: list[GodotPolicy], limits: list[TimeLimit]
) -> list[PolicySteps]:
    """`previous` is the last message that was read. Each policy has one of `limits`."""
    count = _count(policies)
    reward, done = _column(message, "reward", count), _column(message, "done", count) > 0
    if previous.get("type") == "reset":
        # Many games answer a reset by ending the old episode, and the plugin reports that only now.
        reward, done = np.where(done, np.float32(0), reward), np.zeros_like(done)
        for limit in limits:
            limit.restart()
    info = message.get("info")
    if not isinstance(info, list) or len(info) != count:
        info = [None] * count
    going_on = np.where(done, np.float32(0), reward)
    reports = []
    for policy, limit, fresh in zip(policies, limits, read_reset(message, policies), strict=True):
        endings, timed_out = None, np.zeros(count, bool)
        timed_out[policy.agents] = limit.reached(
            fresh.obs, reward[policy.agents], done[policy.agents]
        )
        if ended := [agent for agent in policy.agents if done[agent]]:
            last = [
                _ending(info[i], message["obs"][i], previous["obs"][i], timed_out[i]) for i in ended
            ]
            obs = policy.read([seen for seen, _ in last])
            prefix = f"{policy.name}/" * (len(policies) > 1)
            statistics = [(prefix + key, x) for i in ended for key, x in _numbers_in(info[i])]
            endings = Endings(ended, obs, reward[ended], [cut for _, cut in last], statistics)
        reports.append(PolicySteps(fresh.obs, going_on[policy.agents], endings))
    return reports


def _ending(info: Any, current: Any, previous: Any, timed_out: bool) -> tuple[Any, bool]:
    """The episode's last observation, and whether a time limit cut it short.

    The game's `info` overrules `timed_out`, which is a guess. The observation that comes with
    `done` usually shows the next episode. That is harmless after a true ending, but a cut is
    valued from it, so there the previous one is better.
    """
    info = info if isinstance(info, dict) else {}
    interrupted = bool(info.get("TimeLimit.truncated", timed_out))
    return info.get("terminal_observation") or (previous if interrupted else current), interrupted


def _numbers_in(info: Any) -> list[tuple[str, float]]:
    """Those that a float32 can hold. True and false count as 1 and 0."""
    return [
        (key, float(value))
        for key, value in (info.items() if isinstance(info, dict) else ())
        if isinstance(value, int | float) and abs(value) < 1e38 and key != "TimeLimit.truncated"
    ]


def _column(message: Message, key: str, count: int) -> NDArray[np.float32]:
    values = per_agent(message, key, count)
    column = numbers(values)
    if column is None or column.ndim != 1:
        raise ProtocolError(f"Its {key} is {quote(values)}, not a value per agent. {SCRIPT_ERROR}")
    return column


def _count(policies: list[GodotPolicy]) -> int:
    return sum(len(policy.agents) for policy in policies)
