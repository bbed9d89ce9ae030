"""The compiled kernel gives NumPy's bits, on every instruction set that this machine has."""

import math
from decimal import Decimal

import numpy as np
import pytest

from conformal import Calibrator, get_score, kernel_in_use
from conformal._kernels import compiled, formulas
from conformal._kernels.softmax import portable_softmax
from conformal.scores import RankedScore
from problems import softmax

pytestmark = [
    pytest.mark.skipif(compiled._native is None, reason="The kernel was not built."),
    pytest.mark.filterwarnings("ignore::conformal.ConformalWarning"),
]
LEVELS = range(compiled._native.best_level() + 1) if compiled._native else ()
SCORES = [
    "lac",
    "aps",
    "raps",
    "saps",
    "top_k",
    get_score("raps", lambd=0.3, k_reg=0.5, rand=False),
]
every_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture
def on_every_path(monkeypatch):
    """Require the same arrays from all paths, and that the kernel declined no rows."""
    run = compiled._run

    def check(work, declines=False):
        outcomes = []
        monkeypatch.setattr(compiled, "_run", lambda *a: outcomes.append(run(*a)) or outcomes[-1])
        monkeypatch.setattr(compiled, "level", None)
        expected = work()
        assert not outcomes
        for level in LEVELS:
            monkeypatch.setattr(compiled, "level", level)
            np.testing.assert_equal(work(), expected)
        assert any(outcome is None for outcome in outcomes) == declines
        assert outcomes
        return expected

    return check


def awkward_probabilities(rng, n, width, dtype):
    probs = softmax(rng.normal(size=(n, width)) * rng.choice([0, 0.1, 2, 6, 200], (n, 1)))
    probs[::3] = rng.multinomial(rng.choice([1, 7, 100], len(probs[::3])), probs[::3])
    probs = (probs / probs.sum(axis=1, keepdims=True)).astype(dtype)
    fillers = np.array([0, -0.0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).tiny], dtype)
    return np.where(
        probs == 0, rng.choice(fillers, probs.shape), probs * dtype(rng.choice([1, 0.97]))
    )


def awkward_logits(rng, n, width, dtype):
    logits = rng.normal(size=(n, width)) * rng.choice([0, 1e-20, 1, 5, 300, 1e30], (n, 1))
    logits[::3] = logits[::3].round(1) + 0.1 * rng.integers(3, size=logits[::3].shape)
    logits[::4, 1:][rng.random(logits[::4, 1:].shape) < 0.3] = -np.inf
    return logits.astype(dtype)


def scores_and_sets(score, y_pred, y, per_row=None, **options):
    calibrator = Calibrator(score, 0.3, **options).fit(y_pred, y, **per_row or {})
    levels = 0.001, 0.05, 0.3, 0.7
    masks = [calibrator.predict(y_pred, alpha=alpha, **per_row or {}).mask for alpha in levels]
    return [calibrator.scores_, *masks]


@every_dtype
@pytest.mark.parametrize("logits", [False, True])
def test_every_width(dtype, logits, rng, on_every_path):
    for width in [*range(2, 71), 127, 128, 129, 1000]:
        y_pred = (awkward_logits if logits else awkward_probabilities)(rng, 40, width, dtype)
        y = np.where(rng.random(40) < 0.5, y_pred.argmax(axis=1), rng.integers(width, size=40))
        options = {"logits": logits, "temperature": 0.7 if logits and width % 4 == 0 else 1}
        score = SCORES[rng.integers(len(SCORES))]
        on_every_path(lambda a=(score, y_pred, y), k=options: scores_and_sets(*a, **k))


@every_dtype
@pytest.mark.parametrize("score", SCORES[1:], ids=str)
def test_the_hooks_at_every_width_and_at_each_row_s_own_scores(score, dtype, rng, on_every_path):
    score = get_score(score) if isinstance(score, str) else score
    for width in *range(1, 71), 500:
        p, y = awkward_probabilities(rng, 12, width, dtype), rng.integers(width, size=12)
        u = rng.random(12) if score.randomized else 1.0
        every = score.score_all(p, u)
        own = every[np.arange(12), y][:, None]
        cuts = own, np.nextafter(own, -1), np.array([[np.inf]]), np.array([[-np.inf]])
        found = on_every_path(
            lambda p=p, y=y, u=u, cuts=cuts: [
                score.score(p, y, u),
                *(score.select_labels(p, t, u) for t in cuts),
            ]
        )
        np.testing.assert_equal(found, [own[:, 0], *(every <= t for t in cuts)])


@pytest.mark.parametrize("score", ["raps", "lac"])
def test_strides_and_options(score, rng, on_every_path):
    logits, y = awkward_logits(rng, 60, 40, np.float32), rng.integers(40, size=60)
    expected = scores_and_sets(score, logits, y, logits=True)
    unaligned = np.frombuffer(b"." + logits.tobytes(), np.float32, offset=1).reshape(logits.shape)
    for form in (
        np.asfortranarray(logits),
        logits.repeat(2, 1)[:, ::2],
        logits[::-1].copy()[::-1],
        logits.astype(">f4"),
    ):
        found = on_every_path(
            lambda form=form: scores_and_sets(score, form, y.repeat(2)[::2], logits=True)
        )
        np.testing.assert_equal(found, expected)
    np.testing.assert_equal(scores_and_sets(score, unaligned, y, logits=True), expected)
    per_row = {"groups": np.arange(60) // 7 % 2, "ids": np.arange(60)}
    on_every_path(lambda: scores_and_sets(score, logits, y, per_row, logits=True, seed=5))
    for options in {"allow_empty": False}, {"class_conditional": True}:
        on_every_path(lambda k=options: scores_and_sets(score, logits, y, logits=True, **k))


@every_dtype
@pytest.mark.parametrize("logits", [False, True])
def test_the_same_errors(dtype, logits, rng, on_every_path):
    for width in range(2, 71):
        clean = (
            rng.normal(size=(12, width)) if logits else np.full((12, width), 1 / width)
        ).astype(dtype)
        calibrator, spoilt = (
            Calibrator("aps", logits=logits).fit(clean, np.zeros(12, int)),
            clean.copy(),
        )
        faults = [np.nan, -np.nan, np.inf] + (
            [] if logits else [-np.inf, -1e-40, 1 / width + 0.051, 513]
        )
        spoilt[5, rng.integers(width)] = faults[width % len(faults)]

        def message(call):
            with pytest.raises(ValueError, match=r"1 of 12 rows \(first: 5\)") as caught:
                call()
            return str(caught.value)

        calls = (
            (lambda c=calibrator, s=spoilt: c.predict(s)),
            (lambda c=calibrator, s=spoilt: c.partial_fit(s, np.zeros(12, int))),
        )
        on_every_path(lambda calls=calls: list(map(message, calls)), declines=True)


def test_valid_rows_that_the_kernel_doubts_go_to_numpy(on_every_path):
    probs = np.array([[0.5, 0.5499], [1.01, 0], [0.3, 0.7]] * 9)
    on_every_path(lambda: scores_and_sets("aps", probs, np.arange(27) % 2), declines=True)


@pytest.mark.parametrize("logits", [False, True])
def test_a_quarter_of_a_million_classes_in_any_order(logits, on_every_path):
    rising, y = np.arange(1.0, 250_001), [5, 100_000, 7, 249_999, 0, 2000]
    rows = np.array(
        [
            rising,
            rising[::-1],
            np.minimum(rising, rising[::-1]),
            rising % 2,
            rising**0,
            0.999**rising,
        ]
    )
    y_pred = rows / 50_000 if logits else rows / rows.sum(axis=1, keepdims=True)
    on_every_path(lambda: scores_and_sets("aps", y_pred, y, logits=logits))


def test_softmax_is_accurate(rng, on_every_path):
    logits = np.r_[rng.normal(size=(20, 9)) * 20, [[0, -700, -709, -np.inf, *[-800] * 5]]].round(3)
    logits -= logits.max(axis=1, keepdims=True)
    found = on_every_path(lambda: portable_softmax(logits, 1.0))
    weights = [[Decimal(x).exp() * (x >= -708) for x in row] for row in logits.tolist()]
    exact = [[float(weight / sum(row)) for weight in row] for row in weights]
    np.testing.assert_allclose(found, exact, rtol=4 * 2.0**-52)


def test_a_user_s_formula_is_replayed_or_left_to_numpy(rng, on_every_path):
    class Replayed(RankedScore):
        def score_standing(self, standing, u):
            capped = (
                -np.maximum(-standing.rank / 3, -7)
                + np.minimum(standing.rank, 2)
                + (standing.rank >= 4) * 0.1
            )
            return np.where(standing.mass > 0.5, 2 * standing.mass, standing.mass) + capped

    class Overriding(Replayed):
        def score(self, y_pred, y_true, u):
            return super().score(y_pred, y_true, u)

    probs, y = awkward_probabilities(rng, 60, 40, np.float32), rng.integers(40, size=60)
    on_every_path(lambda: scores_and_sets(Replayed(), probs, y))
    assert Overriding().__conformal_formula__() is None
    for formula in [
        lambda mass, *_: np.log1p(mass),
        lambda mass, *_: mass if mass > 0 else -mass,
        lambda mass, *_: (mass > 0) + (mass > 1),
        lambda mass, *_: np.asarray(mass),
        lambda mass, *_: (mass > 0) * np.float32(0.1),
        lambda mass, *_: math.prod([mass] * 99),
    ]:
        assert formulas.record(formula) is None


def test_no_class_beyond_the_last_is_scored_and_no_old_formula_is_replayed(rng, on_every_path):
    class Odds(RankedScore):
        scale: list[np.ndarray]

        def score_standing(self, standing, u):
            return self.scale[0][0] * standing.mass / (1 - standing.mass)

    probs, scale = np.float32(rng.dirichlet(np.ones(3), 300)), np.ones(2)
    for scale[0] in 1, 5:
        score = Odds(scale=[scale])
        found = on_every_path(
            lambda score=score: score.select_labels(probs, np.array([[2.0]]), 1.0)
        )
        np.testing.assert_array_equal(found, score.score_all(probs, 1.0) <= 2)


def test_it_says_which_is_in_use(monkeypatch):
    for asked in "numpy", "portable":
        monkeypatch.setenv("CONFORMAL_KERNEL", asked)
        monkeypatch.setattr(compiled, "level", compiled._load()[1])
        assert kernel_in_use() == asked
    monkeypatch.setenv("CONFORMAL_KERNEL", "fast")
    with pytest.raises(ValueError, match="Set it to numpy"):
        compiled._load()
