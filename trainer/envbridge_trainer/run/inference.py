"""Directs a run that answers games from a checkpoint. It learns nothing and writes nothing."""

import logging
from importlib import import_module

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.interface.actors import Found
from envbridge_trainer.interface.messages import Weights
from envbridge_trainer.run.course import Course
from envbridge_trainer.run.direction import Direction
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.shelf import Which
from envbridge_trainer.storage.sources import find_source

log = logging.getLogger(__name__)


class Inference(Direction):
    """Since it takes no lock on the folder, it can serve a run that is still being trained."""

    def __init__(
        self, settings: RunSettings, options: RunOptions, folder: RunFolder, seed: int
    ) -> None:
        super().__init__(settings, options, folder, seed)
        self._served_shapes: dict[str, dict[str, tuple[int, ...]]] = {}

    def start(self) -> None:
        import torch

        from envbridge_trainer.devices import resolve_device

        resolve_device(self._settings.torch_settings.device)
        torch.manual_seed(self._seed)  # for the weights of a behavior that has no checkpoint
        import_module("envbridge_trainer.export.acting_graph")  # before a game waits for it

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
            if source is None or _shapes(weights) != self._served_shapes.get(name):
                raise EnvbridgeError(
                    f"{name} has no such checkpoint with the network that is being served. "
                    "Start a new run to serve another network."
                )
            changes.append((course, weights))
        with self.actors.lock:
            self._settings = self._settings.model_copy(update={"checkpoint_settings": wanted})
            for course, weights in changes:
                self.actors.send(weights)
                course.checkpoint_step = weights.version
                log.info("%s is now served from step %d.", course.name, weights.version)

    def _begin(self, course: Course, found: Found) -> None:
        from envbridge_trainer.devices import acts_on_gpu, resolve_device
        from envbridge_trainer.export.acting_graph import acting_graph
        from envbridge_trainer.restoring import serving_weights

        wanted = self._settings.checkpoint_settings
        source = find_source(course.name, course.settings.init_path, self._folder, wanted)
        weights = serving_weights(course.name, course.spec, course.settings, source)
        course.begin(weights.version, training=False)
        if source:
            course.checkpoint_step = weights.version
            log.info("%s is served from step %d of %s.", course.name, weights.version, source.where)
        self._served_shapes[course.name] = _shapes(weights)
        on_gpu = acts_on_gpu(course.spec, resolve_device(self._settings.torch_settings.device))
        self._cast(course, weights, None if on_gpu else acting_graph(weights), None)


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in weights.tensors.items()}
