"""QParams, QTensor and layers as Python objects: values, pickles, and sharing between threads."""

import copy
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qops
from operators.support import assert_arrays_equal, make_random_floats, make_random_qtensor
from qops import Conv2d, Linear, QParams, QTensor


def test_qparams_hold_float32_values():
    params = QParams(0.1, 3, "int8")
    assert (params.scale, params.zero_point) == (np.float32(0.1), 3)
    assert (params.dtype, params.axis) == (np.int8, None)
    assert repr(params) == "QParams(0.1, 3, int8)"
    assert params == QParams(np.float32(0.1), np.int8(3), np.int8) != QParams(0.1, 3)
    assert len({params, QParams(0.1, 3, np.int8)}) == 1


def test_qparams_are_immutable():
    scales = np.float32([1, 2])
    params = QParams(scales, 5, axis=-1)
    scales[0] = 9
    assert (params.scale.tolist(), params.zero_point.tolist()) == ([1, 2], [5, 5])
    with pytest.raises(ValueError, match="read-only"):
        params.scale[0] = 9
    with pytest.raises(AttributeError):
        params.scale = 9


def test_a_qtensor_is_not_converted_to_an_array_implicitly():
    q = QTensor([1, 2], QParams(0.5))
    for convert in np.asarray, np.array, np.mean, np.float32, lambda q: np.stack([q, q]):
        with pytest.raises(TypeError, match=r"\.data .*dequantize"):
            convert(q)
    assert np.array([q, q], dtype=object).tolist() == [q, q]


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("copy_object", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_qtensor_pickles(rng, axis, copy_object):
    q = make_random_qtensor(rng, (3, 4), np.int8, axis=axis)
    restored = copy_object(q)
    assert restored.params == q.params
    assert_arrays_equal(qops.dequantize(restored), qops.dequantize(q))


@pytest.mark.parametrize("quantized", [False, True])
def test_a_pickled_layer_loads_on_any_target(rng, isa, quantized):
    def make_weight(*shape):
        return (
            make_random_qtensor(rng, shape, axis=0) if quantized else make_random_floats(rng, shape)
        )

    options = {"stride": (1, 2), "padding": (1, 0, 2, 1), "dilation": 2, "groups": 2}
    layers = [
        Linear(make_weight(5, 9), [1, 2, 3, 4, 5]),
        Conv2d(make_weight(6, 2, 3, 3), **options),
    ]
    x, pickled = make_random_floats(rng, (1, 4, 9, 9)), pickle.dumps(layers)
    qops.set_isa("portable")
    loaded = pickle.loads(pickled)
    for layer, restored in zip(layers, loaded, strict=True):
        assert_arrays_equal(restored(x), layer(x))


def test_a_layer_ignores_later_changes_to_its_arguments(rng):
    weight, bias, stride = (
        make_random_qtensor(rng, (4, 2, 3, 3)),
        make_random_floats(rng, 4),
        [1, 2],
    )
    layer, x = Conv2d(weight, bias, stride=stride), make_random_floats(rng, (1, 2, 7, 7))
    expected = layer(x)
    weight.data[...], bias[...], stride[1] = 0, 0, 1
    assert_arrays_equal(layer(x), expected)
    assert_arrays_equal(pickle.loads(pickle.dumps(layer))(x), expected)


def test_threads_sharing_a_layer_get_the_serial_results(rng, threads):
    layer = Conv2d(make_random_qtensor(rng, (32, 16, 3, 3), np.int8), padding=1)
    inputs = [make_random_floats(rng, (1, 16, size, size)) for size in range(5, 45)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(layer, inputs), strict=True):
            assert_arrays_equal(y, layer(x))


def test_a_large_call_releases_the_gil():
    """With a long switch interval, the second thread can run only while the GIL is released."""
    q = QTensor(np.zeros(1 << 22, np.uint8), QParams(1.0))
    start_event, ran_event = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: start_event.wait() and ran_event.set())
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        start_event.set()
        assert any(qops.dequantize(q) is None or ran_event.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(switch_interval)
        thread.join()


def test_calls_leak_no_references():
    x, params = np.ones((1, 1, 2, 2), np.float32), QParams(1.0)
    out, layer = np.empty(x.shape, np.uint8), Conv2d(x)
    initial_counts = [sys.getrefcount(value) for value in (x, params, out, x.dtype, out.dtype)]
    for _ in range(100):
        q = qops.quantize(x, params, out=out)
        layer(qops.dequantize(qops.max_pool2d(qops.add(q, q, params), (1, 1))), params)
    del q
    assert initial_counts == [
        sys.getrefcount(value) for value in (x, params, out, x.dtype, out.dtype)
    ]


def test_the_operators_do_not_import_the_model_runtime():
    code = "import sys, qops; qops.lround(1.5); assert 'google.protobuf' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_resolves():
    assert all(getattr(qops, name) is not None for name in qops.__all__)
    assert set(qops.__all__) <= set(dir(qops))
    assert not hasattr(qops, "no_such_name")
