"""`class_weights`, `pas` and label shift."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax

import conformal
from conformal import Calibrator, ConformalWarning, LabelShiftCalibrator, get_score
from conformal._stats.sorted_scores import WeightedScores

OLD, NEW = np.array([0.7, 0.2, 0.07, 0.03]), np.array([0.1, 0.2, 0.3, 0.4])
PETS = np.array(["dog", "cat", "emu", "ant"])


def population(rng, n, shares, trained_on=OLD):
    """Each class looks the same whatever its share, and the model knows only the old shares."""
    y = rng.choice(len(shares), n, p=shares)
    signal = rng.normal(size=(n, len(shares))) + 2 * np.eye(len(shares))[y]
    return softmax(2 * signal + np.log(trained_on), axis=1), y


def mean_coverage(rng, calibrator, n, runs):
    new = population(rng, 4000, NEW)
    fits = (calibrator.fit(*population(rng, n, OLD)) for _ in range(runs))
    return np.mean([each.predict(new[0]).contains(new[1]).mean() for each in fits])


@pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")
@pytest.mark.parametrize("score", ["lac", "aps", {"name": "pas", "prior": OLD}], ids=str)
def test_the_right_weights_restore_coverage(rng, score):
    assert 0.888 < mean_coverage(rng, Calibrator(score, class_weights=NEW / OLD), 2000, 60) < 0.915
    assert mean_coverage(rng, Calibrator(score, class_weights=NEW / OLD), 150, 150) > 0.888


@pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")
def test_the_check_fails_without_the_candidates_own_weight(rng, monkeypatch):
    found = WeightedScores.weighted_thresholds
    monkeypatch.setattr(WeightedScores, "weighted_thresholds", lambda *a: found(*a[:3], 0 * a[3]))
    assert mean_coverage(rng, Calibrator("lac", class_weights=NEW / OLD), 150, 150) < 0.888


def test_balanced_weights_cover_a_long_tail_in_smaller_sets_with_pas(rng):
    shares = softmax(-np.arange(30) / 6)
    new, found = population(rng, 9000, np.full(30, 1 / 30), shares), []
    for score, weights in (
        ("lac", None),
        ("lac", "balanced"),
        (get_score("pas", prior=shares), "balanced"),
    ):
        fits = (
            Calibrator(score, class_weights=weights).fit(*population(rng, 5000, shares, shares))
            for _ in range(10)
        )
        sets = [each.predict(new[0]) for each in fits]
        found.append(np.mean([[s.contains(new[1]).mean(), s.sizes.mean()] for s in sets], axis=0))
    (plain, _), (balanced, size), (adjusted, smaller) = found
    assert plain < 0.75
    np.testing.assert_allclose([balanced, adjusted], 0.9, atol=0.025)
    assert smaller < 0.9 * size


def test_the_report_is_of_the_shares_that_the_weights_aim_at(rng):
    old, new = population(rng, 3000, OLD), population(rng, 3000, OLD)
    for weights, shares in ("balanced", np.ones(4)), (NEW / OLD, NEW / OLD * np.bincount(old[1])):
        fitted = Calibrator("lac", class_weights=weights).fit(*old)
        by_class = pd.Series(fitted.predict(new[0]).contains(new[1])).groupby(new[1]).mean()
        assert fitted.evaluate(*new).measured == pytest.approx(np.average(by_class, weights=shares))
    assert fitted.promise.startswith("Exact on average")
    assert Calibrator("lac", class_weights="balanced").promise.startswith("Approximate")


def test_each_group_is_balanced_by_its_own_counts(rng):
    parts = population(rng, 900, OLD), population(rng, 900, NEW)
    probs, y = map(np.concatenate, zip(*parts, strict=True))
    fitted = Calibrator("lac", class_weights="balanced").fit(
        probs, y, groups=np.arange(1800) // 900
    )
    for group, rows in enumerate(parts):
        alone = Calibrator("lac", class_weights="balanced").fit(*rows)
        np.testing.assert_array_equal(fitted.threshold_[group], alone.threshold_)
    assert fitted.evaluate(probs, y, groups=np.arange(1800) // 900).consistent


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda values: 1000 * values,
        pd.Series,
        lambda values: pd.Series(values, PETS).sort_values(),
        lambda values: dict(sorted(zip(np.char.upper(PETS), values, strict=True))),
    ],
)
def test_numbers_by_class_go_by_label_where_they_have_one(rng, convert):
    (probs, y), file = population(rng, 600, OLD), io.BytesIO()
    expected = Calibrator({"name": "pas", "prior": OLD}, class_weights=NEW).fit(probs, y)
    score = {"name": "pas", "prior": convert(OLD)}
    Calibrator(score, classes=PETS, class_weights=convert(NEW)).fit(probs, PETS[y]).save(file)
    found = conformal.load(io.BytesIO(file.getvalue()))
    np.testing.assert_allclose(found.threshold_, expected.threshold_, 1e-12)
    np.testing.assert_allclose(found.scores_, -probs[np.arange(600), y] / OLD[y], 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weights": [1, 2]}, "2 values, but there are 4 classes"),
        ({"class_weights": {0: 1, 1: 2, 2: 1}}, "nothing for the classes 3"),
        ({"class_weights": [1, -1, 1, 1]}, "negative"),
        ({"class_weights": [1, np.nan, 1, 1]}, "NaN"),
        ({"class_weights": "balance"}, '"balanced"'),
        ({"score": {"name": "pas", "prior": [0.5, 0.5]}}, "prior has 2 values"),
        ({"score": {"name": "pas", "prior": [0.5, 0.5, 0, 0]}}, "prior has a zero"),
        ({"score": "difference", "class_weights": "balanced"}, "classification scores"),
    ],
)
def test_bad_numbers_by_class_are_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        Calibrator(**{"score": "lac"} | options).fit(*population(rng, 100, OLD))


def test_a_class_that_is_in_every_set_is_named(rng):
    probs, y = population(rng, 300, OLD)
    with pytest.warns(ConformalWarning, match="The classes 3 have so much weight"):
        fitted = Calibrator("lac", class_weights="balanced").fit(probs[y < 3], y[y < 3])
    assert fitted.predict(probs).mask[:, 3].all()


DISTORTIONS = {
    "calibrated": lambda probs, rng: probs,
    "over-confident": lambda probs, rng: softmax(4 * np.log(probs) + [1, 0, 2, 0], axis=1),
    "votes": lambda probs, rng: rng.multinomial(30, probs) / 30,
}


@pytest.mark.parametrize("distort", DISTORTIONS.values(), ids=DISTORTIONS)
def test_label_shift_finds_the_shares_and_covers(rng, distort):
    def rows(n, shares):
        probs, y = population(rng, n, shares)
        return distort(probs, rng), y

    found, new = [], rows(6000, NEW)
    for _ in range(12):
        old = rows(4000, OLD)
        fitted = LabelShiftCalibrator().fit(*old, unlabelled=rows(2000, NEW)[0])
        plain, by_class = (Calibrator("lac", class_conditional=c).fit(*old) for c in (False, True))
        reports = [each.evaluate(*new) for each in (fitted, plain, by_class)]
        found.append(
            [
                *fitted.shares_,
                *(r.measured for r in reports[:2]),
                reports[0].mean_size / reports[2].mean_size,
            ]
        )
    *shares, coverage, unadjusted, size = np.mean(found, axis=0)
    np.testing.assert_allclose(shares, NEW, atol=0.03)
    assert 0.885 < coverage < 0.925
    assert unadjusted < 0.8
    assert size < 1


def test_label_shift_reads_outputs_as_a_calibrator_does(rng):
    (probs, y), (new, y_new) = population(rng, 1500, OLD), population(rng, 500, NEW)
    expected = LabelShiftCalibrator().fit(probs, y, unlabelled=new)
    frame, moved = pd.DataFrame(probs, columns=PETS), pd.DataFrame(new, columns=PETS)[PETS[::-1]]
    by_name = LabelShiftCalibrator(get_score("lac")).fit(frame, PETS[y], unlabelled=moved)
    by_logits = LabelShiftCalibrator(classes=pd.Index(PETS), logits=True)
    by_logits.fit(np.log(probs) + 3, PETS[y], unlabelled=np.log(new)).save(io.BytesIO())
    for found, rows in (by_name, moved), (by_logits, np.log(new)):
        np.testing.assert_allclose(found.shares_, expected.shares_, 1e-3)
        assert (found.predict(rows).mask == expected.predict(new).mask).mean() > 0.998
        assert list(found.evaluate(rows, PETS[y_new]).by_class) == list(PETS)
    binary = LabelShiftCalibrator().fit(1 - probs[:, 0], y > 0, unlabelled=1 - new[:, 0])
    assert binary.shares_[1] > 0.7


def test_label_shift_warns_of_weights_that_stand_on_little(rng):
    (probs, y), (new, _) = population(rng, 1500, OLD), population(rng, 500, NEW)
    with pytest.warns(ConformalWarning, match="unlabelled has 20 rows"):
        LabelShiftCalibrator().fit(probs, y, unlabelled=new[:20])
    few = (y < 3) | ((y == 3).cumsum() < 10)
    with pytest.warns(ConformalWarning) as caught:
        LabelShiftCalibrator().fit(probs[few], y[few], unlabelled=new)
    assert "The class 3 seems to be" in str(caught[-1].message)
    with pytest.raises(ValueError, match=r"unlabelled has shape \(500, 3\)"):
        LabelShiftCalibrator().fit(probs, y, unlabelled=new[:, :3])
    with pytest.raises(ValueError, match="takes no probabilities"):
        LabelShiftCalibrator("cqr")


def test_counts_of_classes_are_read_by_their_labels(rng):
    probs, y = population(rng, 300, OLD)
    train = np.repeat([0, 1, 2, 3], [5, 40, 20, 10])
    expected = Calibrator(get_score("pas", prior=[5, 40, 20, 10])).fit(probs, y).threshold_
    for counts in pd.Series(train).value_counts(), pl.Series(train).value_counts():
        assert Calibrator(get_score("pas", prior=counts)).fit(probs, y).threshold_ == expected


def test_compare_refuses_what_it_would_measure_wrongly(rng):
    with pytest.raises(ValueError, match=r"class_weights.*evaluate"):
        conformal.compare(*population(rng, 100, OLD), class_weights="balanced")
