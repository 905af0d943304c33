# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SubmitRunRequest(_message.Message):
    __slots__ = ("config", "run_id", "port", "realtime", "inference", "resume", "force", "initialize_from", "set", "config_name")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    REALTIME_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    INITIALIZE_FROM_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    CONFIG_NAME_FIELD_NUMBER: _ClassVar[int]
    config: str
    run_id: str
    port: int
    realtime: bool
    inference: bool
    resume: bool
    force: bool
    initialize_from: str
    set: _containers.RepeatedScalarFieldContainer[str]
    config_name: str
    def __init__(self, config: _Optional[str] = ..., run_id: _Optional[str] = ..., port: _Optional[int] = ..., realtime: bool = ..., inference: bool = ..., resume: bool = ..., force: bool = ..., initialize_from: _Optional[str] = ..., set: _Optional[_Iterable[str]] = ..., config_name: _Optional[str] = ...) -> None: ...

class SubmitChunk(_message.Message):
    __slots__ = ("run", "demo_path", "file_name", "data")
    RUN_FIELD_NUMBER: _ClassVar[int]
    DEMO_PATH_FIELD_NUMBER: _ClassVar[int]
    FILE_NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    run: SubmitRunRequest
    demo_path: str
    file_name: str
    data: bytes
    def __init__(self, run: _Optional[_Union[SubmitRunRequest, _Mapping]] = ..., demo_path: _Optional[str] = ..., file_name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class DownloadRunRequest(_message.Message):
    __slots__ = ("run_id", "replay")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    replay: bool
    def __init__(self, run_id: _Optional[str] = ..., replay: bool = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("path", "data")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    path: str
    data: bytes
    def __init__(self, path: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class ReadLogRequest(_message.Message):
    __slots__ = ("run_id", "follow", "tail")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    follow: bool
    tail: int
    def __init__(self, run_id: _Optional[str] = ..., follow: bool = ..., tail: _Optional[int] = ...) -> None: ...

class LogChunk(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class DeleteRunResponse(_message.Message):
    __slots__ = ("removed_folder",)
    REMOVED_FOLDER_FIELD_NUMBER: _ClassVar[int]
    removed_folder: bool
    def __init__(self, removed_folder: bool = ...) -> None: ...

class ListRunsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListRunsResponse(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    def __init__(self, runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class StopRunRequest(_message.Message):
    __slots__ = ("run_id", "quit_games")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    QUIT_GAMES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    quit_games: bool
    def __init__(self, run_id: _Optional[str] = ..., quit_games: bool = ...) -> None: ...

class SwitchCheckpointRequest(_message.Message):
    __slots__ = ("run_id", "step", "best")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    step: int
    best: bool
    def __init__(self, run_id: _Optional[str] = ..., step: _Optional[int] = ..., best: bool = ...) -> None: ...

class SetParameterRequest(_message.Message):
    __slots__ = ("run_id", "name", "value")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    name: str
    value: float
    def __init__(self, run_id: _Optional[str] = ..., name: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class DownloadModelRequest(_message.Message):
    __slots__ = ("run_id", "behavior", "step", "best", "as_checkpoint")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    BEHAVIOR_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    AS_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    behavior: str
    step: int
    best: bool
    as_checkpoint: bool
    def __init__(self, run_id: _Optional[str] = ..., behavior: _Optional[str] = ..., step: _Optional[int] = ..., best: bool = ..., as_checkpoint: bool = ...) -> None: ...

class ModelChunk(_message.Message):
    __slots__ = ("data", "file_name", "info")
    DATA_FIELD_NUMBER: _ClassVar[int]
    FILE_NAME_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    file_name: str
    info: ModelInfo
    def __init__(self, data: _Optional[bytes] = ..., file_name: _Optional[str] = ..., info: _Optional[_Union[ModelInfo, _Mapping]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("behavior", "step", "latest", "best", "mean_reward", "steps_behind", "served_step", "score_margin", "score_basis", "shipped", "elo", "elo_margin")
    BEHAVIOR_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    MEAN_REWARD_FIELD_NUMBER: _ClassVar[int]
    STEPS_BEHIND_FIELD_NUMBER: _ClassVar[int]
    SERVED_STEP_FIELD_NUMBER: _ClassVar[int]
    SCORE_MARGIN_FIELD_NUMBER: _ClassVar[int]
    SCORE_BASIS_FIELD_NUMBER: _ClassVar[int]
    SHIPPED_FIELD_NUMBER: _ClassVar[int]
    ELO_FIELD_NUMBER: _ClassVar[int]
    ELO_MARGIN_FIELD_NUMBER: _ClassVar[int]
    behavior: str
    step: int
    latest: bool
    best: bool
    mean_reward: float
    steps_behind: int
    served_step: int
    score_margin: float
    score_basis: str
    shipped: bool
    elo: float
    elo_margin: float
    def __init__(self, behavior: _Optional[str] = ..., step: _Optional[int] = ..., latest: bool = ..., best: bool = ..., mean_reward: _Optional[float] = ..., steps_behind: _Optional[int] = ..., served_step: _Optional[int] = ..., score_margin: _Optional[float] = ..., score_basis: _Optional[str] = ..., shipped: bool = ..., elo: _Optional[float] = ..., elo_margin: _Optional[float] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("run_id", "state", "port", "inference", "realtime", "behaviors", "games", "time", "lessons", "parameters", "restarts", "error")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Run.State]
        STARTING: _ClassVar[Run.State]
        WAITING: _ClassVar[Run.State]
        TRAINING: _ClassVar[Run.State]
        SERVING: _ClassVar[Run.State]
        PAUSED: _ClassVar[Run.State]
        SAVING: _ClassVar[Run.State]
        FINISHED: _ClassVar[Run.State]
        STOPPED: _ClassVar[Run.State]
        FAILED: _ClassVar[Run.State]
    STATE_UNSPECIFIED: Run.State
    STARTING: Run.State
    WAITING: Run.State
    TRAINING: Run.State
    SERVING: Run.State
    PAUSED: Run.State
    SAVING: Run.State
    FINISHED: Run.State
    STOPPED: Run.State
    FAILED: Run.State
    class LessonsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ParametersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_FIELD_NUMBER: _ClassVar[int]
    REALTIME_FIELD_NUMBER: _ClassVar[int]
    BEHAVIORS_FIELD_NUMBER: _ClassVar[int]
    GAMES_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    LESSONS_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    state: Run.State
    port: int
    inference: bool
    realtime: bool
    behaviors: _containers.RepeatedCompositeFieldContainer[Behavior]
    games: _containers.RepeatedCompositeFieldContainer[Game]
    time: TimeShares
    lessons: _containers.ScalarMap[str, str]
    parameters: _containers.ScalarMap[str, float]
    restarts: int
    error: str
    def __init__(self, run_id: _Optional[str] = ..., state: _Optional[_Union[Run.State, str]] = ..., port: _Optional[int] = ..., inference: bool = ..., realtime: bool = ..., behaviors: _Optional[_Iterable[_Union[Behavior, _Mapping]]] = ..., games: _Optional[_Iterable[_Union[Game, _Mapping]]] = ..., time: _Optional[_Union[TimeShares, _Mapping]] = ..., lessons: _Optional[_Mapping[str, str]] = ..., parameters: _Optional[_Mapping[str, float]] = ..., restarts: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class Behavior(_message.Message):
    __slots__ = ("name", "step", "max_steps", "training", "mean_reward", "episodes", "steps_per_second", "updates", "lag", "dropped_steps", "checkpoint_step", "score_margin", "score_basis", "elo", "elo_margin")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    MEAN_REWARD_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    DROPPED_STEPS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_STEP_FIELD_NUMBER: _ClassVar[int]
    SCORE_MARGIN_FIELD_NUMBER: _ClassVar[int]
    SCORE_BASIS_FIELD_NUMBER: _ClassVar[int]
    ELO_FIELD_NUMBER: _ClassVar[int]
    ELO_MARGIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    step: int
    max_steps: int
    training: bool
    mean_reward: float
    episodes: int
    steps_per_second: float
    updates: int
    lag: float
    dropped_steps: int
    checkpoint_step: int
    score_margin: float
    score_basis: str
    elo: float
    elo_margin: float
    def __init__(self, name: _Optional[str] = ..., step: _Optional[int] = ..., max_steps: _Optional[int] = ..., training: bool = ..., mean_reward: _Optional[float] = ..., episodes: _Optional[int] = ..., steps_per_second: _Optional[float] = ..., updates: _Optional[int] = ..., lag: _Optional[float] = ..., dropped_steps: _Optional[int] = ..., checkpoint_step: _Optional[int] = ..., score_margin: _Optional[float] = ..., score_basis: _Optional[str] = ..., elo: _Optional[float] = ..., elo_margin: _Optional[float] = ...) -> None: ...

class Game(_message.Message):
    __slots__ = ("id", "peer", "state", "package_version", "behaviors", "exchanges", "error")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Game.State]
        CONNECTED: _ClassVar[Game.State]
        PLAYING: _ClassVar[Game.State]
        PAUSED: _ClassVar[Game.State]
        HELD: _ClassVar[Game.State]
        LEFT: _ClassVar[Game.State]
        REFUSED: _ClassVar[Game.State]
    STATE_UNSPECIFIED: Game.State
    CONNECTED: Game.State
    PLAYING: Game.State
    PAUSED: Game.State
    HELD: Game.State
    LEFT: Game.State
    REFUSED: Game.State
    ID_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    BEHAVIORS_FIELD_NUMBER: _ClassVar[int]
    EXCHANGES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: int
    peer: str
    state: Game.State
    package_version: str
    behaviors: _containers.RepeatedScalarFieldContainer[str]
    exchanges: int
    error: str
    def __init__(self, id: _Optional[int] = ..., peer: _Optional[str] = ..., state: _Optional[_Union[Game.State, str]] = ..., package_version: _Optional[str] = ..., behaviors: _Optional[_Iterable[str]] = ..., exchanges: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class TimeShares(_message.Message):
    __slots__ = ("games", "decoding", "acting", "held", "learning")
    GAMES_FIELD_NUMBER: _ClassVar[int]
    DECODING_FIELD_NUMBER: _ClassVar[int]
    ACTING_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    LEARNING_FIELD_NUMBER: _ClassVar[int]
    games: float
    decoding: float
    acting: float
    held: float
    learning: float
    def __init__(self, games: _Optional[float] = ..., decoding: _Optional[float] = ..., acting: _Optional[float] = ..., held: _Optional[float] = ..., learning: _Optional[float] = ...) -> None: ...

class Metrics(_message.Message):
    __slots__ = ("behavior", "step", "scalars")
    class ScalarsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    BEHAVIOR_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    behavior: str
    step: int
    scalars: _containers.ScalarMap[str, float]
    def __init__(self, behavior: _Optional[str] = ..., step: _Optional[int] = ..., scalars: _Optional[_Mapping[str, float]] = ...) -> None: ...
