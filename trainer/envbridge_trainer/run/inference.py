"""Directs a run that answers games from a checkpoint. It learns nothing and writes nothing."""

import logging

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import Game
from envbridge_trainer.run.course import Course
from envbridge_trainer.run.direction import Direction
from envbridge_trainer.storage.shelf import Which
from envbridge_trainer.storage.sources import find_source

log = logging.getLogger(__name__)


class Inference(Direction):
    """Since it takes no lock on the folder, it can serve a run that is still being trained."""

    def start(self) -> None:
        from envbridge_trainer.acting.torch_policy import set_up_torch
        from envbridge_trainer.devices import resolve_device

        resolve_device(self._settings.torch_settings.device)
        set_up_torch(self._seed, learns_too=False)

    def stop(self) -> None:
        pass

    def close(self) -> None:
        pass

    def switch(self, which: Which) -> None:
        """Goes over to another checkpoint between two decisions. On an error, nothing changes."""
        from envbridge_trainer.restoring import serving_weights

        wanted = self._settings.checkpoint_settings.model_copy(update={"resume_from": which})
        changes = []
        for name, course in list(self.courses.items()):
            source = find_source(name, course.settings.init_path, self._folder, wanted)
            weights = serving_weights(name, course.spec, course.settings, source)
            if source is None or not self._policies[name].fits(weights):
                raise EnvbridgeError(
                    f"{name} has no such checkpoint with the network that is being served. "
                    "Start a new run to serve another network."
                )
            changes.append((course, weights))
        with self.actor.lock:
            self._settings = self._settings.model_copy(update={"checkpoint_settings": wanted})
            for course, weights in changes:
                self._policies[course.name].load(weights)
                course.checkpoint_step = weights.version
                log.info("%s is now served from step %d.", course.name, weights.version)

    def _begin(self, course: Course, game: Game) -> None:
        from envbridge_trainer.restoring import serving_weights

        wanted = self._settings.checkpoint_settings
        source = find_source(course.name, course.settings.init_path, self._folder, wanted)
        weights = serving_weights(course.name, course.spec, course.settings, source)
        course.begin(weights.version, training=False)
        if source:
            course.checkpoint_step = weights.version
            log.info("%s is served from step %d of %s.", course.name, weights.version, source.where)
        self._cast(course, weights, None)
