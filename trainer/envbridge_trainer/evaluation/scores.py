"""Which episodes count, and the figures made from them, as plain JSON and as text."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.names import split_behavior_name
from envbridge_protos.side_channels import EnvironmentStats
from envbridge_protos.side_channels import StatsAggregationMethod as Method
from envbridge_protos.specs import BehaviorSpec
from envbridge_server.episodes import Episode
from envbridge_trainer.acting.agent_tracker import Followed
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.winners import GameRules, merit, who_won
from envbridge_trainer.evaluation.playback import (
    EPISODE_BYTES,
    RUNNING_BYTES,
    Recording,
    Recordings,
)
from envbridge_trainer.metrics.scores import Returns, number
from envbridge_trainer.metrics.statistics import Statistics

FEWEST_TO_JUDGE = 10  # fewer episodes can all agree by chance, and their interval is then too small

_ENDINGS = "won", "drew", "lost"
_Z = 1.96
_ROUNDING = 1e-6  # of the float32 that games send


class Tally(NamedTuple):
    """One player's games. A result that the rewards leave open is shared, as fractions."""

    wins: float = 0.0
    draws: float = 0.0
    losses: float = 0.0

    def __str__(self) -> str:
        wins, draws, losses = (f"{round(each, 1):g}" for each in self)
        return f"won {wins}, drew {draws}, lost {losses}: {self.points}"

    @property
    def games(self) -> int:
        return round(sum(self))

    @property
    def share(self) -> float:
        """Of the points, where a draw is worth half a win."""
        return (self.wins + self.draws / 2) / sum(self) if self.games else 0.5

    @property
    def interval(self) -> tuple[float, float]:
        """The share's 95% interval. Two wins and two losses are added (Agresti and Coull, 1998).

        Without them, a player that won ten games of ten would be certain to win all.
        """
        padded = self.plus(Tally(2, 0, 2))
        variance = (padded.wins + padded.draws / 4) / sum(padded) - padded.share**2
        margin = _Z * math.sqrt(variance / sum(padded))
        low, high = padded.share - margin, padded.share + margin
        return max(0.0, min(low, self.share)), min(1.0, max(high, self.share))

    @property
    def points(self) -> str:
        low, high = self.interval
        return f"{self.share:.0%} of the points ({low:.0%} to {high:.0%})"

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(self, other, strict=True)))

    def reversed(self) -> "Tally":
        """The opponent's."""
        return Tally(self.losses, self.draws, self.wins)

    def as_json(self) -> dict[str, Any]:
        counts = {key: int(n) if n % 1 == 0 else n for key, n in self._asdict().items()}
        return counts | {"share": self.share, "interval": list(self.interval)}


@dataclass(eq=False)
class SampledEpisode:
    episode: Episode
    recording: Recording | None
    statistics: Statistics = field(default_factory=Statistics)
    outcome: Outcome = field(init=False)  # once it has ended


class EpisodeSample:
    """The first episodes to begin, each followed to its end. With a `gamma`, they are recorded.

    The first to end would be the short ones: of 32 agents, those that fall over at once finish
    many episodes before a good one finishes its first. Whether an episode is among the first to
    begin does not depend on how it goes.
    """

    def __init__(self, size: int, spec: BehaviorSpec, gamma: float | None = None) -> None:
        self.size, self.spec = size, spec
        self.finished: list[SampledEpisode] = []
        self.abandoned = 0
        self.recordings = Recordings()
        self.statistics = Statistics()  # all that the game has sent
        self.summed: set[str] = set()  # for those, an episode with no value has 0
        self.unassigned: set[str] = set()  # those that cannot be told apart by episode
        self._gamma = gamma
        self._open: dict[Episode, SampledEpisode] = {}
        self._running: defaultdict[int, set[Episode]] = defaultdict(set)  # by game, sampled or not
        self._one_agent = True  # at a time, in each game
        self._just_ended: list[SampledEpisode | None] = []

    @property
    def complete(self) -> bool:
        return len(self.finished) == self.size

    def update(self, followed: Followed) -> None:
        news, outcomes = followed.episodes, iter(followed.outcomes)
        for row, episode in enumerate(news.ended):
            sampled = None
            if episode is not None:
                self._running[episode.game].discard(episode)
                outcome = next(outcomes)
                if sampled := self._open.pop(episode, None):
                    self._finish(sampled, outcome, followed, row)
            self._just_ended.append(sampled)
        for episode in news.begun:
            self._running[episode.game].add(episode)
            self._one_agent &= len(self._running[episode.game]) == 1
            if len(self.finished) + len(self._open) < self.size:
                recording = None if self._gamma is None else Recording(self._gamma)
                self._open[episode] = SampledEpisode(episode, recording)
        most_bytes = min(EPISODE_BYTES, RUNNING_BYTES // max(1, len(self._open)))
        for row, episode in enumerate(news.deciding):
            if (sampled := self._open.get(episode)) and sampled.recording:
                sampled.recording.add_decision(followed, row, most_bytes)

    def abandon(self, episodes: Sequence[Episode]) -> None:
        """These will never end, so later ones take their places."""
        for episode in episodes:
            self._running[episode.game].discard(episode)
            self.abandoned += self._open.pop(episode, None) is not None

    def end_message(self, game: int, statistics: EnvironmentStats) -> None:
        """Gives a message's statistics to its episodes. On the wire, they name no agent.

        With one agent, all are its own. With more, a statistic must come once for each ending, and
        is then taken to be in the endings' order.
        """
        ended, self._just_ended = self._just_ended, []
        for tag, entries in statistics.items():
            owners: Sequence[SampledEpisode | None] = ended
            if self._one_agent:
                only = [*ended, *map(self._open.get, self._running[game]), None][0]
                owners = [only] * len(entries)
            for value, method in entries:
                self.statistics.add_from_game(tag, value, method)
            if tag not in self.statistics:  # it is not finite, or there are too many
                continue
            if entries[-1][1] is Method.SUM:
                self.summed.add(tag)
            if len(owners) != len(entries):
                self.unassigned.add(tag)
                continue
            for owner, (value, method) in zip(owners, entries, strict=True):
                if owner:
                    owner.statistics.add(tag, [value], method)

    def _finish(
        self, sampled: SampledEpisode, outcome: Outcome, followed: Followed, row: int
    ) -> None:
        sampled.outcome = outcome
        self.finished.append(sampled)
        if recording := sampled.recording:
            recording.add_ending(followed, row, sampled.episode.memory)
            self.recordings.add(recording, outcome.total)
            sampled.recording = None  # so that `recordings` can let it go


def summarize(
    full_name: str, sample: EpisodeSample, steps: Mapping[str, int], only_team: bool
) -> dict[str, Any]:
    """`steps` has the step of each behavior's checkpoint. Only an `only_team` can have results."""
    name, team = split_behavior_name(full_name)
    outcomes = [each.outcome for each in sample.finished]
    whole = [each for each in outcomes if not each.outlived] or outcomes
    results = who_won(whole) if only_team and _is_contest(whole) else np.zeros((0, 3))
    endings = {id(o): _ENDINGS[row.argmax()] for o, row in zip(whole, results, strict=False)}
    overall = sample.statistics.scalars()
    tags = sorted(overall.keys() - sample.unassigned)
    titles = {index: title for title, index in sample.recordings.chosen().items()}
    rows: list[dict[str, Any]] = []
    for index, sampled in enumerate(sample.finished):
        outcome = sampled.outcome
        own = dict.fromkeys(sample.summed, 0.0) | sampled.statistics.scalars()
        rows.append(
            {
                "number": index + 1,
                "score": outcome.total,
                "length": outcome.transitions,
                "ending": endings.get(id(outcome), "cut short" if outcome.interrupted else "ended"),
                "statistics": {tag: own[tag] for tag in tags if tag in own},
                "kept": titles.get(index),
            }
        )
    by_tag = {t: [row["statistics"][t] for row in rows if t in row["statistics"]] for t in tags}
    return {
        "behavior": name,
        "team": team,
        "step": steps.get(name),
        "episodes": len(outcomes),
        "abandoned": sample.abandoned,
        "score": _spread([each.total for each in whole]),
        "reward": _spread([each.reward for each in outcomes]),
        "group_reward": _spread([each.group_reward for each in outcomes]),
        "length": _spread([each.transitions for each in outcomes]),
        "results": Tally(*results.sum(0).tolist()).as_json() if len(results) else None,
        "statistics": {tag: _spread(values) for tag, values in by_tag.items() if values},
        "game_statistics": {tag: overall[tag] for tag in sorted(sample.unassigned)},
        "rewards": [each.reward for each in outcomes],
        "list": rows,
    }


def describe(entry: Mapping[str, Any]) -> list[str]:
    step = "" if entry["step"] is None else f", from step {entry['step']}"
    lost = f", and {entry['abandoned']} that never ended" if entry["abandoned"] else ""
    lines = [f"{entry['behavior']}, team {entry['team']}{step}: {entry['episodes']} episodes{lost}"]
    group = entry["group_reward"]
    in_groups = bool(group and (group["min"] or group["max"]))
    keys = ("reward", "group_reward", "score", "length") if in_groups else ("reward", "length")
    spreads = [*((key.replace("_", " "), entry[key]) for key in keys), *entry["statistics"].items()]
    for label, spread in spreads:
        if spread:
            mean = f"{spread['mean']:.3f}"
            if spread["std"] is not None:
                mean += f" (standard error {spread['standard_error']:.3f}), std {spread['std']:.3f}"
            ends = ", ".join(f"{end} {spread[end]:.4g}" for end in ("min", "median", "max"))
            lines.append(f"  {label:<13} mean {mean}, {ends}")
    for tag, value in entry["game_statistics"].items():
        lines.append(f"  {tag:<13} {number(value)} for the whole game")
    if results := entry["results"]:
        lines.append(f"  {Tally(results['wins'], results['draws'], results['losses'])}")
    return lines


def require_enough_to_judge(episodes: int) -> None:
    if episodes < FEWEST_TO_JUDGE:
        raise EnvbridgeError(
            f"A score over {episodes} episodes is too unsure to fail by. "
            f"Play {FEWEST_TO_JUDGE} or more."
        )


def judge(
    entries: Sequence[Mapping[str, Any]], least: float, statistic: str | None = None
) -> tuple[bool, list[str]]:
    """Whether any behavior is below `least` by more than its noise, and a sentence on each."""
    failed, lines = False, []
    for entry in entries:
        if not (spread := entry["statistics"].get(statistic) if statistic else entry["score"]):
            continue
        mean, margin = spread["mean"], spread["margin"]
        text = f"{entry['behavior']}: its {statistic or 'score'} of {number(mean)}"
        text += "" if margin is None else f" ± {number(margin, 2)}"
        if mean >= least - _ROUNDING * abs(least):
            lines.append(f"{text} reaches {least:g}.")
        elif margin is None or mean + margin >= least:
            lines.append(
                f"{text} is below {least:g}, but within noise of it, so it passes. "
                "More episodes would tell."
            )
        else:
            failed = True
            lines.append(f"{text} is below {least:g}.")
    if lines:
        return failed, lines
    if any(statistic in entry["game_statistics"] for entry in entries):
        raise EnvbridgeError(
            f"The game sends {statistic!r} for several agents, and not once as each episode ends, "
            "so it has no value for each episode. Send it just before you end each one."
        )
    known = sorted({tag for entry in entries for tag in entry["statistics"]})
    raise EnvbridgeError(
        f"The game sent no statistic {statistic!r}. It sent: {', '.join(known) or 'none'}."
    )


def _is_contest(outcomes: Sequence[Outcome]) -> bool:
    """Whether episodes seem to be won and lost. A game does not announce that it has an opponent.

    They do if last rewards have both signs, outweigh the others, and for one sign are all about
    equal. So they do if the only reward is a last 1 or -1. In a game of fixed length, whole numbers
    of both signs are taken to be points.
    """
    on_points = GameRules(outcomes).on_points
    values = np.array([merit(each, on_points) for each in outcomes])
    wins, losses = values[values > 0], -values[values < 0]
    if len(wins) and len(losses):
        if on_points:
            return not (values % 1).any()
        others = np.mean([abs(each.total - each.final_reward) for each in outcomes])
        is_fixed = any(each.std() <= 0.15 * each.mean() for each in (wins, losses))
        return is_fixed and bool(2 * min(wins.mean(), losses.mean()) >= others)
    # A time limit with no reward is how a maze, too, ends.
    plain = all(each.total == each.final_reward and not each.interrupted for each in outcomes)
    return plain and set(np.abs(values).tolist()) - {0} == {1}


def _spread(values: Sequence[float]) -> dict[str, float | None] | None:
    if not values:
        return None
    estimate = Returns.of(values).estimate()
    margin = None if estimate.error is None else estimate.margin
    if margin and margin < _ROUNDING * abs(estimate.mean):
        margin = 0.0
    return {
        "mean": estimate.mean,
        "std": estimate.std,  # of the sample; None with one episode
        "standard_error": estimate.error,
        "margin": margin,
        "min": min(values),
        "median": float(np.median(values)),
        "max": max(values),
    }
