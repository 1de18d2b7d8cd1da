"""Broadcasting nodes, casts and lookup tables, on every dtype."""

import numpy as np
import pytest

from nodes.harness import ALL_DTYPES, NUMERIC_DTYPES, TEST_SHAPES, check_node, make_random, run_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGER_DTYPES = NUMERIC_DTYPES[1:]
BINARY_REFERENCES = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}


def get_edge_values(dtype):
    """Return the edge values of `dtype`, followed by 70 random values."""
    if dtype == np.float32:
        extremes = np.float32([0, 1, -1, np.inf, -np.inf, np.nan, 3e38, 1e-45])
    elif dtype == np.bool_:
        extremes = np.array([False, True])
    else:
        extremes = np.array([0, 1, -1, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    return np.concatenate([extremes, make_random(70, dtype)])


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
@pytest.mark.parametrize("op", BINARY_REFERENCES)
def test_binary_operators_on_every_pair_of_edge_values(op, dtype):
    a, b = get_edge_values(dtype)[:, None], get_edge_values(dtype)
    check_node(op, [a, b], BINARY_REFERENCES[op](a, b))
    check_node(op, [b, a], BINARY_REFERENCES[op](b, a))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        *((shape, shape) for shape in TEST_SHAPES),
        (TEST_SHAPES[-1], (37, 1, 1)),
        ((), (9, 5)),
        ((40, 3), (3,)),
        ((40, 1), (40, 3)),
        ((2, 1, 17, 1), (5, 1, 18)),
        ((0, 1), (4,)),
    ],
)
def test_broadcasting(a_shape, b_shape):
    x, y = make_random(a_shape), make_random(b_shape, seed=1)
    check_node("Sub", [x, y], x - y)


@pytest.mark.parametrize(
    ("op", "reference"),
    [("And", np.logical_and), ("Or", np.logical_or), ("Xor", np.logical_xor), ("Equal", np.equal)],
)
def test_logical_operators_treat_any_nonzero_byte_as_true(op, reference):
    raw_bytes = np.uint8([0, 1, 2, 255] * 19)
    flags = raw_bytes.view(np.bool_)
    np.testing.assert_array_equal(
        run_node(op, flags[:, None], flags).view(np.uint8),
        reference(raw_bytes[:, None] > 0, raw_bytes > 0),
    )
    check_node("Not", [flags], raw_bytes == 0)


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_division_and_remainders(dtype):
    a, b = get_edge_values(dtype)[:, None], get_edge_values(dtype)
    if dtype == np.float32:
        check_node("Div", [a, b], a / b)
    else:
        b = b[b != 0]
        check_node("Div", [a, b], (a - np.fmod(a, b)) // b)
    check_node("Mod", [a, b], np.mod(a, b))
    check_node("Mod", [a, b], np.fmod(a, b), fmod=1)


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op, dtype):
    divisor = np.ones(50_000, dtype)
    divisor[-1] = 0
    with pytest.raises(ValueError, match="division by zero"):
        run_node(op, divisor + 1, divisor)


def test_integer_powers():
    base, exponent = np.int64([[-3], [-1], [1], [7]]), np.int32([0, 1, 5, 22, 70])
    check_node("Pow", [base, exponent], base**exponent)
    check_node("Pow", [base, np.int64(-3)], np.int64([[0], [-1], [1], [0]]))
    check_node("Pow", [np.int32([4, 9, 10]), np.float32(1.5)], np.int32([8, 27, 31]))


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_unary_nodes_on_integers(dtype):
    x = get_edge_values(dtype)
    check_node("Neg", [x], -x)
    check_node("Abs", [x], np.abs(x))
    check_node("Sign", [x], np.sign(x))
    check_node("Relu", [x], np.maximum(x, 0))
    high = dtype(np.iinfo(dtype).max - 1)
    check_node("Clip", [x], np.clip(x, 3, high), min=dtype(3), max=high)
    check_node("Clip", [x], np.minimum(x, high), max=high)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_where(dtype):
    for shapes in [[(5, 67)] * 3, [(5, 1), (67,), ()], [(3, 1, 21), (), (3, 20, 1)]]:
        condition = make_random(shapes[0], np.bool_)
        a, b = make_random(shapes[1], dtype, seed=1), make_random(shapes[2], dtype, seed=2)
        check_node("Where", [condition, a, b], np.where(condition, a, b))


@pytest.mark.parametrize("source_dtype", ALL_DTYPES)
@pytest.mark.parametrize("target_dtype", ALL_DTYPES)
def test_cast(source_dtype, target_dtype):
    x = get_edge_values(source_dtype)
    if source_dtype == np.float32 and target_dtype in INTEGER_DTYPES:
        x = np.linspace(
            max(np.iinfo(target_dtype).min, -3e5), min(np.iinfo(target_dtype).max, 3e5), 77
        )
        x = x.astype(source_dtype)
    if source_dtype == np.int64:
        x = np.append(x, [2**32, 256, 2**24 + 1])
    check_node("Cast", [x], x.astype(target_dtype), to=np.dtype(target_dtype).name)
    broadcast = np.broadcast_to(x[:, None], (len(x), 37))
    check_node("Cast", [broadcast], broadcast.astype(target_dtype), to=np.dtype(target_dtype).name)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_casting_a_float_saturates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([np.nan, np.inf, -np.inf, high, low, 2.0 * low, high // 2 + 1])
    expected = np.array([0, high, low, high, low, low, high // 2 + 1], dtype)
    check_node("Cast", [x], expected, to=np.dtype(dtype).name)


def test_casting_floats_of_every_magnitude_to_int64():
    x = np.arange(0, 0x5F000000, 1 << 16, dtype=np.uint32).view(np.float32)
    x = np.concatenate([x, -x, np.nextafter(x, 0), -np.nextafter(x, 0)])
    check_node("Cast", [x], x.astype(np.int64), to=np.dtype(np.int64).name)


@pytest.mark.parametrize("source_dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("target_dtype", [np.uint8, np.int8, np.float32])
def test_lookup(source_dtype, target_dtype):
    table = make_random(256, target_dtype)
    for shape in TEST_SHAPES if source_dtype == np.uint8 else [(9, 333)]:
        x = make_random(shape, source_dtype, seed=1)
        check_node("Lookup", [x], table[x.view(np.uint8)], table=table)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "error", "message"),
    [
        (
            "Add",
            [make_random(3), make_random(4)],
            {},
            ValueError,
            r"\[3\] and \[4\] do not broadcast",
        ),
        ("Add", [make_random(3), make_random(3, np.int32)], {}, TypeError, "float32 and int32"),
        ("Add", [make_random(3, np.bool_)] * 2, {}, TypeError, "not bool"),
        ("Add", [make_random(3)], {}, ValueError, r"input 1 \(b\) is missing"),
        ("And", [make_random(3)] * 2, {}, TypeError, "must be bool"),
        ("Exp", [make_random(3, np.int32)], {}, TypeError, "must be float32"),
        ("Where", [make_random(3)] * 3, {}, TypeError, "condition must be bool"),
        ("Cast", [make_random(3)], {"to": "string"}, ValueError, "'string'"),
        ("Gelu", [make_random(3)], {"approximate": "fast"}, ValueError, "choices are none, tanh"),
        (
            "Lookup",
            [make_random(3, np.uint8)],
            {"table": make_random(255)},
            ValueError,
            "256 entries",
        ),
    ],
)
def test_invalid_arguments(op, inputs, attrs, error, message):
    with pytest.raises(error, match=message):
        run_node(op, *inputs, **attrs)


def test_float_remainder_is_exact_next_to_multiples():
    b = make_random(4000)
    multiples = (b * np.round(2.0 ** np.linspace(0, 40, b.size))).astype(np.float32)
    a = np.stack([multiples, -np.nextafter(multiples, 0), np.nextafter(multiples, np.inf)])
    check_node("Mod", [a, b], np.fmod(a, b), fmod=1)
