"""Objects shared between threads, the default thread count, and the state of the pool's workers."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import qops
from servers.support import (
    INPUT_FACTORIES,
    build_workload,
    read_status,
    read_worker_statuses,
    run_in_new_process,
    run_workload,
)


@pytest.mark.parametrize("kind", INPUT_FACTORIES)
def test_eight_threads_share_one_object(kind, models, threads):
    inputs = [INPUT_FACTORIES[kind](size) for size in range(16)]
    reference_workload = build_workload(kind, models)
    expected = [run_workload(reference_workload, x) for x in inputs]
    # The shared object's first calls overlap too.
    shared_workload, barrier = build_workload(kind, models), threading.Barrier(8)

    def find_mismatches(first_index):
        barrier.wait()
        order = [(first_index + 3 * iteration) % 16 for iteration in range(16)]
        return [i for i in order if run_workload(shared_workload, inputs[i]) != expected[i]]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(find_mismatches, range(8))) == [[]] * 8


@pytest.mark.parametrize("kind", INPUT_FACTORIES)
def test_settings_may_change_during_calls(kind, models):
    workload, x = build_workload(kind, models), INPUT_FACTORIES[kind](3)
    expected, targets = run_workload(workload, x), qops.available_isas()
    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(lambda: {run_workload(workload, x) for _ in range(30)})
        iteration = 0
        while not results.done():
            iteration += 1
            qops.set_isa(targets[iteration % len(targets)])
            qops.set_num_threads(1 + iteration % 4)
            time.sleep(0)
    assert results.result() == {expected}


def start_workers(models, count):
    qops.set_num_threads(count + 1)
    run_workload(build_workload("vision", models), INPUT_FACTORIES["vision"](9))
    assert len(read_worker_statuses()) >= count


def test_idle_workers_sleep_and_never_wake(models):
    start_workers(models, 2)
    for _ in range(1000):
        if all(worker["State"].startswith("S") for worker in read_worker_statuses()):
            break
        time.sleep(0.01)

    def read_worker_states():
        return [
            (worker["State"][0], worker["voluntary_ctxt_switches"])
            for worker in read_worker_statuses()
        ]

    time.sleep(0.05)
    initial_states = read_worker_states()
    time.sleep(0.3)
    assert read_worker_states() == initial_states
    assert {state for state, _ in initial_states} == {"S"}


def test_workers_are_not_pinned_and_block_signals(models):
    start_workers(models, 2)
    for worker in read_worker_statuses():
        assert worker["Cpus_allowed"] == read_status()["Cpus_allowed"]
        assert int(worker["SigBlk"], 16) >> (signal.SIGINT - 1) & 1


def run_on_one_core(models, expected_thread_count):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert qops.get_num_threads() == expected_thread_count
    run_workload(build_workload("vision", models), INPUT_FACTORIES["vision"](9))
    assert len(read_worker_statuses()) == expected_thread_count - 1


def test_default_follows_the_affinity_mask(models):
    run_in_new_process(run_on_one_core, models, 1)


def test_environment_overrides_the_default(models):
    run_in_new_process(run_on_one_core, models, 3, QOPS_NUM_THREADS="3")


def call_first_from_pinned_thread(models, expected_thread_count):
    process_mask = read_status()["Cpus_allowed"]

    def pin_and_run():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        assert qops.get_num_threads() == expected_thread_count
        start_workers(models, 2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(pin_and_run).result()
    assert {worker["Cpus_allowed"] for worker in read_worker_statuses()} == {process_mask}


def call_first_while_main_thread_is_pinned(models, expected_thread_count):
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    assert qops.get_num_threads() == 1
    os.sched_setaffinity(0, cpus)
    assert qops.get_num_threads() == expected_thread_count
    start_workers(models, 2)
    assert {worker["Cpus_allowed"] for worker in read_worker_statuses()} == {
        read_status()["Cpus_allowed"]
    }


def pin_forked_child(models, expected_thread_count):
    assert qops.get_num_threads() == expected_thread_count
    if (pid := os.fork()) == 0:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        os._exit(qops.get_num_threads())
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1


@pytest.fixture(scope="module")
def default_thread_count():
    script = "import qops; print(qops.get_num_threads())"
    environment = os.environ | {"QOPS_NUM_THREADS": ""}
    return int(subprocess.check_output([sys.executable, "-c", script], env=environment))


@pytest.mark.parametrize(
    "scenario",
    [call_first_from_pinned_thread, call_first_while_main_thread_is_pinned, pin_forked_child],
)
def test_the_first_caller_does_not_fix_the_affinity(scenario, models, default_thread_count):
    if default_thread_count == 1:
        pytest.skip("pinning changes nothing with one CPU")
    run_in_new_process(scenario, models, default_thread_count)


def assert_getter_raises(getter, message):
    with pytest.raises(ValueError, match=message):
        getattr(qops, getter)()


@pytest.mark.parametrize(
    ("getter", "variable", "value"),
    [("get_num_threads", "QOPS_NUM_THREADS", "2x"), ("get_isa", "QOPS_ISA", "mmx")],
)
def test_an_invalid_environment_variable_is_named(getter, variable, value):
    run_in_new_process(assert_getter_raises, getter, f"{variable}.*'{value}'", **{variable: value})
