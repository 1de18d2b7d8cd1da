"""Fork, exit, Ctrl-C and pickling."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import qops
from servers.support import (
    INPUT_FACTORIES,
    build_workload,
    make_int8_weights,
    read_worker_statuses,
    run_in_new_process,
    run_workload,
)


def start_background_calls(workload, x):
    """Start a daemon thread that spends nearly all of its time inside native calls."""
    started_event = threading.Event()

    def call_repeatedly():
        while True:
            run_workload(workload, x)
            started_event.set()

    threading.Thread(target=call_repeatedly, daemon=True).start()
    started_event.wait()


def fork_and_compute(kind, models, has_background_calls):
    qops.set_num_threads(3)
    workload, x = build_workload(kind, models), INPUT_FACTORIES[kind](11)
    expected = run_workload(workload, x)
    if has_background_calls:
        start_background_calls(workload, x)
    for _ in range(6 if has_background_calls else 1):
        if (child_pid := os.fork()) == 0:
            signal.alarm(120)
            assert not read_worker_statuses()
            assert run_workload(workload, x) == expected
            assert len(read_worker_statuses()) == 2
            sys.exit()
        assert os.waitpid(child_pid, 0)[1] == 0
        assert run_workload(workload, x) == expected


@pytest.mark.parametrize(
    ("kind", "has_background_calls"), [("vision", False), ("encoder", True), ("Conv2d", True)]
)
def test_a_forked_child_computes_on_threads_and_exits(kind, has_background_calls, models):
    run_in_new_process(fork_and_compute, kind, models, has_background_calls)


def exit_during_calls(models):
    for kind, make_input in INPUT_FACTORIES.items():
        start_background_calls(build_workload(kind, models), make_input(11))


def test_python_exits_while_daemon_threads_are_in_calls(models):
    run_in_new_process(exit_during_calls, models)


def interrupt_run(models):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    session = qops.InferenceSession(models["long_running"])
    feed = {"x": np.eye(1500, dtype=np.float32), "index": np.array(9999)}

    def send_sigint(cpu_time_deadline):
        while time.process_time() < cpu_time_deadline:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=send_sigint, args=[time.process_time() + 0.1]).start()
    # A run that reached its last node would raise ValueError.
    with pytest.raises(KeyboardInterrupt) as exception_info:
        session.run(None, feed)
    assert exception_info.value.__context__ is None
    [row] = session.run(None, {"x": np.eye(3, dtype=np.float32), "index": np.array(1)})
    assert row.tolist() == [0, 1, 0]


def test_ctrl_c_ends_a_run_between_operators(models):
    run_in_new_process(interrupt_run, models)


@contextlib.contextmanager
def use_target(name):
    previous_isa = qops.get_isa()
    qops.set_isa(name)
    yield
    qops.set_isa(previous_isa)


@pytest.mark.parametrize("kind", INPUT_FACTORIES)
def test_a_pickle_is_the_same_from_every_target_and_loads_on_each(kind, models, isa):
    x = INPUT_FACTORIES[kind](2)
    with use_target(qops.available_isas()[-1]):
        original = build_workload(kind, models)
        pickled, expected = pickle.dumps(original), run_workload(original, x)
    assert pickle.dumps(build_workload(kind, models)) == pickled
    assert run_workload(pickle.loads(pickled), x) == expected


def load_and_compute(path):
    assert qops.get_isa() == "portable"
    calls, tensor, dequantized = pickle.loads(Path(path).read_bytes())
    assert all(run_workload(workload, x) == expected for workload, x, expected in calls)
    np.testing.assert_array_equal(qops.dequantize(tensor), dequantized)


def test_pickles_load_in_another_process(models, tmp_path):
    pairs = [
        (build_workload(kind, models), make_input(2))
        for kind, make_input in INPUT_FACTORIES.items()
    ]
    calls = [(workload, x, run_workload(workload, x)) for workload, x in pairs]
    tensor, path = make_int8_weights(5, 7), tmp_path / "objects.pickle"
    path.write_bytes(pickle.dumps((calls, tensor, qops.dequantize(tensor))))
    run_in_new_process(load_and_compute, str(path), QOPS_ISA="portable")
