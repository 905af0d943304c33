"""Runs an acting graph with one set of weights. Needs neither torch nor onnx."""

from collections.abc import Mapping
from typing import Any

import onnxruntime
from numpy.typing import NDArray

_Arrays = Mapping[str, NDArray[Any]]


def one_thread_options() -> Any:
    """Batches of agents do not repay waking a second thread, which would compete with training."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Failures are raised as well.
    return options


class WeightedGraph:
    def __init__(self, graph: bytes, weights: _Arrays) -> None:
        options = one_thread_options()
        # Counts are for the learner. Any other weight that the graph does not read is an error.
        weights = {name: x for name, x in weights.items() if x.dtype.kind == "f"}
        # onnxruntime may go on reading them, and does not keep them alive.
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(x) for x in weights.values()]
        options.add_external_initializers(list(weights), self._weights)
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        # Without the batch axis.
        self.inputs = {each.name: tuple(each.shape[1:]) for each in session.get_inputs()}
        self._session, self._outputs = session, [each.name for each in session.get_outputs()]

    def run(self, feed: _Arrays) -> dict[str, NDArray[Any]]:
        return dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
