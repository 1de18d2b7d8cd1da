"""Memory stays bounded, and running out of it is an ordinary exception."""

import contextlib
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import qops
from onnx_models.samples import ModelBuilder
from servers.support import (
    INPUT_FACTORIES,
    MIB,
    WIDTH,
    build_workload,
    make_int8_weights,
    make_random_floats,
    needs_real_allocator,
    read_memory_bytes,
    run_in_new_process,
    run_workload,
)


def broadcast_batch(x, count):
    """Return a broadcast batch of `count` copies of `x[0]`."""
    return np.broadcast_to(x[:1], (count, *x.shape[1:]))


@pytest.mark.parametrize("kind", ["vision", "Conv2d"])
def test_an_oversized_allocation_leaves_the_object_usable(kind, models):
    workload, x = build_workload(kind, models), INPUT_FACTORIES[kind](4)
    expected = run_workload(workload, x)
    with pytest.raises(MemoryError):
        run_workload(workload, broadcast_batch(x, 1 << 36))
    assert run_workload(workload, x) == expected


def run_under_limits(models):
    """Each RLIMIT_AS value fails a different allocation; the lowest also fails thread creation."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    for kind, make_input in INPUT_FACTORIES.items():
        qops.set_num_threads(1)
        workload, x, failure_count = build_workload(kind, models), make_input(4), 0
        expected = run_workload(workload, x)
        qops.set_num_threads(3)
        for headroom_mib in 1, 8, 40, 100, 200:
            resource.setrlimit(
                resource.RLIMIT_AS, (read_memory_bytes("VmSize") + headroom_mib * MIB, hard_limit)
            )
            try:
                run_workload(workload, broadcast_batch(x, 500))
            except MemoryError:
                failure_count += 1
            resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))
            assert run_workload(workload, x) == expected
        assert failure_count, kind


@needs_real_allocator
def test_running_out_of_memory_leaves_the_object_usable(models):
    run_in_new_process(run_under_limits, models)


def call_100000_times(models):
    session, layer = build_workload("encoder", models), qops.Linear(make_int8_weights(8, WIDTH))
    x, wrong_shape_input, params = (
        make_random_floats(1, 2, WIDTH),
        make_random_floats(3),
        qops.QParams(0.1, 128),
    )

    def run_iterations(count):
        for iteration in range(count):
            session.run(None, {"x": x})
            q = qops.quantize(x, params)
            qops.dequantize(layer(qops.add(q, q, params), params))
            if iteration % 10 == 0:
                with contextlib.suppress(ValueError):
                    layer(wrong_shape_input)
                qops.Linear(layer.weight)

    def get_reference_counts():
        return [sys.getrefcount(value) for value in (x, x.dtype, wrong_shape_input, params, layer)]

    run_iterations(2000)
    resident_bytes, block_count, reference_counts = (
        read_memory_bytes(),
        sys.getallocatedblocks(),
        get_reference_counts(),
    )
    run_iterations(100_000)
    # One leaked 32-byte block per call would make 3 MB.
    assert read_memory_bytes() - resident_bytes < MIB / 4
    assert sys.getallocatedblocks() - block_count < 1000
    assert get_reference_counts() == reference_counts


@needs_real_allocator
def test_100000_calls_leak_nothing(models):
    run_in_new_process(call_100000_times, models)


def reload_sessions(models):
    def run_iterations(count):
        for kind in ["vision", "encoder"] * count:
            run_workload(build_workload(kind, models), INPUT_FACTORIES[kind](4))

    run_iterations(10)
    resident_bytes = read_memory_bytes()
    run_iterations(40)
    assert read_memory_bytes() - resident_bytes < 4 * MIB


@needs_real_allocator
def test_deleted_sessions_release_their_memory(models):
    run_in_new_process(reload_sessions, models, QOPS_NUM_THREADS="2")


def run_many_lengths(models):
    session, x = build_workload("encoder", models), make_random_floats(1, 2000, WIDTH)
    run_workload(session, x)
    resident_bytes = read_memory_bytes()
    for length in np.random.default_rng(0).permutation(2000):
        run_workload(session, x[:, : length + 1])
    assert read_memory_bytes() - resident_bytes < 8 * MIB


@needs_real_allocator
def test_memory_is_flat_over_thousands_of_lengths(models):
    run_in_new_process(run_many_lengths, models, QOPS_NUM_THREADS="2")


def run_large_batches(models, concurrent_run_count, small_run_count):
    session, x = build_workload("encoder", models), make_random_floats(1, 64, WIDTH)
    run_workload(session, x)
    resident_bytes = read_memory_bytes()
    with ThreadPoolExecutor(concurrent_run_count) as pool:
        list(
            pool.map(
                lambda batch: session.run(None, {"x": batch}),
                [broadcast_batch(x, 900)] * concurrent_run_count,
            )
        )
    assert read_memory_bytes("VmHWM") - resident_bytes > 200 * MIB
    for _ in range(small_run_count):
        run_workload(session, x)
    assert read_memory_bytes() - resident_bytes < 64 * MIB


@needs_real_allocator
@pytest.mark.parametrize(("concurrent_run_count", "small_run_count"), [(1, 1), (2, 64)])
def test_memory_is_released_after_large_batches(models, concurrent_run_count, small_run_count):
    run_in_new_process(
        run_large_batches, models, concurrent_run_count, small_run_count, QOPS_NUM_THREADS="2"
    )


FLOATS_PER_MIB = MIB // 4


def create_session(builder, *outputs):
    return qops.InferenceSession(builder.build_model(*outputs)[0].SerializeToString())


def reset_peak_memory():
    """Reset VmHWM, and return the resident bytes."""
    Path("/proc/self/clear_refs").write_text("5")
    return read_memory_bytes()


def limit_address_space(headroom_mib):
    limit = read_memory_bytes("VmSize") + headroom_mib * MIB
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


def run_growing_intermediates(first_mib, increment_mib):
    builder, value = ModelBuilder(x=(np.float32, ["n"]), tail=(np.float32, ["m"])), "x"
    for _ in range(6):
        value = builder.Neg(builder.Concat(value, "tail", axis=0))
    session = create_session(builder, builder.ReduceMax(value))
    feed = {
        "x": np.ones(first_mib * FLOATS_PER_MIB, np.float32),
        "tail": np.ones(increment_mib * FLOATS_PER_MIB, np.float32),
    }
    resident_bytes = reset_peak_memory()
    for _ in range(2):
        assert session.run(None, feed)[0] == 1
    live_mib = 2 * (first_mib + 6 * increment_mib)
    assert (read_memory_bytes("VmHWM") - resident_bytes) / MIB < 1.2 * live_mib + 16


@needs_real_allocator
@pytest.mark.parametrize(("first_mib", "increment_mib"), [(8, 8), (60, 12), (260, 16)])
def test_growing_intermediates_take_only_their_live_size(first_mib, increment_mib):
    run_in_new_process(run_growing_intermediates, first_mib, increment_mib)


def make_expand_function(is_intermediate):
    """Return a function that makes a value of `size_mib`, as a result or in a session's arena."""
    builder = ModelBuilder(x=(np.float32, [1]), size=(np.int64, [1]))
    value = builder.Neg(builder.Expand("x", "size"))
    session = create_session(builder, builder.ReduceMax(value) if is_intermediate else value)
    return lambda size_mib: session.run(
        None, {"x": np.float32([1]), "size": np.int64([size_mib * FLOATS_PER_MIB])}
    )


def allocate_after_caching(is_cached_in_arena, is_allocated_in_arena):
    """The request fits the limit only if the 200 MiB that was cached before it is released."""
    fill_cache, allocate = map(make_expand_function, (is_cached_in_arena, is_allocated_in_arena))
    # A session decides from its previous runs whether to use an arena.
    for _ in range(2):
        allocate(8)
        fill_cache(200)
    limit_address_space(150)
    allocate(240)


@needs_real_allocator
@pytest.mark.parametrize("is_cached_in_arena", [False, True])
@pytest.mark.parametrize("is_allocated_in_arena", [False, True])
def test_caches_are_released_before_an_allocation_fails(is_cached_in_arena, is_allocated_in_arena):
    arguments = is_cached_in_arena, is_allocated_in_arena
    run_in_new_process(allocate_after_caching, *arguments, QOPS_NUM_THREADS="1")


def allocate_with_numpy_after_runs(is_intermediate):
    expand = make_expand_function(is_intermediate)
    limit_address_space(600)
    for size_mib in 150, 160, 170, 180:
        expand(size_mib)
    np.empty(500 * MIB, np.uint8)


@needs_real_allocator
@pytest.mark.parametrize("is_intermediate", [False, True])
def test_caches_leave_a_limited_address_space_to_other_libraries(is_intermediate):
    run_in_new_process(allocate_with_numpy_after_runs, is_intermediate, QOPS_NUM_THREADS="1")


def make_quantized_zeros(size_mib):
    """Return a QTensor that dequantizes to `size_mib`."""
    return qops.QTensor(np.zeros(int(size_mib * FLOATS_PER_MIB), np.uint8), qops.QParams(1.0))


def retain_results(size_mib):
    x, larger_x = make_quantized_zeros(size_mib), make_quantized_zeros(size_mib + 0.85)
    resident_bytes, results = reset_peak_memory(), []
    for _ in range(60):
        qops.dequantize(larger_x)  # its cached block must not serve the retained result
        results.append(qops.dequantize(x))
    assert (read_memory_bytes("VmHWM") - resident_bytes) / MIB < 1.15 * 60 * size_mib + 8


@needs_real_allocator
@pytest.mark.parametrize("size_mib", [1, 1.1, 2.1, 4.1])
def test_retained_results_take_little_more_than_their_size(size_mib):
    run_in_new_process(retain_results, size_mib)


def count_page_faults_in_loop():
    inputs = [make_quantized_zeros(size_mib) for size_mib in (1, 1.2, 1.4, 1.6, 1.8, 2.1, 5)]
    fault_counts = []
    for _ in range(22):
        for x in inputs:
            qops.dequantize(x)
        fault_counts.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    # One new mapping of 1 MiB would take 256 faults.
    assert fault_counts[-1] - fault_counts[1] < 100


@needs_real_allocator
def test_a_loop_over_large_results_reuses_their_pages():
    run_in_new_process(count_page_faults_in_loop, QOPS_NUM_THREADS="1")
