import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import conformal
import oracle
from conformal import ConformalWarning, RiskCalibrator, control_risk, get_score
from conformal.metrics import false_negative_rate
from problems import CLASSIFICATION

seeds = st.integers(0, 2**32).map(np.random.default_rng)
GRID = np.linspace(0, 1, 101)


def masks(rng, *shape):
    probs = rng.random(shape)
    return probs, rng.random(shape) < probs**2


@given(rng=seeds)
def test_each_method_matches_brute_force(rng):
    losses = np.clip(np.floor(8 * (rng.random((199, 1)) - GRID)) / 8, 0, 1)
    p = np.array([oracle.risk_p_value(column, 0.1) for column in losses.T])
    assert control_risk(losses).index == min(np.flatnonzero(losses.sum(axis=0) + 1 <= 20))
    assert control_risk(losses, method="rcps").index == min(
        j for j in range(101) if p[j:].max() <= 0.1
    )
    order = rng.permutation(101)
    n_passed = next(i for i, value in enumerate(sorted(p)) if value > 0.05 / (101 - i))
    found = control_risk(losses[:, order], method="ltt", delta=0.05, settings=GRID[order])
    assert set(order[found.certified]) == set(np.argsort(p)[:n_passed])
    assert found.value == GRID[order][found.certified][0]


def test_each_guarantee_holds(rng):
    """A row's loss is 1 if its uniform draw is above the setting, so the risk is 1 - setting."""
    risks = {"crc": [], "rcps": [], "ltt": []}
    for _ in range(400):
        losses = rng.random((199, 1)) > GRID
        for method, found in risks.items():
            found.append(1 - control_risk(losses, 0.105, settings=GRID, method=method).value)
    error = 4 * np.sqrt(0.095 / 200 / 400)
    assert 0.105 - 0.01 - error <= np.mean(risks["crc"]) <= 0.105 + error
    assert np.mean(np.greater(risks["crc"], 0.105)) > 0.2
    for method in "rcps", "ltt":
        assert np.mean(np.greater(risks[method], 0.105)) <= 0.1
        assert np.mean(risks[method]) > 0.02


def test_tables_that_cannot_be_used():
    for losses, message in (
        ([[0, 1]], "rises"),
        ([[2, 0]], "outside"),
        ([[np.nan]], "NaN"),
        ([1], "shape"),
    ):
        with pytest.raises(ValueError, match=message):
            control_risk(losses)
    with pytest.raises(ValueError, match="delta does not apply"):
        control_risk([[0]], delta=0.1)
    with pytest.warns(ConformalWarning, match="No setting"):
        assert control_risk([[1, 0]] * 8).index is None


@pytest.mark.parametrize("method", ["crc", "rcps"])
@given(rng=seeds)
def test_the_threshold_matches_a_table_over_every_score(method, rng):
    probs, truth = masks(rng, 60, 5)
    probs = probs.round(2)
    grid = np.unique(1 - probs)
    losses = ((1 - probs[:, :, None] > grid) & truth[:, :, None]).sum(axis=1) / np.maximum(
        truth.sum(axis=1, keepdims=True), 1
    )
    expected = control_risk(losses, 0.2, settings=grid, method=method).value
    assert RiskCalibrator(alpha=0.2, method=method).fit(probs, truth).threshold_ == expected


@pytest.mark.parametrize("name", [n for n in CLASSIFICATION if get_score(n).input != "distances"])
def test_the_false_negative_rate_of_masks(name, rng, tmp_path):
    rates = []
    for _ in range(60):
        calibrator, (probs, truth) = (
            RiskCalibrator(name, 0.2).fit(*masks(rng, 49, 4, 4)),
            masks(rng, 50, 4, 4),
        )
        rates.append(false_negative_rate(calibrator.predict(probs), truth))
    error = 4 * np.std(rates) / np.sqrt(60)
    assert np.mean(rates) <= 0.2 + error
    has_ties = name in ("top_k", "ordinal")  # the likeliest label always has the same score
    assert has_ties or np.mean(rates) >= 0.2 - 2 / 50 - error
    calibrator.save(tmp_path / "risk")
    np.testing.assert_array_equal(
        conformal.load(tmp_path / "risk").predict(probs), calibrator.predict(probs)
    )


def test_other_forms_of_input(rng):
    probs, truth = masks(rng, 50, 3)
    expected = RiskCalibrator().fit(probs, truth)
    frames = pd.DataFrame(probs, columns=list("abc")), pd.DataFrame(truth, columns=list("abc"))
    for calibrator in (
        RiskCalibrator().fit(frames[0], frames[1][list("cab")]),
        RiskCalibrator()
        .partial_fit(probs[:9], truth[:9])
        .partial_fit(probs[9:, None], truth[9:, None]),
        RiskCalibrator(logits=True).fit(np.log(probs / (1 - probs)), truth.astype(int)),
    ):
        assert calibrator.threshold_ == pytest.approx(expected.threshold_)
    with pytest.raises(ValueError, match="swapped"):
        expected.fit(truth, probs)
    with pytest.raises(ValueError, match=r"first: 0.*logits=True"):
        expected.predict([[0.5, 3, 0]])
    with pytest.raises(ValueError, match=r"fit saw shape \(n, 3\)"):
        expected.predict(probs[:, :2])
    masked = RiskCalibrator(logits=True).fit(probs - 1, truth).predict([[-np.inf, 9, 9]])
    assert masked.tolist() == [[False, True, True]]
    with pytest.warns(ConformalWarning, match="at least 9"):
        assert RiskCalibrator().fit(probs[:8], truth[:8]).predict(probs).all()
    with pytest.warns(ConformalWarning, match="100% of the calibration rows have no true entry"):
        assert not RiskCalibrator().fit(probs, 0 * truth).predict(probs).any()


@pytest.mark.parametrize(("method", "needed"), [("crc", 9), ("rcps", 22)])
def test_too_few_rows_are_told_how_many(method, needed, rng):
    probs = rng.random((needed, 20))
    assert RiskCalibrator(method=method).fit(probs, probs > 0.5).threshold_ < 1
    with pytest.warns(ConformalWarning, match=f"at least {needed} calibration rows"):
        assert RiskCalibrator(method=method).fit(probs[1:], probs[1:] > 0.5).threshold_ == np.inf


@pytest.mark.parametrize(
    ("bound", "n_entries", "least"), [("binomial", 1, 0.071), ("betting", 5, 0.079)]
)
def test_the_sharper_bounds_hold_and_certify_more(bound, n_entries, least, rng):
    """An entry is lost if its uniform draw is below the setting, which is thus the risk."""
    settings, risks = np.linspace(0.15, 0, 151), []
    for _ in range(250):
        losses = (rng.random((200, n_entries, 1)) < settings).mean(axis=1)
        risks.append(control_risk(losses, settings=settings, method="rcps", bound=bound).value)
    assert least < np.mean(risks) < 0.09
    assert 0 < np.mean(np.greater(risks, 0.1001)) < 0.1 + 3 * np.sqrt(0.09 / 250)


@pytest.mark.filterwarnings("ignore:No setting can be certified")
@pytest.mark.parametrize("n", [50, 120, 200, 500])
@pytest.mark.parametrize("size", [1, 0.4])
def test_betting_holds_on_rows_that_are_sorted_by_loss(n, size):
    """With two values of the loss, the chance of a wrong certificate is an exact sum."""
    counts = np.arange(int(0.1 * n / size) + 1)
    for order in slice(None), slice(None, None, -1):
        tables = (size * (np.arange(n) < count)[order, None] for count in counts)
        found = [control_risk(t, method="rcps", bound="betting").index == 0 for t in tables]
        assert 0.002 < stats.binom.pmf(counts, n, 0.1 / size) @ found <= 0.1


def test_the_binomial_bound_is_the_exact_test():
    most = int(stats.binom.ppf(0.1, 200, 0.1)) - 1
    losses = np.arange(200)[:, None] < np.arange(30, -1, -1)
    found = control_risk(losses, settings=range(30, -1, -1), method="rcps", bound="binomial")
    assert found.value == most
    probs = np.linspace(0.1, 0.9, 200)[:, None]
    calibrator = RiskCalibrator(method="rcps", bound="binomial").fit(probs, probs > 0)
    assert (~calibrator.predict(probs)).sum() == most
    for call, message in [
        (lambda: control_risk([[0.5]], method="rcps", bound="binomial"), 'Pass bound="betting"'),
        (lambda: calibrator.fit([[0.5, 0.5]], [[1, 1]]), 'Pass bound="betting"'),
        (lambda: control_risk([[0]], bound="betting"), "bound does not apply"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_masks_by_betting(rng, tmp_path):
    (probs, truth), new = masks(rng, 200, 30), masks(rng, 5000, 30)
    options = {"method": "rcps", "bound": "betting"}
    whole = RiskCalibrator(**options).fit(probs, truth)
    RiskCalibrator(**options).partial_fit(probs[:70], truth[:70]).save(tmp_path / "saved")
    resumed = conformal.load(tmp_path / "saved").partial_fit(probs[70:], truth[70:])
    assert resumed.threshold_ == whole.threshold_
    plain = RiskCalibrator(method="rcps").fit(probs, truth).evaluate(*new)
    assert plain.measured + 0.015 < whole.evaluate(*new).measured < 0.1


def test_mostly_empty_masks(rng):
    probs, truth = masks(rng, 1000, 30)
    truth[80:] = False
    with pytest.warns(ConformalWarning, match="92% .* no true entry.*lose 100%.*skip_empty=True"):
        assert not RiskCalibrator().fit(probs, truth).predict(probs).any()
    skipping, alone = RiskCalibrator(skip_empty=True), RiskCalibrator().fit(probs[:80], truth[:80])
    assert (skipping.fit(probs, truth).threshold_, skipping.n_) == (alone.threshold_, 80)
    assert (
        skipping.evaluate(probs, truth).measured == alone.evaluate(probs[:80], truth[:80]).measured
    )
    with pytest.raises(ValueError, match="No calibration row has a true entry"):
        skipping.fit(probs[80:], truth[80:])
