"""SessionOptions, RunOptions and execution providers, under ONNX Runtime's names."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from qops import _core
from qops._arguments import view_as_array
from qops.ort_api import OrtApiObject, describe_missing_name
from qops.pickling import State, make_state, unpack_state

CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]


class GraphOptimizationLevel(enum.IntEnum):
    """ORT_DISABLE_ALL runs the graph unfused. Every other level runs all of the passes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Nodes run sequentially in both modes, each on all threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class _PicklableOptions(OrtApiObject):
    """Pickles a dataclass as the keyword arguments of its constructor."""

    __slots__ = ()
    __match_args__: tuple[str, ...]  # the constructor's parameters, which @dataclass lists

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(type(self), name):
            raise AttributeError(describe_missing_name(f"{type(self).__name__}.{name}"))
        object.__setattr__(self, name, value)

    def __getstate__(self) -> State:
        return make_state(**{name: getattr(self, name) for name in self.__match_args__})

    def __setstate__(self, state: State | tuple[None, State]) -> None:
        # Format 1 is the default state of a class with __slots__.
        arguments = state[1] if isinstance(state, tuple) else unpack_state(state, self)
        type(self).__init__(self, **arguments)


@dataclass(slots=True)
class SessionOptions(_PicklableOptions):
    """The settings of an InferenceSession. Setting an unknown attribute raises AttributeError.

    The first three fields have an effect. The other public fields tune parts of ONNX Runtime that
    qops does not have, and never change a result.
    """

    intra_op_num_threads: int = 0  # 0 follows qops.set_num_threads
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = 2  # at 0 or 1, the session's notes are written to stderr
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False, compare=False)

    def add_initializer(self, name: str, value: Any) -> None:
        """Replace the model's initializer `name` with a copy of `value`, an array or OrtValue."""
        if name in self._initializers:
            raise ValueError(f"add_initializer was already called with the name {name!r}")
        is_ort_value = hasattr(value, "is_tensor")
        array = view_as_array(value.numpy() if is_ort_value else value, f"initializer {name!r}")
        array = array.astype(array.dtype.newbyteorder("="), order="C")
        array.flags.writeable = False
        self._initializers[name] = array

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True)
class RunOptions(_PicklableOptions):
    """The settings of `InferenceSession.run`. Only `terminate` has an effect.

    While `terminate` is true, every run that has these options raises RunTerminatedError before
    its next node. Any thread may set it.
    """

    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _cancellation_flag: _core.CancellationFlag = field(
        default_factory=_core.CancellationFlag, init=False, repr=False, compare=False
    )
    terminate: bool = False

    def __setattr__(self, name: str, value: object) -> None:
        _PicklableOptions.__setattr__(self, name, value)
        if name == "terminate":
            self._cancellation_flag.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def make_options_type_error(parameter: str, value: object, expected_type: type) -> TypeError:
    """Describe a `value` of `parameter` that is not an instance of `expected_type`."""
    class_name = expected_type.__name__
    message = f"{parameter} must be a qops.{class_name}, not "
    if any(base.__module__.startswith("onnxruntime") for base in type(value).__mro__):
        return TypeError(
            f"{message}ONNX Runtime's {type(value).__name__}, whose initializers and adapters qops "
            f"cannot read: replace onnxruntime.{class_name}() with qops.{class_name}()"
        )
    message += type(value).__name__
    if expected_type is SessionOptions and isinstance(value, list | tuple):
        message += "; providers are the third argument"
    return TypeError(message)


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers | None) -> None:
    """Raise unless `providers`, a list of preferences, is empty or includes CPU_PROVIDER."""
    if isinstance(providers, str):
        raise TypeError(f"providers must be a list, such as [{providers!r}]")
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    if names and CPU_PROVIDER not in names:
        raise ValueError(f"qops runs only on {CPU_PROVIDER}, but providers lists only {names}")
