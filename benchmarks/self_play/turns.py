"""Games in turns, with judges that know how to play them."""

import importlib.util
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from envbridge_client import Game, OnnxPolicy, Sensor

_EXAMPLE = Path(__file__).parents[2] / "examples/python/connect_four.py"
_TABLES, _BOT_GAMES, _DRAWS = 16, 1000, 20_000


class ConnectFour:
    """The example's game, against its bot, which wins, blocks, or else plays near the centre."""

    def __init__(self, game: Game) -> None:
        spec = importlib.util.spec_from_file_location("connect_four", _EXAMPLE)
        assert spec and spec.loader
        self._rules: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self._rules)
        self._game, self._sides = game, self._rules.join(game)
        self._rng = np.random.default_rng(game.seed)
        self._boards = [self._rules.new_board(self._rng) for _ in range(self._rules.TABLES)]

    def advance(self) -> int:
        self._rules.advance(self._game, self._sides, self._boards)
        self._rules.settle(self._sides, self._boards, self._rng)
        return len(self._boards)

    def judge(self, model: OnnxPolicy, earlier: OnnxPolicy) -> str:
        likeliest, drawn = (self._wins(model, deterministic) for deterministic in (True, False))
        return f"beats the bot in {likeliest:.0%}, or {drawn:.0%} with random draws"

    def _wins(self, model: OnnxPolicy, deterministic: bool) -> float:
        rng = np.random.default_rng(0)
        boards = [self._rules.new_board(rng) for _ in range(_BOT_GAMES)]
        while playing := [board for board in boards if not board.over]:
            seen = np.array([board.seen_by(0) for board in playing])
            full = np.array([board.heights for board in playing]) == self._rules.ROWS
            columns = model.act([seen], full, deterministic=deterministic)[0].discrete[:, 0]
            for board, column in zip(playing, columns, strict=True):
                board.drop(self._rules.bot(board, rng) if board.turn else column)
        return float(np.mean([board.winner == 0 for board in boards]))


class _Spiel:
    """A game of the open_spiel package, as two teams of one behavior."""

    name: ClassVar[str]

    def __init__(self, game: Game) -> None:
        import pyspiel

        self._game, self._rng = game, np.random.default_rng(game.seed)
        self._rules = pyspiel.load_game(self.name)
        self._states = [self._dealt() for _ in range(_TABLES)]
        self._choices = self._rules.num_distinct_actions()
        sensors = [Sensor.vector(len(self.seen(self._states[0], 0)))]
        self._sides = [
            game.add_behavior("Player", sensors, branches=[self._choices], team=side)
            for side in (0, 1)
        ]

    def seen(self, state: Any, side: int) -> np.ndarray:
        return np.array(state.information_state_tensor(side), np.float32)

    def advance(self) -> int:
        turns = np.array([state.current_player() for state in self._states])
        for side in np.unique(turns):
            tables = np.flatnonzero(turns == side)
            states = [self._states[table] for table in tables]
            seen = np.array([self.seen(state, side) for state in states])
            self._sides[side].request(seen, ids=tables, forbidden=self._forbidden(states))
        self._game.step()
        moves = {side: iter(self._sides[side].actions.discrete[:, 0]) for side in np.unique(turns)}
        for table, state in enumerate(self._states):
            state.apply_action(next(moves[turns[table]]))
            if state.is_terminal():
                for side, reward in enumerate(state.returns()):
                    self._sides[side].end(self.seen(state, side)[None], ids=[table], reward=reward)
                self._states[table] = self._dealt()
        return _TABLES

    def choices(self, model: OnnxPolicy, state: Any, draws: int) -> np.ndarray:
        """How often the model takes each action here. One draw gives its likeliest."""
        side, memory, past = state.current_player(), None, self._rules.new_initial_state()
        for action in state.history() if model.memory_size else ():
            if past.current_player() == side:
                memory = model.act([self.seen(past, side)[None]], memory=memory)[1]
            past.apply_action(action)
        actions, _ = model.act(
            [self.seen(state, side)[None].repeat(draws, 0)],
            self._forbidden([state]).repeat(draws, 0),
            None if memory is None else memory.repeat(draws, 0),
            deterministic=draws == 1,
        )
        return np.bincount(actions.discrete[:, 0], minlength=self._choices) / draws

    def _dealt(self) -> Any:
        state = self._rules.new_initial_state()
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(self._rng.choice(outcomes, p=chances))
        return state

    def _forbidden(self, states: list[Any]) -> np.ndarray:
        return np.array([state.legal_actions_mask() for state in states]) == 0


class TicTacToe(_Spiel):
    """Against a perfect player, which takes any of its best moves."""

    name = "tic_tac_toe"

    def seen(self, state: Any, side: int) -> np.ndarray:
        _, noughts, crosses = np.reshape(state.observation_tensor(side), (3, 9))
        return np.float32(1 - 2 * side) * (crosses - noughts).astype(np.float32)

    def judge(self, model: OnnxPolicy, earlier: OnnxPolicy) -> str:
        from open_spiel.python.algorithms.get_all_states import get_all_states

        states = get_all_states(self._rules, to_string=str)

        @cache
        def value(board: str) -> float:
            """To the first player."""
            state = states[board]
            if state.is_terminal():
                return float(state.returns()[0])
            best = min if state.current_player() else max
            return best(value(str(state.child(action))) for action in state.legal_actions())

        @cache
        def loses(board: str, side: int, draws: int) -> float:
            state = states[board]
            if state.is_terminal():
                return float(state.returns()[side] < 0)
            after = {action: str(state.child(action)) for action in state.legal_actions()}
            if state.current_player() == side:
                shares = dict(enumerate(self.choices(model, state, draws)))
            else:
                best = [a for a, child in after.items() if value(child) == value(board)]
                shares = dict.fromkeys(best, 1 / len(best))
            return sum(p * loses(after[a], side, draws) for a, p in shares.items() if p)

        empty = str(self._rules.new_initial_state())
        likeliest, drawn = ((loses(empty, 0, n) + loses(empty, 1, n)) / 2 for n in (1, 200))
        return f"loses {likeliest:.1%} to perfect play, or {drawn:.1%} with random draws"


class Kuhn(_Spiel):
    """Kuhn poker. Exploitability is what the best reply wins in a hand, beyond the game's value."""

    name = "kuhn_poker"

    def judge(self, model: OnnxPolicy, earlier: OnnxPolicy) -> str:
        from open_spiel.python.algorithms.exploitability import exploitability
        from open_spiel.python.policy import TabularPolicy

        table = TabularPolicy(self._rules)
        table.action_probability_array[:] = [self.choices(model, s, _DRAWS) for s in table.states]
        return f"exploitability {exploitability(self._rules, table):.3f}"
