"""Which trainer types exist: ours, and those that installed packages add."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from envbridge_trainer.settings.errors import SettingError, quoted, suggestion
from envbridge_trainer.settings.hyperparameters import (
    AutoSettings,
    DSACSettings,
    Hyperparameters,
    POCASettings,
    PPOSettings,
    SACSettings,
)
from envbridge_trainer.settings.reward_signals import REWARD_SIGNALS
from envbridge_trainer.settings.values import to_choice

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "envbridge.trainer_types"


class BuiltIn(NamedTuple):
    """The settings live apart from the algorithm, so that reading a config needs no torch."""

    hyperparameters: type[Hyperparameters]
    algorithm: str  # module:class
    uses: tuple[str, ...] | None = None  # as for a plug-in; None for all of ML-Agents' keys


BUILT_IN = {
    "ppo": BuiltIn(PPOSettings, "envbridge_trainer.algorithms.ppo:PPO"),
    "sac": BuiltIn(SACSettings, "envbridge_trainer.algorithms.sac:SAC"),
    "poca": BuiltIn(POCASettings, "envbridge_trainer.algorithms.poca:POCA"),
    "dsac": BuiltIn(
        DSACSettings,
        "envbridge_trainer.algorithms.dsac:DSAC",
        uses=(
            "hyperparameters",
            "network_settings.normalize",
            "network_settings.traces",
            "network_settings.boards",
            "reward_signals.extrinsic.gamma",
            "demo_path",
        ),
    ),
}
AUTO = "auto"  # not an algorithm: the run replaces it with one of the above

# The keys that only an algorithm can honor. The run sees to a behavior's other keys.
_COMMON_HYPERPARAMETERS = tuple(f"hyperparameters.{key}" for key in Hyperparameters.model_fields)
_ML_AGENTS_KEYS = (
    *_COMMON_HYPERPARAMETERS,
    "network_settings.normalize",
    "network_settings.memory",
    "reward_signals.extrinsic.gamma",
    "reward_signals.extrinsic.strength",
    *(f"reward_signals.{name}" for name in REWARD_SIGNALS if name != "extrinsic"),
    "behavioral_cloning",
)
_ALGORITHM_KEYS = (
    *_ML_AGENTS_KEYS,
    "network_settings.traces",
    "network_settings.boards",
    "demo_path",
)


def to_trainer_type(value: object) -> str:
    """A package cannot replace one of ours."""
    try:
        return to_choice(value, [AUTO, *BUILT_IN])
    except SettingError:
        name = to_choice(value, [AUTO, *BUILT_IN, *sorted(_installed().names)])
    load_plugin(name)
    return name


def hyperparameters_of(trainer_type: str) -> type[Hyperparameters]:
    if trainer_type == AUTO:
        return AutoSettings
    return (BUILT_IN.get(trainer_type) or load_plugin(trainer_type)).hyperparameters


def algorithm_of(trainer_type: str) -> Any:
    """Imports its class, and with it torch."""
    built_in = BUILT_IN.get(trainer_type)
    return resolve_name(built_in.algorithm) if built_in else load_plugin(trainer_type)


def plugin_packages() -> set[str]:
    """The top-level packages that the installed trainer types are in."""
    return {entry.module.partition(".")[0] for entry in _installed()}


def keys_used_by(trainer_type: str) -> set[str]:
    """Those that its `uses` names, by themselves or by their section."""
    if trainer_type == AUTO:
        return set(_ALGORITHM_KEYS)
    if built_in := BUILT_IN.get(trainer_type):
        uses = built_in.uses or _ML_AGENTS_KEYS
    else:
        uses = getattr(load_plugin(trainer_type), "uses", _COMMON_HYPERPARAMETERS)
    return {key for name in uses for key in _keys_under(name)}


def _keys_under(name: str) -> list[str]:
    return [key for key in _ALGORITHM_KEYS if f"{key}.".startswith(f"{name}.")]


def _check_uses(algorithm: Any, target: str) -> None:
    uses = getattr(algorithm, "uses", ())
    if not isinstance(uses, tuple | list | set | frozenset):
        raise SettingError(f"the plug-in {target} needs a tuple of keys as its `uses`.")
    own = [f"hyperparameters.{key}" for key in algorithm.hyperparameters.model_fields]
    for name in uses:
        if name not in own and not _keys_under(name):
            raise SettingError(
                f"the plug-in {target} has {quoted(name)} in its `uses`, which is not a key that "
                f"it can declare. {suggestion(str(name), _ALGORITHM_KEYS)}"
            )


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
    _check_uses(algorithm, targets[0])
    return algorithm


def _installed() -> "EntryPoints":
    from importlib.metadata import entry_points  # Slow to import, and few configs need it.

    return entry_points(group=ENTRY_POINT_GROUP)
