"""Settings that are valid, but that the trainer cannot run yet."""

from envbridge_trainer.settings.review import all_behaviors
from envbridge_trainer.settings.run import RunSettings


def unbuilt_settings(settings: RunSettings) -> list[str]:
    """Their full names, such as `behaviors.Walker.self_play`."""
    names = []
    for path, behavior in all_behaviors(settings):
        keys = [f"reward_signals.{name}" for name in behavior.reward_signals if name != "extrinsic"]
        if behavior.trainer_type in ("sac", "poca"):
            keys.insert(0, f"trainer_type: {behavior.trainer_type}")
        if behavior.self_play is not None:
            keys.append("self_play")
        if behavior.behavioral_cloning is not None:
            keys.append("behavioral_cloning")
        names += [".".join((*path, key)) for key in keys]
    return names
