"""InferenceSession: load an ONNX model, and run it under ONNX Runtime's API.

A session holds a Source (the model's bytes), a SessionConfig (its options) and a ModelRunner (the
compiled model). The first two are its pickled state.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from qops.compiler import CompilerOptions, compile_model
from qops.errors import InvalidArgumentTypeError, InvalidArgumentValueError
from qops.feeds import NodeArg, make_node_arg
from qops.graph import Diagnostic
from qops.initializers import (
    convert_initializers_to_inputs,
    find_overridable_initializers,
    replace_initializers,
)
from qops.io_binding import IOBinding
from qops.onnx.model import ModelMetadata
from qops.onnx.reader import read_model
from qops.onnx.source import Extent, MemorySource, PathOrBytes, Source, open_source
from qops.options import (
    Providers,
    RunOptions,
    SessionOptions,
    check_providers,
    get_available_providers,
    make_options_type_error,
)
from qops.ort_api import OrtApiObject
from qops.ort_value import OrtValue
from qops.pickling import State, make_state, unpack_state
from qops.profiling import LayerProfile
from qops.runner import ModelRunner
from qops.session_config import SessionConfig, make_session_config

_LOG_SEVERITY_INFO = 1
_MAX_OVERRIDE_RUNNERS = 4  # each one has its own packed weights
_DATA_DIRECTORY_KEY = "session.model_external_initializers_file_folder_path"


class _Settings(NamedTuple):
    """The options in a pickle of format 1, which names this class."""

    threads: int
    fuse: bool
    per_token: bool
    quantize: bool


class InferenceSession(OrtApiObject):
    """An ONNX model that is ready to run. Any number of threads may share it.

    `threads` overrides `sess_options.intra_op_num_threads`. Two options change what the file
    specifies: `per_token` gives each token of a dynamically quantized model its own scale and
    skips padding, and `quantize` runs a float model's matrix products in int8.

    Raises ModelError if the model is damaged or needs anything unsupported. `notes` lists the
    fusions that were not applied, with the reasons.
    """

    notes: list[Diagnostic]
    _model_path: str | None

    def __init__(
        self,
        path_or_bytes: PathOrBytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        per_token: bool = False,
        quantize: bool = False,
    ) -> None:
        check_providers(providers)
        options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            raise make_options_type_error("sess_options", options, SessionOptions)
        config = make_session_config(
            options, threads=threads, per_token=per_token, quantize=quantize
        )
        self._load_model(open_source(path_or_bytes), config)
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fsdecode(path_or_bytes)
        if options._entries.get(_DATA_DIRECTORY_KEY) and self._source.has_external_data():
            raise ValueError(
                f"the session config entry {_DATA_DIRECTORY_KEY} is not supported: qops reads "
                "external data from the model's directory"
            )
        if 0 <= options.log_severity_level <= _LOG_SEVERITY_INFO:
            sys.stderr.writelines(f"qops: {note}\n" for note in self.notes)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Compute `output_names`, or all outputs if that is None. The caller owns the arrays."""
        return self._select_runner(input_feed).run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Compute the outputs that `iobinding` binds. On an error no buffer is written."""
        input_feed, destinations = iobinding._input_feed, iobinding._destinations
        if not destinations:
            raise InvalidArgumentValueError("iobinding has no bound output; call bind_output")
        iobinding._results = self._select_runner(input_feed).run(
            [*destinations], input_feed, run_options, [*destinations.values()]
        )

    def profile(self, input_feed: Mapping[str, Any], *, runs: int = 5) -> list[LayerProfile]:
        """Run the model `runs` times, and return each step with its shortest time."""
        if runs < 1:
            raise ValueError(f"runs must be at least 1, not {runs}")
        return self._select_runner(input_feed).profile(input_feed, runs)

    def get_inputs(self) -> list[NodeArg]:
        return [make_node_arg(value) for value in self._runner.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [make_node_arg(value) for value in self._runner.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the initializers that the file also lists as inputs. A feed may include them."""
        return [make_node_arg(value) for value in self._overridable_initializers.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(self, providers: Providers | None, provider_options: object = None) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """qops has one provider, so a run never falls back to another."""

    def __getstate__(self) -> State:
        """Return the model's original bytes and the options, which any CPU can load."""
        snapshot = self._source.create_snapshot()
        thread_count, compiler_options, initializers = self._config
        return make_state(
            model=snapshot.model_bytes,
            external_data={tuple(extent): data for extent, data in snapshot.external_data.items()},
            initializers=initializers,
            threads=thread_count,
            optimize=compiler_options.optimize,
            per_token=compiler_options.per_token,
            quantize=compiler_options.quantize,
        )

    def __setstate__(self, state: State | tuple[MemorySource, _Settings]) -> None:
        values = (
            _migrate_format_1(*state) if isinstance(state, tuple) else unpack_state(state, self)
        )
        external_data = {Extent(*key): data for key, data in values["external_data"].items()}
        options = CompilerOptions(values["optimize"], values["per_token"], values["quantize"])
        config = SessionConfig(values["threads"], options, values["initializers"])
        self._load_model(MemorySource(values["model"], external_data), config)

    def _load_model(self, source: Source, config: SessionConfig) -> None:
        self._source, self._config = source, config
        # Libraries read these three private attributes of ONNX Runtime's sessions.
        self._model_path = None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        model = read_model(source)
        replace_initializers(model, config.initializers)
        self._metadata = model.metadata
        self._initializer_names = frozenset(model.initializers)
        self._overridable_initializers = find_overridable_initializers(model)
        compiled_model = compile_model(model, config.compiler_options)
        self.notes = compiled_model.diagnostics
        self._runner = ModelRunner(compiled_model, config.thread_count)
        # By the names of the initializers that are fed, the least recently used first.
        self._override_runners: dict[frozenset[str], ModelRunner] = {}
        # By process ID, because a lock that is held during a fork stays locked in the child.
        self._override_locks: dict[int, threading.Lock] = {}

    def _select_runner(self, input_feed: Mapping[str, Any]) -> ModelRunner:
        """Return the runner whose inputs are the keys of `input_feed`."""
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise InvalidArgumentTypeError(
                f"input_feed must map input names to arrays, not be {type(input_feed).__name__}"
            )
        if input_feed.keys() == self._runner.input_names:
            return self._runner
        self._check_feed_names(input_feed)
        fed_initializers = frozenset(input_feed) - self._runner.input_names
        if not fed_initializers:  # keys() of some mappings is not a set
            return self._runner
        with self._override_locks.setdefault(os.getpid(), threading.Lock()):
            runners = self._override_runners
            runner = runners.pop(fed_initializers, None) or self._compile_runner(fed_initializers)
            runners[fed_initializers] = runner
            if len(runners) > _MAX_OVERRIDE_RUNNERS:
                del runners[next(iter(runners))]
        return runner

    def _compile_runner(self, fed_initializers: frozenset[str]) -> ModelRunner:
        """Compile the model again, with `fed_initializers` as inputs and not constants."""
        model = read_model(self._source.create_snapshot())
        replace_initializers(model, self._config.initializers)
        convert_initializers_to_inputs(model, fed_initializers)
        compiled_model = compile_model(model, self._config.compiler_options)
        return ModelRunner(compiled_model, self._config.thread_count)

    def _check_feed_names(self, input_feed: Mapping[str, Any]) -> None:
        input_names = [value.name for value in self._runner.inputs]
        messages = [f"input {name!r} is missing" for name in input_names if name not in input_feed]
        messages += [
            f"{name!r} is {'a constant' if name in self._initializer_names else 'not an input'}"
            for name in input_feed
            if name not in self._runner.input_names and name not in self._overridable_initializers
        ]
        if messages:
            raise InvalidArgumentValueError(
                f"{'; '.join(messages)}: the model takes {input_names} and got {[*input_feed]}"
            )


def _migrate_format_1(source: MemorySource, settings: _Settings) -> State:
    return {
        "model": source.model_bytes,
        "external_data": source.external_data,
        "initializers": {},
        "threads": settings.threads,
        "optimize": settings.fuse,
        "per_token": settings.per_token,
        "quantize": settings.quantize,
    }
