"""The exceptions of `mlagents_envs`. As there, none derives from another but the first."""

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.side_channels import SideChannelError, WrongDirectionError

UnityException = EnvbridgeError
UnityCommunicationException = WrongDirectionError
UnitySideChannelException = SideChannelError


class UnityEnvironmentException(EnvbridgeError):
    """The game cannot be started, has crashed, or is used after `close`."""


class UnityTimeOutException(EnvbridgeError):
    """The game sent nothing within `timeout_wait`."""


class UnityCommunicatorStoppedException(EnvbridgeError):
    """The game has quit."""


class UnityActionException(EnvbridgeError):
    """An unknown behavior, or actions of the wrong shape."""


class UnityObservationException(EnvbridgeError):
    """The game sent a step that does not fit its specs."""


class NonFiniteError(UnityObservationException, RuntimeError):
    """NaN or infinity came from the game. ML-Agents scripts expect a RuntimeError."""


class UnityPolicyException(EnvbridgeError):
    """For algorithms to raise."""


class UnityWorkerInUseException(EnvbridgeError):
    """Another program holds the worker's port."""

    def __init__(self, worker_id: int) -> None:
        super().__init__(worker_id)
        self.worker_id = worker_id

    def __str__(self) -> str:
        return (
            f"The port of worker {self.worker_id} is in use. Close the environment that holds it, "
            "or choose another worker_id or base_port."
        )
