"""Derivatives of users' operators and transforms, in PyTorch and JAX."""

import cmath
import math
import operator
from functools import partial
from itertools import pairwise

import numba
import numpy as np
import pytest

from numba_scan import reduce, reduce_by_key, scan
from numba_scan.core.rules import NoDerivativeError
from numba_scan.dispatch import apply
from numba_scan.functions.derivative import DERIVATIVE, DerivativeOptions
from numba_scan.operators.snapshot import snapshot
from tests.frameworks.operators import OPERATORS, affine, matrix_product, running_softmax, sample
from tests.places import Place
from tests.processes import run_python
from tests.sort.checks import slow

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's, in forward mode
OFFSETS, KEYS = [0, 0, 3, 3, 4, 7], [1, 1, 2, 2, 2, 1, 3]
EVERY_OPERATOR = [affine, *[slow(op) for op in OPERATORS if op is not affine]]


@pytest.fixture
def random(device):
    rng = np.random.default_rng(0)

    def make(kinds, *shape):
        tensors = [torch.tensor(x, device=device) for x in sample(rng, kinds, shape)]
        return [x.requires_grad_(kind in "rpc") for x, kind in zip(tensors, kinds, strict=True)]

    return make


def check(function, *inputs):
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)


def grouped(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


@pytest.mark.parametrize("op", EVERY_OPERATOR)
def test_operators(random, op):
    def floats(*x):
        results = scan(grouped(x), op)
        return results[: len(OPERATORS[op].rstrip("ib"))] if len(x) > 1 else results

    check(floats, *random(OPERATORS[op], 2, 6))


@pytest.mark.slow
@pytest.mark.parametrize("op", OPERATORS)
def test_operators_in_jax(device, op):
    jax, check_grads = pytest.importorskip("jax"), pytest.importorskip("jax.test_util").check_grads
    with jax.enable_x64(), jax.default_device(jax.devices(device)[0]):
        arrays = list(
            map(jax.numpy.asarray, sample(np.random.default_rng(0), OPERATORS[op], (2, 6)))
        )
        moving = len(OPERATORS[op].rstrip("ib"))

        def floats(*x):
            results = scan(grouped([*x, *arrays[moving:]]), op)
            return results[:moving] if len(arrays) > 1 else results

        check_grads(jax.jit(floats), arrays[:moving], order=1, eps=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("ends", [{}, {"exclusive": True}, {"include_initial": True}], ids=str)
def test_options(random, ends, reverse):
    def scanned(a, b, *initial):
        return scan((a, b), affine, initial=initial, reverse=reverse, **ends)

    check(scanned, *random("rr", 2, 5), *random("rr", 2))
    check(scanned, *random("rr", 2, 5), *random("rr"))
    check(lambda a, b: scanned(a, b, 1.0, 0.5), *random("rr", 2, 5))
    check(lambda *initial: scanned(*torch.ones(2, 2, 1).to(initial[0]), *initial), *random("rr", 2))


def by_loop(op, arrays, offsets, initial, reverse):
    """Along axis 0, in plain PyTorch."""
    results = []
    for number, (start, end) in enumerate(pairwise(offsets)):
        state, states = initial and [each[number] for each in initial], []
        for step in range(start, end)[:: -1 if reverse else 1]:
            element = [x[step] for x in arrays]
            states.append(state := op(state, element) if state else element)
        results += states[:: -1 if reverse else 1]
    return [torch.stack(member) for member in zip(*results, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("cuts", ["offsets", "keys"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("has_initial", [False, True])
def test_gradients_equal_a_loops_over_segments(random, device, cuts, reverse, has_initial):
    offsets = [0, 2, 2, 3, 90, 120] if cuts == "offsets" else [0, 2, 3, 90, 120]
    keys = torch.tensor(np.repeat(range(len(offsets) - 1), np.diff(offsets)), device=device)
    x, g = random("rrrr", 120, 3), random("rrrr", 120, 3)
    initial = random("rrrr", len(offsets) - 1, 3) if has_initial else []
    options = {cuts: offsets if cuts == "offsets" else keys, "initial": tuple(initial) or None}
    found = scan(tuple(x), matrix_product, axis=0, reverse=reverse, **options)
    want = by_loop(matrix_product, x, offsets, initial, reverse)
    torch.testing.assert_close(*[torch.autograd.grad(y, x + initial, g) for y in (found, want)])


@pytest.mark.slow
def test_reductions(random, device):
    keys = torch.tensor(KEYS, device=device)
    check(lambda *x: reduce(x, affine), *random("rr", 2, 5))
    check(lambda a, b, *s: reduce((a, b), affine, initial=s), *random("rr", 2, 5), *random("rr", 2))
    segments = {"axis": 0, "offsets": OFFSETS}
    inputs = *random("rr", 7, 2), *random("rr", 5, 2)
    check(lambda a, b, *s: reduce((a, b), affine, initial=s, **segments), *inputs)
    for size in (None, 2, 6):
        check(lambda *x, n=size: reduce_by_key(keys, x, affine, size=n)[1], *random("rr", 7, 2))


@pytest.mark.slow
@pytest.mark.parametrize("op", ["add", "multiply", "maximum", "logaddexp"])
def test_transforms_before_built_in_operators(random, device, op):
    def times(pair):
        return pair[0] * math.tanh(pair[1])

    keys, (a, b), (start,) = torch.tensor(KEYS, device=device), random("rr", 7, 2), random("r", 2)
    check(lambda a, b, s: scan((a, b), op, axis=0, transform=times, initial=s), a, b, start)
    check(lambda a, b: reduce((a, b), op, axis=0, transform=times, offsets=[0, 3, 7]), a, b)
    check(lambda a, b: reduce_by_key(keys, (a, b), op, transform=times, size=3)[1], a, b)


@pytest.mark.slow
def test_a_transform_that_makes_a_tuple(random):
    def weighed(x):
        return x, 1.0

    (x,) = random("r", 2, 6)
    check(lambda x: scan(x, running_softmax, transform=weighed), x)
    top, total = scan(x, running_softmax, transform=weighed)
    gradients = [torch.autograd.grad(y.sum(), x) for y in (top + total.log(), x.logcumsumexp(1))]
    torch.testing.assert_close(*gradients)


@pytest.mark.slow
def test_arrays_that_broadcast(random):
    check(lambda a, b: scan((a, b), affine, axis=1), *random("r", 3), *random("r", 2, 5, 3))
    check(lambda a, b: reduce((a, b), affine, axis=0), *random("r", 5, 1), *random("r", 3))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_narrow_floats(random, dtype):
    narrow = [(x.detach() / 2).to(dtype).requires_grad_() for x in random("rr", 3, 40)]
    wide = [x.detach().double().requires_grad_() for x in narrow]
    found, want = [torch.autograd.grad(scan(tuple(x), affine)[1].sum(), x) for x in (narrow, wide)]
    tolerance = 1e-5 if dtype == torch.float32 else 3e-2
    torch.testing.assert_close(found, [x.to(dtype) for x in want], atol=tolerance, rtol=tolerance)


@pytest.mark.slow
def test_a_mask_of_minus_infinity_spoils_nothing(device):
    x = torch.tensor([0.0, -np.inf, 1, -np.inf], dtype=torch.float64, device=device)
    top, total = scan((x.requires_grad_(), torch.ones_like(x)), running_softmax)
    torch.testing.assert_close(torch.autograd.grad((top + total.log())[-1], x)[0], x.softmax(0))


@pytest.mark.slow
def test_pytorchs_transforms(random):
    a, b = [x.detach() for x in random("rr", 3, 5)]

    def ours(a, b):
        return scan((a, b), affine)[1]

    def theirs(a, b):
        return by_loop(affine, (a, b), [0, 5], None, False)[1]

    for transform in (torch.func.jacrev, torch.func.jacfwd):
        found, want = [torch.vmap(transform(f, (0, 1)), (0, None))(a, b[0]) for f in (ours, theirs)]
        torch.testing.assert_close(found, want)


@pytest.mark.slow
def test_jaxs_transforms(device):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(device)[0]):
        a, b = [jax.numpy.asarray(x, "f4") for x in sample(np.random.default_rng(0), "rr", (3, 5))]
        both = [lambda *x: scan(x, affine)[1], lambda *x: jax.lax.associative_scan(affine, x)[1]]
        for transform in (jax.jacrev, jax.jacfwd):
            found, want = [
                jax.jit(jax.vmap(transform(f, (0, 1)), (0, None)))(a, b[0]) for f in both
            ]
            np.testing.assert_allclose(found, want, atol=1e-5)
        with pytest.raises(NoDerivativeError, match="no second"):
            jax.hessian(lambda a: both[0](a, b[0]).sum())(a[0])
        with pytest.raises(TypeError, match="pass that in the tuple"):
            jax.grad(lambda w: scan(b, lambda x, y: x + y + w).sum())(1.0)


# The functions of duals


def choice(functions):
    """The transform that applies the function whose number is an element's last member."""
    *others, last = functions
    number, rest = len(others), choice(others) if others else last
    return lambda item: last(item) if item[-1] == number else rest(item)


def unary(function):
    return lambda item: function(item[0])


def binary(function):
    return lambda item: function(item[0], item[1])


def named(module, names):
    return [getattr(module, name) for name in names.split()]


def cubed_by_a_loop(x):
    result, steps = 1, 0
    while steps < 3:
        result *= x
        steps += 1
    return result


FUNCTIONS = {
    "powers": ("r", named(math, "sqrt exp expm1 log log2 log10 log1p fabs erf erfc")),
    "angles": ("r", named(math, "sin cos tan asin acos atan sinh cosh tanh asinh atanh degrees")),
    "NumPy's": (
        "r",
        named(np, "exp2 cbrt square reciprocal negative absolute arcsin radians floor"),
    ),
    "more of NumPy's": ("r", named(np, "sqrt exp expm1 log1p fabs rint sign tanh positive")),
    "Python's": (
        "r",
        [
            *(abs, float, operator.neg, np.float64, numba.float64, cubed_by_a_loop),
            lambda x: x**3 + 2**x + x**0 + (-x) ** 2,
            lambda x: math.acosh(1 + x) if x else 0,
            lambda x: max(0, x, 0.1) + min((x, 2 * x)) + int(x) + (x > 9),
        ],
    ),
    "of two": (
        "rr",
        [
            *named(operator, "truediv pow mod floordiv"),
            *named(math, "atan2 hypot copysign"),
            *named(np, "logaddexp maximum fmin fmod subtract power"),
        ],
    ),
    "complex": (
        "c",
        [
            *named(cmath, "sqrt exp log sin cos tanh asin acos atan asinh acosh phase"),
            *(abs, np.exp, np.sqrt, np.conj, np.real, np.imag, np.angle),
            lambda z: complex(z.imag, 2 * z.real) / z**2 + z ** (0.5 + z),
        ],
    ),
}


def cases_of(group):
    """Transforms that each choose among a few functions, with operands for each of those."""
    kinds, functions = FUNCTIONS[group]
    rng, wrap = np.random.default_rng(0), unary if len(kinds) == 1 else binary
    for some in (functions[start : start + 9] for start in range(0, len(functions), 9)):
        values = rng.uniform(0.2, 0.9, (len(kinds), len(some), 1))
        yield values * np.exp(2j) if kinds == "c" else values, choice(list(map(wrap, some)))


@pytest.mark.slow
@pytest.mark.parametrize("group", FUNCTIONS)
def test_each_function_of_duals(group):
    for values, transform in cases_of(group):
        which = torch.arange(values.shape[1])[:, None]
        assert torch.autograd.gradcheck(
            lambda *x, which=which, f=transform: scan((*x, which), transform=f),
            [torch.tensor(x, requires_grad=True) for x in values],
        )


@pytest.mark.slow
@pytest.mark.parametrize("group", FUNCTIONS)
def test_each_function_of_duals_on_a_gpu(gpu, group):
    for values, transform in cases_of(group):
        which, dtype = np.arange(values.shape[1]), np.result_type(values)
        options = DerivativeOptions(
            None, snapshot(transform), True, (dtype,), len(values) + 1, 0, False, "auto", True
        )

        def gradients(*x, device=None, options=options):
            inputs = None, *x, None, None, None, None
            return tuple(apply(DERIVATIVE, inputs, options, (), device, None))

        given = *values[..., 0], which, np.ones(len(which), dtype)
        np.testing.assert_allclose(Place(gpu)(gradients, *given), gradients(*given), rtol=1e-6)


def squared_magnitude(z):
    return z.real**2 + z.imag**2 if np.iscomplexobj(z) else z * z


def weight_of_the_larger(left, right):
    top = max(left[0], right[0])
    return top, left[1] if top is left[0] else right[1]


@pytest.mark.slow
def test_questions_about_a_number_are_answered_for_its_value(random):
    check(lambda z: scan(z, transform=lambda v: squared_magnitude(v)), *random("c", 3))
    check(lambda x: scan(x, transform=lambda v: v * v if np.isscalar(v) else 0.0), *random("r", 3))
    check(lambda *x: scan(x, weight_of_the_larger), *random("rr", 6))
    with pytest.raises(NoDerivativeError, match="differentiate hasattr"):
        scan(*random("r", 3), transform=lambda v: v if hasattr(v, "imag") else 0.0)


@pytest.mark.slow
def test_on_a_branch_cut_and_beside_single_precision():
    x = torch.tensor([2.0], dtype=torch.float64, requires_grad=True)
    for inverse in (cmath.asin, cmath.acos):
        check(lambda x, f=inverse: scan(x, transform=lambda v: f(complex(v, 0.0)).imag), x)
    assert torch.autograd.grad(scan(x, transform=lambda v: v / np.float32(3)), x)[0] == 1 / 3


@pytest.mark.slow
def test_a_cast_may_be_the_first_thing_that_a_process_differentiates(tmp_path):
    program = """
        import numba, numba_scan, numpy as np, torch
        x = torch.ones(2, requires_grad=True)
        cast = lambda v, to=np.float64: v * np.float32(2) + to(v) + numba.types.float32(v)
        numba_scan.scan(x, transform=cast).sum().backward()
        assert x.grad.tolist() == [8, 4]
    """
    run_python(program, NUMBA_SCAN_CACHE_DIR=str(tmp_path))


# What has no derivative
def with_gamma(x):
    return 2 * math.gamma(x)


@pytest.mark.slow
def test_an_error_names_the_operation_and_its_line():
    x, line = torch.ones(3, dtype=torch.float64), with_gamma.__code__.co_firstlineno + 1
    assert scan(x, transform=lambda v: with_gamma(v) + 1).tolist() == [3, 6, 9]
    message = rf"differentiate gamma on line {line} of test_custom_gradients.py \(`return 2 \* math"
    with pytest.raises(NoDerivativeError, match=message):
        scan(x.requires_grad_(), transform=lambda v: with_gamma(v) + 1)
    with pytest.raises(NoDerivativeError, match="differentiate view on line"):
        reduce(x, lambda a, b: a if np.float64(a).view(np.int64) else b)
    with pytest.raises(TypeError, match="Numba cannot compile the operator"):
        scan(x, lambda a, b: open(a))  # noqa: SIM115


@pytest.mark.slow
def test_a_second_derivative_raises(random):
    x = random("rr", 4)
    first, _ = torch.autograd.grad(scan(tuple(x), affine)[1].sum(), x, create_graph=True)
    with pytest.raises(NoDerivativeError, match="no second"):
        first.sum().backward()


def test_a_tensor_that_the_operator_closes_over_is_refused():
    weight = torch.ones((), requires_grad=True)
    with pytest.raises(TypeError, match="pass that in the tuple"):
        scan(torch.ones(3), lambda a, b: a + b + weight)
    layer = torch.nn.Linear(1, 1)
    with pytest.raises(TypeError, match="Pass a tensor in the tuple"):
        scan(torch.ones(3), lambda a, b: a + b + layer.bias)


def test_methods_partials_and_bare_numbers_are_refused():
    x = torch.ones(3)
    for function in (torch.nn.Identity().forward, partial(affine)):
        for role in ("op", "transform"):
            with pytest.raises(TypeError, match="must be a plain function"):
                scan(x, **{role: function})
    with pytest.raises(TypeError, match="make it an array with no axes"):
        scan((0.5, x), affine)
