"""The interpreter: schemas, value ownership, errors, threads and interruption."""

import gc
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nodes.harness import assert_bytes_equal, make_int64, make_random
from qops import _core
from qops.graph.schemas import SCHEMAS, AttributeType, RankRule, Trait


def build_executable(input_ids, output_ids, steps, constants=None):
    """Each step is (op, input_ids, output_ids[, attributes[, dynamic_attributes]])."""
    definition = _core.ProgramDefinition(input_ids, output_ids)
    for value_id, array in (constants or {}).items():
        definition.add_constant(value_id, array)
    for index, (op, *arguments) in enumerate(steps):
        definition.add_step(op, f"step {index}", *[*arguments, {}, {}][:4])
    return _core.Executable(definition)


def build_chain(length, op="Neg"):
    return build_executable([0], [length], [(op, [i], [i + 1]) for i in range(length)])


@pytest.mark.parametrize("size", [5, 100_000], ids=["heap", "arena"])
def test_results_share_no_memory(size):
    constant, x = make_random((2, size)), make_random((2, size), seed=1)
    total = x + constant
    expected = {0: x, 1: constant, 3: total, 4: -total, 5: -total.T, 6: x, 7: total}
    output_ids = [*expected, 4]
    steps = [("Add", [0, 1], [2]), ("Identity", [2], [3]), ("Neg", [3], [4])]
    steps += [("Transpose", [4], [5]), ("Identity", [0], [6])]
    executable = build_executable([0, 7], output_ids, steps, {1: constant.copy()})
    runs = [executable.run([x, total]) for _ in range(2)]
    del executable
    gc.collect()
    for results in runs:
        for value_id, result in zip(output_ids, results, strict=True):
            assert result.flags.c_contiguous
            assert_bytes_equal(result, expected[value_id])
            result[:] = np.nan


def test_view_result_keeps_its_input_alive():
    x = make_random((300, 200))
    expected, input_reference = x.T.copy(), weakref.ref(x)
    (y,) = build_chain(1, "Transpose").run([x], allows_views=True)
    assert np.shares_memory(x, y)
    del x
    assert_bytes_equal(y, expected)
    del y
    assert input_reference() is None


def test_packed_weight_is_released_and_large_constant_is_not_copied():
    arrays = [make_random((200, 200), seed=seed) for seed in range(2)]
    weight_reference, constant_reference = map(weakref.ref, arrays)
    steps = [("Linear", [1], [2], {"weight": arrays[0]})]
    executable = build_executable([], [2], steps, {1: arrays[1]})
    del arrays, steps
    assert weight_reference() is None
    assert constant_reference() is not None
    del executable
    assert constant_reference() is None


def test_bound_outputs_may_overlap_inputs():
    a, b = make_int64(1, 2), make_int64(3, 4)
    swap_executable = build_executable([0, 1], [1, 0, 2], [("Add", [0, 1], [2])])
    results = swap_executable.run([a, b], bound_outputs=[a, b, None])
    assert results[0] is a
    assert [result.tolist() for result in results] == [[3, 4], [1, 2], [4, 6]]


def test_invalid_bound_output_leaves_the_others_unwritten():
    executable = build_executable([0], [0, 1], [("Neg", [0], [1])])
    destination = make_int64(0, 0)
    with pytest.raises(ValueError, match="shape"):
        executable.run([make_int64(1, 2)], bound_outputs=[destination, make_int64(0)])
    assert destination.tolist() == [0, 0]


def test_input_first_read_by_the_last_step_keeps_its_slot():
    steps = [("Neg", [0], [2]), ("Abs", [2], [3]), ("Sub", [3, 1], [4])]
    executable = build_executable([1, 0], [4], steps)
    assert executable.run([make_int64(10), make_int64(3)])[0].tolist() == [-7]


def test_dynamic_attributes_are_read_on_every_run():
    steps = [("Clip", [0], [2], {"min": np.array(-1, np.float32)}, {"max": 1})]
    executable = build_executable([0, 1], [2], steps)
    for upper_bound in (0.5, 2):
        (y,) = executable.run([np.float32([-3, 3]), np.array(upper_bound, np.float32)])
        assert y.tolist() == [-1, upper_bound]


def test_omitted_outputs_and_unaligned_inputs():
    x = np.frombuffer(b"?" + make_int64(1, 2, 3, 4).tobytes(), np.int64, offset=1)
    executable = build_executable([0], [1], [("Split", [0, -1], [-1, 1])])
    assert executable.run([x])[0].tolist() == [3, 4]


def test_schemas_are_exposed_to_python():
    softmax = SCHEMAS["Softmax"]
    assert softmax.attributes["axis"][:3] == (AttributeType.INTEGER, -1, False)
    assert (softmax.traits, softmax.rank_rule) == ({Trait.WORKS_ALONG_AXIS}, RankRule.FIRST_INPUT)
    assert SCHEMAS["Squeeze"].inputs == [("x", False, False), ("axes", True, False)]
    assert SCHEMAS["Concat"].inputs == [("inputs", False, True)]


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (("Frobnicate", [0], [1]), ValueError, "no operator named Frobnicate"),
        (("Concat", [0], [1]), ValueError, "Concat node 'step 0': axis is missing"),
        (("Softmax", [0], [1], {"axes": 1}), ValueError, "Softmax has no attribute 'axes'"),
        (("Softmax", [0], [1], {}, {"axes": 0}), ValueError, "Softmax has no attribute 'axes'"),
        (("Softmax", [0], [1], {"axis": 0.5}), TypeError, "axis must hold integers"),
        (("Softmax", [0], [1], {"axis": [0, 1]}), ValueError, "axis must be a single value, not 2"),
        (("Softmax", [0], [1], {"axis": "last"}), TypeError, "axis must be numeric"),
        (("Pad", [0, 0], [1], {"mode": "mirror"}), ValueError, "mode 'mirror' is not supported"),
        (("Add", [0], [1]), ValueError, r"input 1 \(b\) is missing"),
        (("Concat", [0, -1], [1], {"axis": 0}), ValueError, r"input 1 \(inputs\) is missing"),
        (("Neg", [0, 0], [1]), ValueError, "input 1 was given, but the limit is 1"),
        (("Neg", [0], [1, 2]), ValueError, "output 1 was requested, but Neg does not produce it"),
        (("Neg", [0], [0]), ValueError, "value 0 is defined twice"),
        (("Neg", [5], [1]), ValueError, "value 5 is used before it is defined"),
    ],
)
def test_invalid_steps(step, error, message):
    with pytest.raises(error, match=message):
        build_executable([0], [1], [step])


def test_every_invalid_step_is_reported():
    with pytest.raises(ValueError, match=r"'step 0': axis is missing\n.*'step 1': axis is missing"):
        build_chain(2, "Concat")


@pytest.mark.parametrize(
    ("arrays", "output_indices", "error", "message"),
    [
        ([], None, ValueError, "0 arrays were given for 1 inputs"),
        ([np.float32([1])], [1], ValueError, "output index 1 is out of range for 1 outputs"),
        ([np.zeros(2, np.complex64)], None, TypeError, "complex64"),
        ([[1]], None, TypeError, "NumPy array"),
        ([make_int64(1)], None, TypeError, "Exp node 'step 0': .* must be float32"),
    ],
)
def test_invalid_runs(arrays, output_indices, error, message):
    with pytest.raises(error, match=message):
        build_chain(2, "Exp").run(arrays, output_indices)


@pytest.mark.parametrize(("count", "max_bytes"), [(2**55, None), (2000, 4000)])
def test_failed_allocation_leaves_the_executable_usable(count, max_bytes):
    steps = [("ConstantOfShape", [0], [1]), ("Cos", [1], [2]), ("Neg", [2], [3])]
    executable = build_executable([0], [3], steps)
    with pytest.raises(MemoryError, match="Cos node 'step 1'"):
        executable.run([make_int64(count)], max_allocation_bytes=max_bytes)
    (y,) = executable.run([make_int64(1000)], max_allocation_bytes=max_bytes)
    assert y.tolist() == [-1] * 1000
    assert executable.run([make_int64(2000)])[0].shape == (2000,)


def test_profile_has_a_row_for_each_step():
    rows = build_chain(3).profile([make_random(9)])
    assert [(kernel, multiply_adds) for kernel, _, _, multiply_adds in rows] == [("Neg", 0)] * 3
    start_times = [row[1] for row in rows]
    assert start_times == sorted(start_times)


def test_threads_share_an_executable():
    executable = build_chain(9)

    def check_negation(seed):
        x = make_random(40_000 + 999 * seed, seed=seed)
        return all((executable.run([x], None, 2)[0] == -x).all() for _ in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check_negation, range(16)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_during_another_threads_run():
    executable, x, stop_event = build_chain(101), make_random(200_000), threading.Event()

    def run_until_stopped():
        while not stop_event.is_set():
            executable.run([x], None, 2)

    thread = threading.Thread(target=run_until_stopped)
    thread.start()
    try:
        for _ in range(5):
            if (child_pid := os.fork()) == 0:
                exit_status = 1
                try:
                    signal.alarm(60)
                    exit_status = int((executable.run([x], None, 2)[0] != -x).any())
                finally:
                    os._exit(exit_status)
            assert os.waitpid(child_pid, 0)[1] == 0
    finally:
        stop_event.set()
        thread.join()


def run_long_chain(**options):
    """Unless it is interrupted, this runs for minutes and then fails on its last step."""
    length = 20_000
    steps = [("Sin" if i + 1 < length else "Not", [i], [i + 1]) for i in range(length)]
    executable, x = build_executable([0], [length], steps), make_random(10_000_000)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    executable.run([x], None, 1, **options)


@pytest.fixture
def alarm_handler():
    previous_handler = signal.getsignal(signal.SIGALRM)
    yield lambda handler: signal.signal(signal.SIGALRM, handler)
    signal.signal(signal.SIGALRM, previous_handler)


def test_signal_interrupts_between_steps(alarm_handler):
    alarm_handler(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        run_long_chain()
    assert interrupt.value.__context__ is None


def test_cancellation_flag_ends_a_run_between_steps(alarm_handler):
    flag = _core.CancellationFlag()
    alarm_handler(lambda *_: setattr(flag, "is_set", True))
    with pytest.raises(_core.RunCanceled):
        run_long_chain(cancellation_flag=flag)
