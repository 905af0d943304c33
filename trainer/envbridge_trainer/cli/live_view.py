"""A live status table, shown in the terminal below the log."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from envbridge_server import GameState
from envbridge_trainer.metrics.status import BehaviorStatus, RunState, RunStatus
from envbridge_trainer.util.logs import printable

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 16
_REFRESH_SECONDS = 1.0  # in a notebook


@contextmanager
def live_view(
    status: Callable[[], RunStatus], picture: Callable[[], str] | None = None
) -> Iterator[Callable[[], None]]:
    """Gives a function that ends the view early. Shows nothing when the output is piped."""
    if Console().is_jupyter:
        with _notebook_view(lambda: render(status())):
            yield lambda: None
        return
    if not sys.stdout.isatty():
        yield lambda: None
        return

    def draw() -> RenderableType:
        scene = picture() if picture else ""
        return Group(Text.from_ansi(scene), render(status())) if scene else render(status())

    console = Console(highlight=False)
    rate = 10 if picture else 2
    with Live(console=console, get_renderable=draw, refresh_per_second=rate) as live:
        yield live.stop


def render(status: RunStatus) -> RenderableType:
    notes = Table.grid(padding=(0, 2))
    notes.add_column(style="dim")
    notes.add_row("games", Text(_games(status)))
    for behavior in status.behaviors:
        if behavior.score:
            whose = f"{printable(behavior.name)}: " if len(status.behaviors) > 1 else ""
            notes.add_row("score", Text(f"{whose}over {behavior.score.basis}"))
    if status.behaviors and status.state is not RunState.WAITING:
        time = status.shares
        notes.add_row(
            "time",
            f"games and wire {time.games:.0%} · decoding {time.decoding:.0%} · "
            f"acting {time.acting:.0%} · held {time.held:.0%}",
        )
        if any(behavior.updates for behavior in status.behaviors):
            notes.add_row("learner", _learner(status))
    for parameter, lesson in status.lessons.items():
        notes.add_row("lesson", Text(printable(f"{parameter}: {lesson}")))
    for finding in status.findings:
        notes.add_row("warning", Text(printable(str(finding)), "yellow"))
    if status.page:
        notes.add_row("page", Text(status.page))
    title = Text(f"{printable(status.run_id)} · {status.state.label} · {_clock(status.elapsed)}")
    content = Group(_behaviors(status.behaviors), "", notes) if status.behaviors else notes
    return Panel(content, title=title, title_align="left", border_style="blue")


def _behaviors(behaviors: Sequence[BehaviorStatus]) -> Table:
    table = Table(box=None, expand=True, pad_edge=False, header_style="dim", padding=(0, 1, 0, 0))
    table.add_column("behavior", no_wrap=True, max_width=24)
    table.add_column("", ratio=1)
    for heading in ("step", "left", "steps/s", "score"):
        table.add_column(heading, justify="right", no_wrap=True, min_width=7)
    table.add_column("", style="green", no_wrap=True)
    for behavior in behaviors:
        left, score = behavior.seconds_left, str(behavior.score or "")
        table.add_row(
            Text(printable(behavior.name), "bold"),
            ProgressBar(behavior.max_steps, behavior.step),
            f"{behavior.step:,}",
            "" if left is None else _clock(left),
            f"{behavior.steps_per_second:,.0f}",
            behavior.rating or score,
            _curve(behavior.rewards[-_CURVE_WIDTH:]),
        )
    return table


def _games(status: RunStatus) -> str:
    states = Counter(g.state for g in status.games if g.state is not GameState.LEFT)
    if states:
        return " · ".join(f"{count} {state.value}" for state, count in states.items())
    if status.state not in (RunState.STARTING, RunState.WAITING):
        return "none"
    return (
        "none yet: starting builds" if status.port is None else f"none: port {status.port} is open"
    )


def _learner(status: RunStatus) -> str:
    updates = sum(behavior.updates for behavior in status.behaviors)
    lag = max(behavior.lag for behavior in status.behaviors)
    text = f"busy {status.shares.learning:.0%} · {updates:,} updates · lag {lag:.1f} updates"
    dropped = sum(behavior.dropped_steps for behavior in status.behaviors)
    return f"{text} · {dropped:,} steps dropped" if dropped else text


def _curve(values: Sequence[float]) -> str:
    if len(values) < 2:
        return ""
    low, spread = min(values), (max(values) - min(values)) or 1.0
    return "".join(_BARS[round((value - low) / spread * (len(_BARS) - 1))] for value in values)


def _clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


@contextmanager
def _notebook_view(draw: Callable[[], object]) -> Iterator[None]:
    """Keeps a cell up to date with `draw`. Rich's own live display would need ipywidgets."""
    from IPython.display import display

    shown, over = display(draw(), display_id=True), threading.Event()

    def refresh() -> None:
        while not over.wait(_REFRESH_SECONDS):
            shown.update(draw())

    thread = threading.Thread(target=refresh, name="notebook view", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        shown.update(draw())
