"""ModelRunner: validates a feed, and runs one compiled model on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from qops import _core
from qops.compiler import CompiledModel
from qops.errors import InvalidArgumentTypeError, InvalidArgumentValueError, RunTerminatedError
from qops.feeds import InputValidator
from qops.options import RunOptions, make_options_type_error
from qops.profiling import LayerProfile, get_peak_rate


class ModelRunner:
    """Immutable and thread-safe. A `thread_count` of 0 follows `qops.set_num_threads`."""

    def __init__(self, compiled_model: CompiledModel, thread_count: int) -> None:
        self.inputs, self.outputs = compiled_model.inputs, compiled_model.outputs
        self.input_names = frozenset(value.name for value in self.inputs)
        self._executable = compiled_model.executable.native
        self._steps = compiled_model.executable.steps
        self._thread_count = thread_count
        self._validators = [InputValidator(value) for value in self.inputs]
        self._output_indices = {value.name: index for index, value in enumerate(self.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        destinations: list[NDArray[Any] | None] | None = None,
    ) -> list[NDArray[Any]]:
        """`input_feed` must have a value for each of `input_names`.

        Each output is written to its entry of `destinations`, unless that is None.
        """
        if run_options is not None and not isinstance(run_options, RunOptions):
            raise make_options_type_error("run_options", run_options, RunOptions)
        output_indices = self._find_output_indices(output_names) if output_names else None
        arrays = self._validate_feed(input_feed)
        cancellation_flag = None if run_options is None else run_options._cancellation_flag
        try:
            return self._executable.run(
                arrays, output_indices, self._thread_count, cancellation_flag, None, destinations
            )
        except _core.RunCanceled:
            raise RunTerminatedError("the run was stopped by run_options.terminate") from None
        except ValueError as error:
            raise InvalidArgumentValueError(str(error)) from None

    def profile(self, input_feed: Mapping[str, Any], run_count: int) -> list[LayerProfile]:
        """Report each step's shortest time, so that an interruption in one run affects no step."""
        arrays = self._validate_feed(input_feed)
        timings_by_run = [
            self._executable.profile(arrays, self._thread_count) for _ in range(run_count)
        ]
        thread_count = self._thread_count or _core.get_num_threads()
        profiles, start = [], 0.0
        for (name, op, is_integer), *timings in zip(self._steps, *timings_by_run, strict=True):
            kernel, _, seconds, multiply_adds = min(timings, key=lambda timing: timing[2])
            if not kernel:  # the step is in a branch or loop body that did not run
                continue
            peak_share = None
            if multiply_adds and seconds:
                peak_rate = get_peak_rate(integer=is_integer) * thread_count
                peak_share = multiply_adds / seconds / peak_rate
            profiles.append(
                LayerProfile(name, op, kernel, start, seconds, multiply_adds, peak_share)
            )
            start += seconds
        return profiles

    def _find_output_indices(self, output_names: Sequence[str]) -> list[int]:
        if isinstance(output_names, str):
            raise InvalidArgumentTypeError(
                f"output_names must be a list, such as [{output_names!r}]"
            )
        try:
            return [self._output_indices[name] for name in output_names]
        except KeyError as error:
            raise InvalidArgumentValueError(
                f"there is no output {error}; the model has {[*self._output_indices]}"
            ) from None

    def _validate_feed(self, input_feed: Mapping[str, Any]) -> list[NDArray[Any]]:
        return [
            validator.validate_value(input_feed[validator.name]) for validator in self._validators
        ]
