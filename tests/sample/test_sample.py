import numpy as np
import pytest

from numba_scan import sample
from tests.sample.reference import KINDS, check, logits_of
from tests.sort.checks import slow

CUTS = {
    "none": {},
    "top_p": {"top_p": 0.9},
    "top_k": {"top_k": 5, "temperature": 0.7},
    "all": {"top_k": 200, "top_p": 0.95, "min_p": 0.02, "temperature": 1.3},
}


@pytest.fixture
def rng():
    return np.random.default_rng(28)


def vocabulary(place):
    return 151_936 if place.device.is_real else 701


@pytest.mark.parametrize("cuts", CUTS.values(), ids=CUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_a_sort(place, rng, kind, cuts):
    logits, uniform = logits_of(rng, kind, (6, vocabulary(place))).astype("f4"), rng.random(6)
    certain = check(place(sample, logits, uniform, **cuts), logits, uniform, **cuts)
    assert certain or logits.size > 10**5  # where each key has less than the rounding


@pytest.mark.parametrize("dtype", ["f4", slow("f2"), slow("f8")])
@pytest.mark.parametrize("length", [1, 2, 33, 300])
def test_each_row_has_its_own_settings(place, rng, length, dtype):
    rows = 3, 7
    logits, uniform = logits_of(rng, "peaked", (*rows, length)).astype(dtype), rng.random(rows)
    options = {
        "temperature": rng.choice([0, 0.3, 1, 5, np.inf], rows).astype("f4"),
        "top_k": rng.choice([1, 3, 40, 10**9], rows).astype("i4"),
        "top_p": rng.choice([1e-9, 0.5, 0.99, 1], rows[1]),
        "min_p": rng.choice([0, 0.1, 1], (rows[0], 1)),
    }
    assert check(place(sample, logits, uniform, **options), logits, uniform, **options) > 18


def test_equal_keys_are_drawn_in_their_order(place):
    length = vocabulary(place)
    picks = np.array([0, 1, length // 3, length - 1])
    logits = np.zeros((len(picks), length), "f4")
    logits[:, ::2] = -0.0
    indices, log_probs = place(sample, logits, (picks + 0.5) / length)
    np.testing.assert_array_equal(indices, picks)
    np.testing.assert_allclose(log_probs, -np.log(length), rtol=1e-6)


def test_the_ends_of_the_unit_interval_draw_only_kept_keys(place):
    logits = np.array([[-np.inf, 1, -np.inf, 2, 0, -np.inf]] * 2, "f4")
    uniform = np.array([0, np.nextafter(1, 0)])
    assert place(sample, logits, uniform)[0].tolist() == [3, 4]
    assert place(sample, logits, uniform, top_k=2)[0].tolist() == [3, 1]


@pytest.mark.parametrize("cuts", [{}, {"top_k": 4}], ids=str)
def test_a_row_with_no_distribution_gives_no_index(place, rng, cuts):
    logits = rng.normal(size=(5, vocabulary(place))).astype("f4")
    logits[0, -1], logits[1, 7], logits[2], logits[3, 1:] = np.nan, np.inf, -np.inf, -np.inf
    indices, log_probs = place(sample, logits, 0.5, **cuts)
    assert indices[:4].tolist() == [-1, -1, -1, 0]
    np.testing.assert_array_equal(log_probs[:4], [np.nan, np.nan, np.nan, 0])
    assert indices[4] >= 0
    assert place(sample, logits[:, :0], 0.5)[0].tolist() == [-1] * 5


@pytest.mark.parametrize("kind", ["peaked", "flat", slow("ties")])
def test_a_row_draws_the_same_in_any_batch_and_by_any_route(place, rng, kind):
    logits, uniform = logits_of(rng, kind, (5, vocabulary(place) + 1)).astype("f4"), rng.random(5)
    together = place(sample, logits, uniform, top_k=12, top_p=0.9)
    with_arrays = place(sample, logits, uniform, top_k=np.full(5, 12), top_p=np.full(5, 0.9))
    alone = [place(sample, logits[n : n + 1], uniform[n], top_k=12, top_p=0.9) for n in range(5)]
    np.testing.assert_array_equal(with_arrays, together)
    np.testing.assert_array_equal(np.concatenate(alone, 1), together)


@pytest.mark.parametrize("kind", ["flat", "sorted", slow("peaked"), slow("ties")])
def test_a_row_draws_the_same_however_it_is_shared_and_shortlisted(gpu, rng, kind):
    """In a sorted row, one block finds the whole shortlist, which may be too much for it."""
    length = 10**6 + 3 if gpu.is_real else 5003
    logits = logits_of(rng, kind.replace("sorted", "flat"), (2, length)).astype("f4")
    logits = np.sort(logits) / 2 if kind == "sorted" else logits
    uniform, cuts = rng.random(2), {"top_k": np.array([length // 3, 9]), "top_p": 0.8}
    if not gpu.is_real:
        gpu.pretend(multiprocessors=8)
    draws = []
    for blocks, ratio in (1, 1), (1, length), (3, 1), (7, 8):
        gpu.tune("sample", shortest_share=length // blocks, shortlist_ratio=ratio)
        draws.append([*map(gpu.get, sample(gpu.put(logits), uniform, **cuts))])
    check(draws[0], logits, uniform, **cuts)
    np.testing.assert_array_equal(draws, draws[:1] * len(draws))


@pytest.mark.parametrize("edge", [0.499, 0.501, 15.49, 15.51])
def test_many_keys_at_the_edge_of_a_bin_keep_their_weight(place, edge):
    """A bin is a 48th of a halving, or 16 of those. Its sum wraps around many times."""
    length = 5 * 10**6 if place.device.is_real else 15_000
    logits = np.full((1, length), -edge / 48 * np.log(2), "f4")
    logits[0, 3] = 0
    check(place(sample, logits, 0.7, top_p=0.9), logits, 0.7, top_p=0.9)


def test_a_long_tail_of_light_keys_keeps_its_weight(place):
    length = vocabulary(place)
    logits = np.full((1, length), -15.25, "f4")
    logits[0, 5] = 0
    tail = (length - 1) * np.exp(-15.25)
    assert place(sample, logits, 0.0)[1][0] == pytest.approx(-np.log1p(tail), rel=1e-4)


@pytest.mark.slow
def test_draws_pass_a_chi_squared_test(place, rng):
    logits, draws = rng.normal(size=21), 100_000 if place.device.is_real else 2000
    weights = np.exp(np.sort(logits)[::-1] / 0.8)
    kept = np.searchsorted(weights.cumsum(), 0.95 * weights.sum()) + 1
    expected = draws * weights[:kept] / weights[:kept].sum()
    rows = np.tile(logits.astype("f4"), (draws, 1))
    indices, _ = place(sample, rows, rng.random(draws), temperature=0.8, top_p=0.95)
    counts = np.bincount(indices, minlength=21)[np.argsort(-logits)]
    assert not counts[kept:].any()
    assert 5 < kept <= 21
    assert ((counts[:kept] - expected) ** 2 / expected).sum() < 45.3  # p = 0.001 with 20 degrees


BAD = [
    ("uniform", 1.0, "uniform outside"),
    ("uniform", np.nan, "uniform outside"),
    ("temperature", -0.5, "temperature that is negative"),
    ("top_k", 0, "top_k less than 1"),
    ("top_p", 0.0, "top_p outside"),
    ("top_p", 1.5, "top_p outside"),
    ("min_p", 1.5, "min_p outside"),
]


@pytest.mark.parametrize(("name", "value", "message"), BAD)
def test_bad_settings_on_the_host_raise_at_once(place, name, value, message):
    logits = place.put(np.zeros((2, 5), "f4"))
    for given in value, [value] * 2:
        with pytest.raises(ValueError, match=message):
            sample(logits, **{"uniform": 0.5, name: given}, **place.where)


def test_a_repeated_call_still_checks_and_uses_its_numbers(place):
    logits = place.put(np.log(np.array([[0.5, 0.3, 0.2]], "f4")))
    for top_p, token in [(0.4, 0), (0.7, 1), (1.0, 2)] * 2:
        assert place.device.get(sample(logits, 0.99, top_p=top_p, **place.where)[0]) == token
        with pytest.raises(ValueError, match="top_p outside"):
            sample(logits, 0.99, top_p=1.5, **place.where)


@pytest.mark.parametrize(("name", "value", "message"), BAD)
def test_bad_settings_on_a_gpu_are_reported_later(gpu, name, value, message):
    logits, values = (
        gpu.put(np.zeros((2, 5), "f4")),
        np.array([value, 1 if name == "top_k" else 0.5]),
    )
    indices, _ = sample(logits, **{"uniform": 0.5, name: gpu.put(values)})
    assert (gpu.get(indices) >= 0).tolist() == [False, True]
    with pytest.raises(ValueError, match=f"an earlier sample .* {message}"):
        sample(logits, 0.5)


@pytest.mark.parametrize(
    ("logits", "options", "error", "message"),
    [
        ([[1, 2]], {}, TypeError, "logits must be floats, not int64"),
        (1.0, {}, ValueError, "logits needs a last axis"),
        (np.broadcast_to(0.0, 2**24 + 1), {}, ValueError, "at most 2.24 keys"),
        ([[1.0, 2]], {"top_k": 1.5}, TypeError, "top_k must be integers"),
        ([[1.0, 2]], {"top_p": [0.5, 0.5]}, ValueError, r"top_p has shape \(2,\), but needs one"),
        ([[1.0, 2]], {"uniform": None}, TypeError, "uniform must be real"),
    ],
)
def test_bad_arguments(logits, options, error, message):
    with pytest.raises(error, match=message):
        sample(logits, **{"uniform": 0.5} | options)


def test_a_gradient_is_refused():
    torch = pytest.importorskip("torch")
    _, log_probs = sample(torch.zeros(2, 5, requires_grad=True), torch.rand(2))
    with pytest.raises(RuntimeError, match="sample has no derivative"):
        log_probs.sum().backward()
