"""Which trainer types exist: ours, and those that installed packages add."""

from typing import TYPE_CHECKING, Any

from envbridge_trainer.settings.errors import SettingError, quoted
from envbridge_trainer.settings.hyperparameters import (
    Hyperparameters,
    POCASettings,
    PPOSettings,
    SACSettings,
)
from envbridge_trainer.settings.values import to_choice

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "envbridge.trainer_types"

BUILT_IN: dict[str, type[Hyperparameters]] = {
    "ppo": PPOSettings,
    "sac": SACSettings,
    "poca": POCASettings,
}


def to_trainer_type(value: object) -> str:
    """A package cannot replace one of ours."""
    try:
        return to_choice(value, BUILT_IN)
    except SettingError:
        name = to_choice(value, [*BUILT_IN, *sorted(_installed().names)])
    load_plugin(name)
    return name


def hyperparameters_of(trainer_type: str) -> type[Hyperparameters]:
    return BUILT_IN.get(trainer_type) or load_plugin(trainer_type).hyperparameters


def load_plugin(name: str) -> Any:
    """The algorithm's class. A package is imported only once a config names its type."""
    entries = _installed().select(name=name)
    if len(targets := sorted({entry.value for entry in entries})) != 1:
        raise SettingError(
            f"{quoted(name)} must come from one package, but comes from: "
            f"{', '.join(targets) or 'none'}. Leave exactly one installed."
        )
    try:
        algorithm = entries[name].load()
    except Exception as error:  # Another's code may fail in any way.
        raise SettingError(
            f"the plug-in {targets[0]} could not be loaded ({type(error).__name__}: {error}). "
            "Repair or reinstall its package."
        ) from None
    model = getattr(algorithm, "hyperparameters", None)
    if not (isinstance(model, type) and issubclass(model, Hyperparameters)):
        raise SettingError(
            f"the plug-in {targets[0]} needs a class attribute `hyperparameters` that is a "
            "subclass of envbridge_trainer.plugins.Hyperparameters."
        )
    return algorithm


def _installed() -> "EntryPoints":
    from importlib.metadata import entry_points  # Slow to import, and few configs need it.

    return entry_points(group=ENTRY_POINT_GROUP)
