import numpy as np
import pytest
from crepes.martingales import semi_online_p_values
from scipy import special, stats

import conformal
from conformal import ConformalWarning, DriftMonitor
from conformal._stats import martingale
from problems import ALL, CLASSIFICATION, problem


def test_p_values_are_crepes_s(rng):
    values = rng.integers(9, size=300).astype(float)
    noise = np.random.RandomState(0).rand(300)  # as crepes draws it
    runs = np.sort(-values[:70]), np.sort(-values[70:100])
    found = martingale.p_values(runs, -values[100:], noise[100:])
    np.testing.assert_allclose(found, semi_online_p_values(values, seed=0)[100:])


def test_the_evidence_is_the_mixture_over_bets_and_beginnings(rng):
    p = rng.beta(2, 1, 40)
    z, kept = stats.norm.ppf(p)[:, None], 1 / np.log2(np.arange(2, 43))
    won = stats.norm.pdf(z, martingale._MEANS, martingale._SPREADS) / stats.norm.pdf(z)
    expected = [
        kept[t] + sum((kept[k] - kept[k + 1]) * won[k:t].prod(axis=0).mean() for k in range(t))
        for t in range(1, 41)
    ]
    found = martingale.Martingale.after(np.zeros(1)).after_bets(p)[1]
    np.testing.assert_allclose(np.exp(found), expected)


@pytest.mark.parametrize(
    ("n_reference", "draw"),
    [
        (20, lambda rng, n: rng.normal(size=n)),  # where a fixed calibration set would go wrong
        (1000, lambda rng, n: rng.random(n) < 0.9),
        (300, lambda rng, n: rng.random(n) < 0.99),
    ],
    ids=["continuous", "hits", "rare misses"],
)
def test_false_alarms_with_the_default_seed(n_reference, draw, rng):
    monitor = DriftMonitor(false_alarm=0.1)
    alarms = [
        monitor.fit(draw(rng, n_reference)).update(draw(rng, 250)).alarm_at_ for _ in range(700)
    ]
    # Only the 0.87 that was staked by the end can alarm, and the capital overshoots.
    assert 0.01 < np.mean([alarm is not None for alarm in alarms]) < 0.1


def test_a_constant_stream_never_alarms_until_it_changes():
    for n in range(1, 40):
        monitor = DriftMonitor(false_alarm=0.5).fit(np.ones(n)).update(np.ones(200))
        assert monitor.alarm_at_ is None
    assert 200 <= monitor.update(np.zeros(30)).alarm_at_ < 215


@pytest.mark.parametrize(("mean", "spread", "most"), [(1, 1, 60), (-1, 1, 60), (0, 2, 35)])
def test_the_delay_after_a_long_quiet_stretch(mean, spread, most, rng):
    alarms = []
    for seed in range(21):
        monitor = DriftMonitor(seed=seed).fit(rng.normal(size=1000)).update(rng.normal(size=5000))
        alarms.append(monitor.update(rng.normal(mean, spread, 200)).alarm_at_)
    assert 5000 < np.median(alarms) <= 5000 + most


@pytest.mark.parametrize("name", [None, *ALL])
def test_every_score_alarms_and_resumes_identically(name, rng, tmp_path):
    y_pred, y = problem(name or "difference", rng, 900)
    y[600:] = rng.permutation(y[600:]) if name in CLASSIFICATION else y[600:] + 3

    def rows(start, stop):
        return (y_pred[start:stop], y[start:stop]) if name else (y[start:stop],)

    whole = DriftMonitor(name).fit(*rows(0, 300)).update(*rows(300, 900))
    monitor = DriftMonitor(name).fit(*rows(0, 300))
    for start, stop in (300, 300), (300, 301), (301, 640), (640, 900):
        monitor.save(tmp_path / "saved")
        monitor = conformal.load(tmp_path / "saved").update(*rows(start, stop))
    np.testing.assert_array_equal(monitor.log_evidence_, whole.log_evidence_)
    assert (
        300 <= monitor.alarm_at_ == whole.alarm_at_ == np.argmax(whole.log_evidence_ >= np.log(100))
    )
    assert repr(monitor) == repr(whole)


def test_nothing_overflows():
    monitor = DriftMonitor().fit([0.0]).update(np.arange(20_000) * 1e300 / 20_000)
    assert np.isfinite(monitor.log_evidence_).all()
    assert special.expit(-monitor.log_evidence_[-1]) == 0
    assert len(monitor.state_.martingales[0].runs) < 10


def test_ties_in_another_precision(rng):
    values = rng.choice([0.1, 0.7], 2000)
    monitor = DriftMonitor().fit(np.float32(values[:1000])).update(values[1000:])
    same = DriftMonitor().fit(values[:1000]).update(values[1000:])
    np.testing.assert_array_equal(monitor.log_evidence_, same.log_evidence_)
    with pytest.warns(ConformalWarning, match="one precision"):
        same.update(np.float32(values))


def test_errors_leave_it_as_it_was():
    monitor = DriftMonitor().fit([1, 2]).update([1])
    for call, message in [
        (lambda: monitor.update([1, np.nan]), "NaN"),
        (lambda: monitor.update([1], [1]), "y_true has no use"),
        (lambda: monitor.update([[0.2, 0.8]]), "one number a row"),
        (lambda: DriftMonitor("lac").fit([[0.2, 0.8]]), "needs y_true"),
        (lambda: DriftMonitor(logits=True), "logits applies to a score"),
        (lambda: DriftMonitor().update([1]), "not fitted"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert (len(monitor.log_evidence_), monitor.score, monitor.classes_) == (1, None, None)


def test_components_share_the_level(rng):
    old, new = rng.normal(size=(20_000, 3)), rng.normal([0, 0.5, 0], size=(60, 3))
    monitor = DriftMonitor("absolute_difference").fit(0 * old, old).update(0 * new, new)
    alone = [
        DriftMonitor().fit(abs(a)).update(abs(b)).log_evidence_
        for a, b in zip(old.T, new.T, strict=True)
    ]
    # Noise moves a rank by less than one in 20,000, and the correction is log 3 = 1.1.
    np.testing.assert_allclose(monitor.log_evidence_, np.max(alone, axis=0) - np.log(3), atol=0.1)
