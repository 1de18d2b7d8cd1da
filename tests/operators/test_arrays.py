"""Any strides, container and float dtype give the result of a contiguous ndarray."""

import functools
import tracemalloc

import numpy as np
import pytest

import qops
from operators.calls import CALL_NAMES, make_calls
from operators.support import (
    LAYOUTS,
    MEMORY_ORDERS,
    assert_arrays_equal,
    check_on_all_targets,
    copy_channels_last,
    copy_next_to_guard_page,
    copy_read_only,
    get_data,
)
from qops import QParams, QTensor

make_calls = functools.cache(make_calls)
SHAPE = (2, 19, 6, 21)
parametrize_all_calls = pytest.mark.parametrize("name", CALL_NAMES)
parametrize_calls_with_out = pytest.mark.parametrize(
    "name", [n for n in CALL_NAMES if make_calls(SHAPE)[n].accepts_out]
)


def broadcast_first_slice(x, axis):
    return np.broadcast_to(np.take(x, [0], axis), x.shape)


@parametrize_all_calls
def test_any_strides(isa, name):
    call = make_calls(SHAPE)[name]
    expected = call.run(*call.arrays)
    for layout in *LAYOUTS, copy_read_only:
        assert_arrays_equal(call.run(*map(layout, call.arrays)), expected, layout.__name__)
        assert_arrays_equal(
            call.run(layout(call.arrays[0]), *call.arrays[1:]), expected, layout.__name__
        )


@parametrize_all_calls
def test_zero_strides(name):
    call = make_calls(SHAPE)[name]
    for axis in 0, 1, 2, 3:
        for order in MEMORY_ORDERS:
            views = [broadcast_first_slice(order(x), axis % x.ndim) for x in call.arrays]
            check_on_all_targets(lambda: call.run(*views), call.run(*(x.copy() for x in views)))


@parametrize_all_calls
def test_other_containers_and_float_types(name):
    import torch

    call = make_calls(SHAPE)[name]
    arrays = [np.float32(np.float16(x)) if x.dtype == np.float32 else x for x in call.arrays]
    conversions = [
        np.ndarray.tolist,
        memoryview,
        torch.from_numpy,
        lambda x: torch.tensor(x, requires_grad=x.dtype == np.float32),
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x.astype(np.float64 if x.dtype == np.float32 else x.dtype),
        lambda x: x.astype(np.float16 if x.dtype == np.float32 else x.dtype),
    ]
    for convert in conversions:
        assert_arrays_equal(call.run(*map(convert, arrays)), call.run(*arrays))


@parametrize_all_calls
def test_an_empty_batch(name):
    empty_call, full_call = make_calls((0, *SHAPE[1:]))[name], make_calls(SHAPE)[name]
    result, reference_result = (
        get_data(empty_call.run(*empty_call.arrays)),
        get_data(full_call.run(*full_call.arrays)),
    )
    assert result.dtype == reference_result.dtype
    assert result.shape == (
        reference_result.shape if "choose" in name else (0, *reference_result.shape[1:])
    )


def test_rank_zero_arrays():
    params = QParams(0.5, 10)
    q = qops.quantize(np.float32(2), params)
    assert_arrays_equal(q, np.uint8(14))
    assert_arrays_equal(qops.quantize(2, params), np.uint8(14))
    assert_arrays_equal(qops.dequantize(q), np.float32(2))
    assert_arrays_equal(qops.add(q, QTensor(12, params), params), np.uint8(16))
    assert_arrays_equal(qops.lround(np.array(2.5, np.float32)), np.int64(3))


@parametrize_calls_with_out
def test_out_with_any_strides(isa, name):
    call = make_calls(SHAPE)[name]
    expected = get_data(call.run(*call.arrays))
    for order in MEMORY_ORDERS:
        for layout in LAYOUTS:
            out = layout(np.ones_like(expected))
            assert get_data(call.run(*map(order, call.arrays), out=out)) is out
            assert_arrays_equal(out, expected, layout.__name__)


def test_out_may_be_a_qtensor_or_a_torch_tensor():
    import torch

    params = QParams(1.0)
    q, tensor = QTensor([0, 0], params), torch.zeros(2)
    qops.dequantize(qops.quantize([3.0, 4.0], params, out=q), out=tensor)
    assert q.data.tolist() == tensor.tolist() == [3, 4]


@parametrize_calls_with_out
def test_a_qtensor_as_out_receives_the_output_params(name):
    call = make_calls(SHAPE)[name]
    expected = call.run(*call.arrays)
    if isinstance(expected, QTensor):
        out = QTensor(np.zeros_like(expected.data), QParams(99.0, 1, expected.dtype))
        assert call.run(*call.arrays, out=out) is out
        assert_arrays_equal(qops.dequantize(out), qops.dequantize(expected))


@parametrize_all_calls
def test_bfloat16_tensors(name):
    import torch

    call = make_calls(SHAPE)[name]
    bfloat16_tensors = [
        torch.tensor(x).bfloat16() if x.dtype == np.float32 else x for x in call.arrays
    ]
    arrays = [x if isinstance(x, np.ndarray) else x.float().numpy() for x in bfloat16_tensors]
    assert_arrays_equal(call.run(*bfloat16_tensors), call.run(*arrays))


def test_tensors_that_numpy_cannot_share_are_rejected():
    import torch

    with pytest.raises(TypeError, match=r"^out "):
        qops.dequantize(QTensor([1], QParams(1.0)), out=torch.zeros(1, dtype=torch.bfloat16))
    with pytest.raises(TypeError, match=r"^x "):
        qops.lround([torch.ones(2, requires_grad=True)])


def test_masked_elements_are_rejected():
    assert_arrays_equal(qops.lround(np.ma.array([1.5])), np.int64([2]))
    with pytest.raises(ValueError, match="x has masked elements"):
        qops.choose_qparams(np.ma.masked_equal([1.0, -9999.0], -9999))


@parametrize_calls_with_out
def test_an_invalid_out_is_rejected_and_unchanged(name):
    call = make_calls(SHAPE)[name]
    valid_out = np.ones_like(get_data(call.run(*call.arrays)))
    self_overlapping_out = np.lib.stride_tricks.as_strided(
        valid_out, strides=[valid_out.itemsize] * valid_out.ndim
    )
    for error, out in [
        (TypeError, valid_out.astype(np.int32)),
        (TypeError, valid_out.astype(np.float64)),
        (TypeError, valid_out.tolist()),
        (ValueError, valid_out[1:]),
        (ValueError, valid_out[None]),
        (ValueError, copy_read_only(valid_out)),
        (ValueError, self_overlapping_out),
    ]:
        with pytest.raises(error, match=r"^out "):
            call.run(*call.arrays, out=out)
        assert (np.asarray(out) == 1).all()


@parametrize_calls_with_out
def test_an_out_that_overlaps_the_input_is_rejected(name):
    call = make_calls(SHAPE)[name]
    x, reference_result = call.arrays[0], get_data(call.run(*call.arrays))
    memory = np.zeros(x.nbytes + reference_result.nbytes, np.uint8)
    source = np.ndarray(x.shape, x.dtype, memory)
    out = np.ndarray(reference_result.shape, reference_result.dtype, memory, offset=8)
    with pytest.raises(ValueError, match="out overlaps"):
        call.run(source, *call.arrays[1:], out=out)
    assert not memory.any()


@parametrize_all_calls
def test_buffers_next_to_a_guard_page(isa, name):
    for shape in (1, 1, 1, 1), (1, 3, 5, 7), (1, 17, 2, 3), (2, 66, 9, 19):
        call = make_calls(shape)[name]
        expected = get_data(call.run(*call.arrays))
        for order in MEMORY_ORDERS:
            for at_end in True, False:
                arrays = [copy_next_to_guard_page(order(x), at_end) for x in call.arrays]
                out = (
                    {"out": copy_next_to_guard_page(order(expected) * 0, at_end)}
                    if call.accepts_out
                    else {}
                )
                assert_arrays_equal(call.run(*arrays, **out), expected)


@pytest.mark.parametrize("name", [n for n in CALL_NAMES if "global" not in n and "choose" not in n])
@pytest.mark.parametrize("order", MEMORY_ORDERS)
def test_memory_order_of_the_result(name, order):
    call = make_calls(SHAPE)[name]
    result = get_data(call.run(*map(order, call.arrays)))
    is_quantized_conv = name.startswith(("pointwise", "3x3", "depthwise")) and "float" not in name
    assert result.strides == (copy_channels_last if is_quantized_conv else order)(result).strides
    assert result.flags.writeable


def test_float32_views_are_not_copied():
    x = np.zeros((1000, 2000), np.float32)[:, ::2].T
    tracemalloc.start()
    q = qops.quantize(x, QParams(1.0))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 100_000
    assert QTensor(q.data, q.params).data is q.data
