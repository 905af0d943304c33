"""Draws the lander as text, in characters that every common terminal font has."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

_WIDTH, _HEIGHT = 60, 16
_GROUND = _HEIGHT - 1  # the row that the lander stands on
_HALF_SPAN = 1.0  # of the world, in view
_HULLS = {
    -1: ("▄█▄  ", "▐█o█▌"),
    0: (" ▄█▄ ", "▐█o█▌"),
    1: ("  ▄█▄", "▐█o█▌"),
}


class Flight(NamedTuple):
    pad: float
    x: float
    y: float
    speed: float
    tilt: float
    fuel: float
    burning: bool
    legs: bool


def draw_flight(flight: Flight, pad_radius: float, landings: Sequence[bool]) -> str:
    """Always the same number of lines, each of the same width."""
    canvas = _backdrop()
    left, right = _column(flight.pad - pad_radius), _column(flight.pad + pad_radius)
    for hillside in canvas[_GROUND - 3 : _GROUND]:
        hillside[left - 3 : right + 4] = " " * (right - left + 7)
    _stamp(canvas, _GROUND - 1, left - 2, "►" + " " * (right - left + 3) + "◄")
    _stamp(canvas, _GROUND, left - 2, "╔" + "═" * (right - left + 3) + "╗")

    column = min(max(_column(flight.x), 2), _WIDTH - 3)
    feet = _GROUND - 1 - round(min(max(flight.y, 0), 1) * (_GROUND - 3))
    lean = 0 if abs(flight.tilt) < 0.2 else int(math.copysign(1, flight.tilt))
    for row, line in enumerate(_HULLS[lean], feet - 2):
        _stamp(canvas, row, column - 2, line)
    _stamp(canvas, feet, column - 2, "╝   ╚" if flight.legs else "")
    if flight.burning:
        _stamp(canvas, feet, column, "▼")
        if feet + 1 < _GROUND:
            _stamp(canvas, feet + 1, column - 1 - lean, "░▒░")

    tank = "█" * math.ceil(10 * max(flight.fuel, 0))
    gauges = f" fuel {tank:░<10}   height {max(flight.y, 0):4.2f}   speed {flight.speed:4.2f}"
    record = " landings " + " ".join("■" if landed else "·" for landed in landings)
    rule = "─" * _WIDTH
    return "\n".join(
        [
            f"┌{rule}┐",
            *(f"│{''.join(row)}│" for row in canvas),
            f"├{rule}┤",
            *(f"│{line:<{_WIDTH}}│" for line in (gauges, record)),
            f"└{rule}┘",
        ]
    )


def _backdrop() -> list[list[str]]:
    canvas = [[" "] * _WIDTH for _ in range(_HEIGHT)]
    sky = Random(4)
    for star in "·" * 18 + "++*":
        canvas[sky.randrange(_GROUND - 3)][sky.randrange(_WIDTH)] = star
    for column in range(_WIDTH):
        hill = 1 + 1.3 * math.sin(column / 4) + math.sin(column / 9 + 2)
        for row in range(_GROUND - max(round(hill), 0), _GROUND):
            canvas[row][column] = "░"
        canvas[_GROUND][column] = "▓"
    return canvas


def _column(x: float) -> int:
    return round((x / _HALF_SPAN + 1) / 2 * (_WIDTH - 1))


def _stamp(canvas: list[list[str]], row: int, left: int, text: str) -> None:
    for column, character in enumerate(text, left):
        if character != " " and 0 <= column < _WIDTH:
            canvas[row][column] = character
