import numpy as np
import pandas as pd
import pytest

import conformal
from conformal import Calibrator, compare, get_score, tune
from conformal.scores import Band, BandScore, ScoreTags
from problems import draw_labels, problem, softmax


def test_tuning_keeps_coverage_where_choosing_on_the_same_rows_would_not(rng):
    class AnyColumn(BandScore):
        input = "raw"
        score_tags = ScoreTags(verified=True)
        j: int = 0

        def predicted_band(self, y_pred):
            return Band(y_pred[:, self.j], y_pred[:, self.j])

    any_column_grid, honest, greedy = {"j": range(12)}, [], []
    new = rng.normal(size=(1000, 12))
    for _ in range(25):
        y_pred, y = rng.normal(size=(38, 12)), np.zeros(38)
        tuned = tune(y_pred, y, AnyColumn, 0.5, grid=any_column_grid, share=0.5)
        honest.append(tuned.predict(new).contains(np.zeros(1000)).mean())
        best = np.sort(abs(y_pred[:19]), axis=0)[9].min()
        greedy.append((abs(new) <= best).mean())
    error = 4 * np.sqrt(0.25 / 21 / 25)
    assert np.mean(honest) == pytest.approx(0.5, abs=error)
    assert np.mean(greedy) < 0.5 - error


@pytest.mark.parametrize("objective", ["size", "adaptivity"])
def test_tuned_raps_keeps_coverage(objective, rng):
    probs, y = problem("raps", rng, 2000, classes=8)
    covered = []
    for _ in range(40):
        old, new = np.split(rng.permutation(2000), [70])
        tuned = tune(probs[old], y[old], objective=objective, temperatures=[0.5, 2])
        covered.append(tuned.predict(probs[new]).contains(y[new]).mean())
    assert tuned.n_ == 49
    assert np.mean(covered) == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 51 / 40))


def test_the_smallest_candidate_is_calibrated_on_the_other_rows(rng):
    logits = 3 * rng.normal(size=(1000, 30))
    y = draw_labels(rng, softmax(logits))
    tuned = tune(logits, y, grid={"lambd": [0, 0.1]}, temperatures=[0.3, 1, 3], logits=True)
    choosing, rest = np.split(np.random.default_rng(0).permutation(1000), [300])

    def fitted(lambd, temperature, rows):
        calibrator = Calibrator(
            get_score("raps", lambd=lambd), logits=True, temperature=temperature
        )
        return calibrator.fit(logits[rows], y[rows])

    candidates = [(lambd, temperature) for lambd in (0, 0.1) for temperature in (0.3, 1, 3)]
    levels = 0.1 + 1.5 * np.sqrt(0.09 / 300) * np.array([-1, 0, 1])

    def size(candidate):
        calibrator = fitted(*candidate, choosing)
        return sum(calibrator.predict(logits[choosing], alpha=a).sizes.sum() for a in levels)

    best = min(candidates, key=size)
    assert (tuned.score.lambd, tuned.temperature) == best
    np.testing.assert_array_equal(tuned.scores_, fitted(*best, rest).scores_)


def test_what_cannot_be_tuned(rng):
    data = problem("lac", rng, 100)
    for arguments, options, message in [
        (problem("cqr", rng, 100), {"score": "cqr"}, "nothing to tune"),
        (data, {"grid": {"lamda": [1]}}, "Did you mean 'lambd'"),
        (data, {"objective": "small"}, "'size' or 'adaptivity'"),
        (data, {"share": 0.05}, "at least 9 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            tune(*arguments, **options)


def test_compare_matches_a_loop_by_hand(rng):
    probs, y = problem("lac", rng, 400, classes=3)
    frame, names = pd.DataFrame(probs, columns=["c", "a", "b"]), np.array(["c", "a", "b"])
    table = compare(frame, names[y], ["lac", get_score("raps", k_reg=1)], n_splits=3).to_frame()
    splits, figures = np.random.default_rng(0), []
    for old, new in (np.split(splits.permutation(400), 2) for _ in range(3)):
        sets = Calibrator("lac").fit(probs[old], y[old]).predict(probs[new])
        figures.append([sets.contains(y[new]).mean(), sets.sizes.mean()])
    assert table.index.tolist() == ["lac", "raps(k_reg=1.0)"]
    assert table.loc["lac", ["coverage", "mean_size"]].tolist() == pytest.approx(
        np.mean(figures, 0)
    )
    assert (table.worst_class_coverage <= table.coverage).all()


def test_compare_chooses_scores_that_fit_the_data(rng):
    def names(*data):
        return {row.score for row in compare(*data, n_splits=1).rows}

    p = rng.random(100)
    assert names(*problem("lac", rng, 100)) == names(p, p > 0.5) >= {"lac", "raps", "user_jittered"}
    points = compare(np.arange(100.0), rng.random(100), n_splits=1)
    assert "zero prediction" in points.skipped["relative_difference"]
    assert "absolute_difference" in points._repr_html_()
    assert "Skipped relative_difference" in repr(points)
    with pytest.raises(ValueError, match=r'scores=\["cqr"\]'):
        compare(*problem("cqr", rng, 100))


def test_a_users_score_that_raises_is_skipped_unless_it_was_asked_for(rng):
    @conformal.register_score("user_raising", task="classification", input="probabilities")
    def raising(y_pred, y_true):
        raise KeyError("no table")

    probs, y = problem("lac", rng, 60)
    comparison = conformal.compare(probs, y, n_splits=1)
    assert comparison.skipped["user_raising"] == "KeyError: 'no table'"
    assert "lac" in [row.score for row in comparison.rows]
    with pytest.raises(KeyError):
        conformal.compare(probs, y, ["lac", "user_raising"])


@pytest.mark.parametrize("unit", [0.03, 30])
def test_the_temperature_goes_on_beyond_the_edge_of_its_grid(rng, unit):
    logits = rng.normal(size=(4000, 30)) * rng.uniform(0.5, 5, (4000, 1))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert unit / 3 < tune(unit * logits, y, "lac", logits=True).temperature < 3 * unit
    assert tune(unit * logits, y, "lac", logits=True, temperatures=[1, 2]).temperature in (1, 2)
