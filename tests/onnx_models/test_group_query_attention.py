import numpy as np
import pytest

from onnx_models.model_helpers import assert_matches, load_session, make_model, make_node
from onnx_models.oracle import run_onnxruntime
from operators.support import assert_arrays_equal

HEAD_COUNT, KV_HEAD_COUNT, HEAD_SIZE, MAX_POSITIONS = 4, 2, 32, 160
INPUT_NAMES = "query key value past_key past_value seqlens_k total cos sin position_ids bias"
VARIANTS = {
    "plain": {},
    "packed": {"is_packed": True, "scale": 0.3},
    "rotary": {"is_packed": True, "rotary_size": HEAD_SIZE},
    "partial_rotary": {"rotary_size": 16, "rotary_interleaved": 1},
    "window": {"local_window_size": 3},
    "softcap": {"softcap": 2.0},
}


def make_floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def make_qkv(batch_size, length):
    return make_floats(batch_size, length, (HEAD_COUNT + 2 * KV_HEAD_COUNT) * HEAD_SIZE)


def make_past(batch_size, length):
    return [make_floats(batch_size, KV_HEAD_COUNT, length, HEAD_SIZE, seed=seed) for seed in (1, 2)]


def make_case(
    qkv, past, key_lengths, extra_inputs=None, is_packed=False, rotary_size=0, **attributes
):
    """Return a model and its feed. `key_lengths` count the past and the new tokens."""
    boundaries = [HEAD_COUNT * HEAD_SIZE, (HEAD_COUNT + KV_HEAD_COUNT) * HEAD_SIZE]
    parts = [qkv] if is_packed else np.split(qkv, boundaries, axis=-1)
    feed = dict(zip(["query", "key", "value"], map(np.ascontiguousarray, parts), strict=False))
    feed |= dict(zip(["past_key", "past_value"], past, strict=False))
    feed |= {"seqlens_k": np.int32(key_lengths) - 1, "total": np.array(max(key_lengths), np.int32)}
    feed |= extra_inputs or {}
    angles = make_floats(MAX_POSITIONS, rotary_size // 2)
    constants = {"cos": np.cos(angles), "sin": np.sin(angles)} if rotary_size else {}
    node = make_node(
        "com.microsoft.GroupQueryAttention",
        [name if name in feed | constants else "" for name in INPUT_NAMES.split()],
        "y present_key present_value",
        num_heads=HEAD_COUNT,
        kv_num_heads=KV_HEAD_COUNT,
        do_rotary=int(rotary_size > 0),
        **attributes,
    )
    return make_model([node], feed, "y present_key present_value", constants), feed


def run_case(*arguments, **keywords):
    model, feed = make_case(*arguments, **keywords)
    return load_session(model).run(None, feed)


def check_case(qkv, past, key_lengths, *arguments, **keywords):
    """Compare with ONNX Runtime, except for padding, whose values are unspecified."""
    model, feed = make_case(qkv, past, key_lengths, *arguments, **keywords)
    actual, expected = load_session(model).run(None, feed), run_onnxruntime(model, feed)
    for y, present_key, present_value in actual, expected:
        for index, length in enumerate(key_lengths):
            y[index, length:] = present_key[index, :, length:] = present_value[
                index, :, length:
            ] = 0
    assert_matches(actual, expected)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("length", "cache_length", "key_lengths"),
    [
        pytest.param(7, None, [7], id="prompt_without_past"),
        pytest.param(7, 0, [7, 4], id="padded_prompts"),
        pytest.param(1, 6, [7, 5], id="step"),
        pytest.param(3, 6, [9], id="second_prompt"),
        pytest.param(1, 12, [7, 3], id="preallocated_cache"),
    ],
)
def test_matches_onnxruntime(variant, length, cache_length, key_lengths):
    past = [] if cache_length is None else make_past(len(key_lengths), cache_length)
    check_case(make_qkv(len(key_lengths), length), past, key_lengths, **VARIANTS[variant])


@pytest.mark.parametrize(("length", "cache_length", "total"), [(3, 0, 3), (3, 4, 7), (1, 9, 5)])
def test_position_ids_and_attention_bias(length, cache_length, total):
    extra_inputs = {
        "position_ids": np.int64([[11, 2, 30]])[:, :length],
        "bias": make_floats(1, HEAD_COUNT, length, total),
    }
    arguments = make_qkv(1, length), make_past(1, cache_length), [total], extra_inputs
    check_case(*arguments, rotary_size=HEAD_SIZE, softcap=2.0)


@pytest.mark.parametrize("variant", ["rotary", "window", "softcap"])
def test_bytes_do_not_depend_on_the_chunks_or_the_batch(isa, variant):
    qkv, options = make_qkv(2, 150), VARIANTS[variant]
    y, *present = run_case(qkv, make_past(2, 0), [150, 90], **options)
    past, start = make_past(1, 0), 0
    for end in 1, 2, 5, 66, 67, 68, 130, 131, 150:
        chunk, *past = run_case(qkv[:1, start:end], past, [end], **options)
        assert chunk.tobytes() == y[:1, start:end].tobytes()
        start = end
    for cache, expected in zip(past, present, strict=True):
        assert_arrays_equal(cache, expected[:1])
    assert_arrays_equal(run_case(qkv[1:, :90], [], [90], **options)[0], y[1:, :90])


@pytest.mark.parametrize(
    ("input_overrides", "message"),
    [
        ({"total": np.array(9, np.int32)}, "total_sequence_length must be from 1 to 5"),
        ({"seqlens_k": np.int32([7])}, "sequence 0 has 7 past and 1 new tokens"),
        ({"seqlens_k": np.int32([4, 4])}, "sequence lengths must have 1 elements"),
        ({"past_key": make_floats(1, 3, 4, HEAD_SIZE)}, r"must have shape \[1, 2, length, 32\]"),
    ],
)
def test_inconsistent_cache_inputs(input_overrides, message):
    with pytest.raises(ValueError, match=message):
        run_case(make_qkv(1, 1), make_past(1, 4), [5], input_overrides)


def test_float16_cache():
    qkv, past = np.float16(make_qkv(1, 2)), [np.float16(x) for x in make_past(1, 5)]
    expected = run_case(np.float32(qkv), [np.float32(x) for x in past], [7])
    for actual, float32_output in zip(run_case(qkv, past, [7]), expected, strict=True):
        assert_arrays_equal(actual, np.float16(float32_output))
