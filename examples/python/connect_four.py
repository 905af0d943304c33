"""Connect four, from no config to three opponents. docs/opponents.md goes through it.

python connect_four.py                                      # beside train, match or levels
python connect_four.py --bot                                # beside eval: against a scripted bot
python connect_four.py --play levels/ConnectFour_easy.onnx  # against you
"""

import argparse
from collections.abc import Callable, Sequence

import numpy as np

from envbridge_client import Behavior, Game, Sensor

ROWS, COLUMNS = 6, 7
TABLES = 32  # many games at once train faster
RANDOM_MOVES = 2  # at the start, so that games differ


class Board:
    """The players are 0 and 1."""

    def __init__(self, first: int) -> None:
        self.turn, self.winner = first, None
        self.cells = np.zeros((ROWS, COLUMNS), np.float32)  # 1 for player 0, and -1 for player 1
        self.heights = [0] * COLUMNS
        self._bits = [0, 0]  # each player's stones, column by column, with a spare row between

    @property
    def over(self) -> bool:
        return self.winner is not None or not self.free_columns()

    def free_columns(self) -> list[int]:
        return [column for column in range(COLUMNS) if self.heights[column] < ROWS]

    def seen_by(self, player: int) -> np.ndarray:
        """Its own stones are 1, so one policy can play both sides."""
        return self.cells.ravel() * (1 - 2 * player)

    def would_win(self, player: int, column: int) -> bool:
        bits = self._bits[player] | self._bit(column)
        pairs = {gap: bits & (bits >> gap) for gap in (1, ROWS, ROWS + 1, ROWS + 2)}
        return any(two & (two >> 2 * gap) for gap, two in pairs.items())

    def drop(self, column: int) -> None:
        if self.would_win(self.turn, column):
            self.winner = self.turn
        self._bits[self.turn] |= self._bit(column)
        self.cells[self.heights[column], column] = 1 - 2 * self.turn
        self.heights[column] += 1
        self.turn = 1 - self.turn

    def _bit(self, column: int) -> int:
        return 1 << int(column * (ROWS + 1) + self.heights[column])


# Chooses a column for the player whose turn it is.
Script = Callable[[Board, np.random.Generator], int]


def bot(board: Board, rng: np.random.Generator) -> int:
    """Wins if it can, blocks if it must, and otherwise tends to the centre."""
    free = board.free_columns()
    for player in (board.turn, 1 - board.turn):
        for column in free:
            if board.would_win(player, column):
                return column
    return min(free, key=lambda column: abs(column - rng.normal(COLUMNS // 2)))


def person(board: Board, rng: np.random.Generator) -> int:
    show(board)
    while True:
        answer = input("Your column (you are O): ").strip()
        if answer in [str(column + 1) for column in board.free_columns()]:
            return int(answer) - 1


def show(board: Board) -> None:
    for row in board.cells[::-1]:
        print(*(".XO"[int(cell)] for cell in row))
    print(*range(1, COLUMNS + 1))


def join(game: Game, sides: int = 2) -> list[Behavior]:
    """The two sides are two teams of one behavior."""
    sensors = [Sensor.vector(ROWS * COLUMNS)]
    return [
        game.add_behavior("ConnectFour", sensors, branches=[COLUMNS], team=side)
        for side in range(sides)
    ]


def advance(game: Game, sides: Sequence[Behavior], boards: Sequence[Board]) -> None:
    """One move at each table where it is an agent's turn. An agent's id is its table."""
    asked = [
        [table for table, board in enumerate(boards) if board.turn == side and not board.over]
        for side in range(len(sides))
    ]
    for side, tables in enumerate(asked):
        if tables:
            seen = np.array([boards[table].seen_by(side) for table in tables])
            full = np.array([boards[table].heights for table in tables]) == ROWS
            sides[side].request(seen, ids=tables, forbidden=full)
    game.step()
    for side, tables in enumerate(asked):
        for table, (column,) in zip(tables, sides[side].actions.discrete, strict=True):
            boards[table].drop(column)


def new_board(rng: np.random.Generator) -> Board:
    board = Board(first=int(rng.integers(2)))
    for column in rng.integers(COLUMNS, size=RANDOM_MOVES):
        board.drop(column)
    return board


def settle(sides: Sequence[Behavior], boards: list[Board], rng: np.random.Generator) -> None:
    """Rewards both sides of each game that is over, and starts another at its table."""
    for table, board in enumerate(boards):
        if board.over:
            for side, agents in enumerate(sides):
                reward = 0 if board.winner is None else 1 if board.winner == side else -1
                agents.end(board.seen_by(side)[None], ids=[table], reward=reward)
            boards[table] = new_board(rng)


def play(game: Game, opponent: Script | None = None, tables: int = TABLES) -> None:
    """Until the trainer ends it. With an `opponent`, that is player 1."""
    sides, rng = join(game, 1 if opponent else 2), np.random.default_rng(game.seed)

    def run() -> None:
        boards = [new_board(rng) for _ in range(tables)]
        while True:
            advance(game, sides, boards)
            for board in boards:
                if opponent and board.turn == 1 and not board.over:
                    board.drop(opponent(board, rng))
            settle(sides, boards, rng)

    game.run(run)


def play_a_person(model: str) -> None:
    game, board = Game(model=model), Board(first=1)
    sides, rng = join(game, 1), np.random.default_rng()
    while not board.over:
        board.drop(person(board, rng))
        advance(game, sides, [board])
    show(board)
    print({0: "It wins.", 1: "You win.", None: "A draw."}[board.winner])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Connect four.")
    parser.add_argument("--port", type=int, default=5004)
    parser.add_argument("--bot", action="store_true", help="the agent plays a scripted bot")
    parser.add_argument("--play", metavar="MODEL", help="you play this model, with no trainer")
    args = parser.parse_args()
    if args.play:
        play_a_person(args.play)
    else:
        play(Game(port=args.port), bot if args.bot else None)
