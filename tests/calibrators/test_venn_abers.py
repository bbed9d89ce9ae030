import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression

from conformal import ConformalWarning, VennAbers, evaluate
from problems import problem


def refit(x, y, new, label):
    fits = (IsotonicRegression().fit_transform(np.r_[x, value], np.r_[y, label]) for value in new)
    return [fit[-1] for fit in fits]


@pytest.mark.filterwarnings("ignore:y_pred is lower for the rows")
@pytest.mark.parametrize("n_values", [1, 4, 12, 1000])
@pytest.mark.parametrize("slope", [-1, 0, 1, 50])
def test_it_equals_two_isotonic_fits(n_values, slope, rng):
    for n in 1, 5, 60:
        x = rng.integers(n_values, size=n)
        y = rng.random(n) < 0.5 + slope * (x / n_values - 0.4)
        new = np.r_[-5, n_values + 5, x[:6], x[:6] + 0.5]
        result = VennAbers().fit(x, y).predict(new)
        lower, upper = np.array([refit(x, y, new, label) for label in (0, 1)])
        np.testing.assert_allclose([result.lower, result.upper], [lower, upper], atol=1e-12)
        np.testing.assert_allclose(result.probability, upper / (1 - lower + upper))


@pytest.mark.parametrize("digits", [0, 9])
def test_the_fit_for_the_true_label_is_calibrated(digits, rng):
    """Each row in turn is the new one. The promise is then exact, and needs no tolerance."""
    x = rng.normal(size=80).round(digits)
    y, given = rng.random(80) < 1 / (1 + np.exp(-x)), []
    for row in range(80):
        result = VennAbers().fit(np.delete(x, row), np.delete(y, row)).predict(x[[row]])
        given.append((result.upper if y[row] else result.lower)[0].round(12))
    shares = pd.Series(y).groupby(np.array(given)).mean()
    assert len(shares) > 2
    np.testing.assert_allclose(shares, shares.index, atol=1e-11)


def test_classes_are_each_against_the_rest_and_found_by_name(rng):
    probs, y = problem("lac", rng, 300, classes=3)
    frame = pd.DataFrame(probs, columns=["owl", "cat", "emu"])
    result = VennAbers().fit(frame, frame.columns[y]).predict(frame[["emu", "owl", "cat"]])
    alone = [VennAbers().fit(probs[:, k], y == k).predict(probs[:, k]) for k in range(3)]
    merged = np.transpose([each.probability for each in alone])
    np.testing.assert_array_equal(result.upper.T, [each.upper for each in alone])
    np.testing.assert_allclose(result, merged / merged.sum(axis=1, keepdims=True))
    assert result.classes.tolist() == ["owl", "cat", "emu"]
    assert result[:2].to_frame()["lower_cat"].tolist() == result.lower[:2, 1].tolist()
    for labels in y, frame.columns[y]:
        mapped = VennAbers(classes=dict(enumerate(frame.columns))).fit(probs, labels)
        np.testing.assert_array_equal(mapped.predict(probs), result)


def test_ties_survive_another_precision_and_library(rng):
    x, y = rng.choice([0.1, 0.4, 0.7], 200), rng.random(200) < 0.5
    expected = VennAbers().fit(x, y).predict(x).to_frame()
    for old, new in (x, np.float32(x)), (np.float32(x), x), (x, jax.numpy.asarray(x)):
        found = VennAbers().fit(old, y).predict(new)
        assert isinstance(found.lower, type(new))
        np.testing.assert_allclose(found.to_frame(), expected, 1e-6)


def test_errors():
    fitted = VennAbers(classes=["ham", "spam"]).fit([0.2, 0.8], ["ham", "spam"])
    assert fitted.predict([]).lower.shape == (0,)
    for call, message in [
        (lambda: fitted.predict([[0.2, 0.8]]), "same columns as at fit"),
        (lambda: fitted.predict(pd.Series([0.2], name="ham")), "read as the second class"),
        (lambda: fitted.predict([np.nan]), "NaN"),
        (lambda: VennAbers().fit([0.2, 0.8], ["ham", "spam"]), "classes=model.classes_"),
        (lambda: VennAbers().fit([], []), "no calibration rows"),
        (lambda: evaluate(fitted.predict([0.2]), ["ham"]), "plots.reliability"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize("form", [lambda p: p, lambda p: p**3, lambda p: np.log(p + 1e-12) + 7])
def test_many_classes_with_few_rows_each_stay_calibrated(form, rng):
    probs = rng.dirichlet(np.full(100, 0.01), 5500)
    y, outputs = rng.multinomial(1, probs).argmax(axis=1), form(probs)
    fitted = VennAbers().fit(outputs[:500], y[:500])
    result, report = fitted.predict(outputs[500:]), fitted.evaluate(outputs[500:], y[500:])
    assert report.measured < 0.06
    assert report.figures["log_loss"] < -np.log(probs[np.arange(5500), y]).mean() + 0.1
    alone = VennAbers().fit(outputs[:500, 3], y[:500] == 3).predict(outputs[500:, 3])
    np.testing.assert_array_equal(
        [result.lower[:, 3], result.upper[:, 3]], [alone.lower, alone.upper]
    )
    np.testing.assert_allclose(result.probability.sum(axis=1), 1)


def test_the_wrong_class_s_column_draws_a_warning(rng):
    chance = rng.random(300)
    y = np.where(rng.random(300) < chance, "fraud", "ok")
    for y_pred in chance, np.c_[1 - chance, chance]:
        with pytest.warns(ConformalWarning, match="lower for the rows of .*'ok'"):
            VennAbers(classes=["fraud", "ok"]).fit(y_pred, y)


def many_classes(rng, n, classes=12):
    logits = 3 * rng.normal(size=(n, classes))
    probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return probs, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def test_more_rows_never_make_many_classes_much_flatter(rng):
    (probs, y), (new, _) = many_classes(rng, 3600), many_classes(rng, 1000)
    for n in 450, 900, 1800, 3600:
        top = VennAbers().fit(probs[:n], y[:n]).predict(new).probability.max(axis=1)
        assert top.mean() == pytest.approx(new.max(axis=1).mean(), abs=0.04)


def test_percentages_and_rounding_are_still_probabilities(rng):
    probs, y = many_classes(rng, 200)
    probs[0] = np.eye(12)[0]
    expected = VennAbers().fit(probs, y).predict(probs).probability
    for scaled in 100 * probs, (1 + 1e-7) * probs:
        np.testing.assert_allclose(VennAbers().fit(scaled, y).predict(scaled).probability, expected)
