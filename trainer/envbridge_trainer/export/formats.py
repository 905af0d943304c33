"""Which kind of model a game can load, and writing that kind."""

import logging
from typing import TYPE_CHECKING, Any

from envbridge_server import Game
from envbridge_trainer.export import export_unity
from envbridge_trainer.settings import NetworkSettings

if TYPE_CHECKING:
    from envbridge_trainer.networks import Policy

log = logging.getLogger(__name__)

# Plain JSON, since checkpoints keep it so that they can be exported with no game connected.
ModelFormat = dict[str, Any]


def model_format_for(game: Game, behavior: str, network: NetworkSettings) -> ModelFormat:
    version = 2 if game.hello.package_major == 1 else 3
    if version == 2 and network.memory:
        log.warning(
            "%s has memory, and this game's ML-Agents package (%s) cannot load such a model. "
            "It will train, but update the package to 2.0 or later to use the result.",
            *(behavior, game.hello.package_version),
        )
        version = 3
    return {"engine": "unity", "version": version}


def export_model(policy: "Policy", model_format: ModelFormat) -> bytes:
    return export_unity(policy, model_format["version"])
