import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge

import conformal
from conformal import Calibrator, ConformalWarning, metrics
from conformal.sklearn import ConformalRegressor, LearnedCalibrator, _plain_trees, _quantile_forest
from problems import assert_same


def funnel(rng, n):
    X = rng.uniform(size=(n, 3))
    spread = 0.1 + 3 * X[:, 1] ** 2
    return X, X[:, 0], X[:, 0] + spread * rng.normal(size=n), spread


def test_it_nears_the_true_widths_in_any_units(rng):
    (X, point, y, _), (new, guess, truth, spread) = funnel(rng, 1500), funnel(rng, 3000)
    calibrator = LearnedCalibrator(random_state=0).fit(1e-9 * point, 1e-9 * y, features=1e-9 * X)
    lower, upper = 1e9 * np.asarray(calibrator.predict(1e-9 * guess, features=1e-9 * new)).T
    assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.9, abs=0.04)
    assert np.corrcoef(upper - lower, spread)[0, 1] > 0.9
    assert np.mean(upper - lower) < 1.2 * np.mean(2 * 1.645 * spread)


def test_coverage_is_exact_with_a_learner_that_overfits(rng):
    rates, greedy = [], GradientBoostingRegressor(n_estimators=4, learning_rate=1, max_depth=6)
    for seed in range(100):
        (X, point, y, _), (new, guess, truth, _) = funnel(rng, 64), funnel(rng, 200)
        calibrator = LearnedCalibrator(
            0.2, estimator=greedy, train_share=50 / 64, random_state=seed
        )
        # A biased model, so that the learner has something to be trusted for.
        intervals = calibrator.fit(30 * point, y, features=X).predict(30 * guess, features=new)
        rates.append(metrics.coverage(intervals, truth))
    assert np.mean(rates) == pytest.approx(12 / 15, abs=3.5 * np.std(rates) / 10)


def test_few_rows_or_no_signal_give_nearly_one_width(rng):
    X, point, y, _ = funnel(rng, 50)
    few = LearnedCalibrator().fit(point, y, features=X).predict(point, features=X)
    assert np.ptp(few.upper - few.lower) < 1e-9
    X, y = rng.normal(size=(4000, 5)), rng.normal(size=4000)
    calibrator = LearnedCalibrator(random_state=0).fit(0 * y[:1000], y[:1000], features=X[:1000])
    plain = Calibrator("absolute_difference").fit(0 * y[:1000], y[:1000]).predict(0 * y[1000:])
    ours = calibrator.predict(0 * y[1000:], features=X[1000:])
    assert calibrator.trust_ <= 0.5
    assert metrics.interval_score(ours, y[1000:]) < 1.04 * metrics.interval_score(plain, y[1000:])


def test_frames_with_categories_times_and_gaps(rng):
    kind = rng.choice(["flat", "farm", None], 600)
    frame = pd.DataFrame(
        {
            "kind": pd.Categorical(kind),
            "rooms": pd.array(rng.choice([1, 2, None], 600), "Int64"),
            "sold": pd.date_range("2020", periods=600),
            "empty": np.nan,
        }
    )
    y = np.where(kind == "farm", 10, 1) * rng.normal(size=600)
    calibrator = LearnedCalibrator(random_state=0).fit(0 * y, y, features=frame)
    expected = calibrator.predict(0 * y, features=frame)
    width = expected.upper - expected.lower
    assert width[kind == "farm"].mean() > 4 * width[kind != "farm"].mean()
    assert b"sklearn.ensemble" not in pickle.dumps(calibrator)
    calibrator.save(file := io.BytesIO())
    loaded = conformal.load(io.BytesIO(file.getvalue()), expect=LearnedCalibrator)
    assert (loaded.get_params(), loaded.trust_) == (calibrator.get_params(), calibrator.trust_)
    for same in frame.iloc[:, ::-1], frame.astype(object), pl.from_pandas(frame):
        assert_same(loaded.predict(0 * y, features=same), expected)
    assert_same(loaded.predict([0], features=frame[7:8]), expected[7:8])
    assert len(loaded.predict([], features=frame[:0])) == 0
    assert np.isfinite(loaded.predict([0], features=frame[:1].assign(kind="boat")).upper).all()
    with pytest.warns(ConformalWarning, match="other values in column 'kind'"):
        loaded.predict(0 * y, features=frame.assign(kind="FARM"))
    for other, cause in [
        (frame.rename(columns={"rooms": "floors"}), "fit saw"),
        (frame.iloc[:, :3], "3 columns"),
        (frame.assign(rooms=np.inf), "infinite values in column 'rooms'"),
        (frame.assign(rooms="two"), "text in column 'rooms'"),
        (frame.assign(kind=1), "same type"),
        (frame[:5], "5 rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            loaded.predict(0 * y, features=other)


def test_the_wrapper_is_the_calibrator_on_its_held_out_rows(rng):
    X, _, y, _ = funnel(rng, 50)
    model, options = Ridge().fit(X, y), {"calibrator_params": {"side": "upper"}, "random_state": 0}
    wrapper = ConformalRegressor(model, nonconformity="learned", cv="prefit", **options).fit(X, y)
    alone = LearnedCalibrator(**options).fit(model.predict(X), y, features=X)
    assert_same(wrapper.predict_interval(X), alone.predict(model.predict(X), features=X))
    with pytest.raises(ValueError, match="one split"):
        wrapper.set_params(cv=3).fit(X, y)


def test_groups_are_each_calibrated(rng):
    groups = np.arange(4000) % 2
    y = (1 + 9 * groups) * rng.normal(size=4000)
    calibrator = LearnedCalibrator(estimator=DummyRegressor(), random_state=0)
    calibrator.fit(0 * y, y, features=0 * y, groups=groups)
    covered = calibrator.predict(0 * y, features=0 * y, groups=groups).contains(y)
    assert covered.reshape(-1, 2).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.035)


def test_the_forests_quantiles_follow_the_definition(rng):
    X, _, y, _ = funnel(rng, 80)
    (grown, _), new = _quantile_forest.grow(X, y, 0), rng.uniform(size=(20, 3))
    forest = _quantile_forest.extra_trees(3, 0).fit(X, y)
    shared = forest.apply(new)[:, None] == forest.apply(X)
    weights = (shared / shared.sum(axis=1, keepdims=True)).mean(axis=2)
    found = _quantile_forest.quantiles(grown, new, np.array([0.3]))
    assert ((weights * (y < found)).sum(axis=1) < 0.3001).all()
    assert ((weights * (y <= found)).sum(axis=1) > 0.2999).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_group_of_one_row_is_unbounded_and_not_unknown(seed, rng):
    y, groups = rng.normal(size=50), ["rare"] + ["common"] * 49
    with pytest.warns(ConformalWarning, match="rare"):
        calibrator = LearnedCalibrator(random_state=seed).fit(0 * y, y, features=y, groups=groups)
    assert calibrator.predict([0], features=[0], groups=["rare"]).upper == [np.inf]


def test_a_file_keeps_options_and_groups_and_can_be_fitted_again(rng, tmp_path):
    X, point, y, _ = funnel(rng, 50)
    rows = {"features": X, "groups": np.arange(50) % 2}
    options = {"calibrator_params": {"bounds": (-99, None)}, "random_state": np.int64(3)}
    calibrator = LearnedCalibrator(0.3, **options).fit(point, y, **rows)
    calibrator.save(tmp_path / "learned.npz")
    loaded = conformal.load(tmp_path / "learned.npz")
    assert_same(loaded.predict(point, **rows), calibrator.predict(point, **rows))
    assert_same(
        loaded.fit(point, y, **rows).predict(point, **rows), calibrator.predict(point, **rows)
    )


def test_an_estimator_of_your_own_is_not_saved(rng, tmp_path):
    X, point, y, _ = funnel(rng, 80)
    own = GradientBoostingRegressor(n_estimators=4)
    calibrator = LearnedCalibrator(estimator=own, random_state=0).fit(30 * point, y, features=X)
    for changes in {}, {"estimator": None}:
        with pytest.raises(ValueError, match=r"your own estimator.*joblib"):
            calibrator.set_params(**changes).save(tmp_path / "learned.npz")
    assert not list(tmp_path.iterdir())


def test_a_pickle_of_format_2_with_scikit_learn_s_trees(rng, monkeypatch):
    """Such a file opens only with the scikit-learn that wrote it, so it is laid out here."""
    seen, (X, point, y, _) = [], funnel(rng, 80)
    for name in "of_forest", "of_booster":
        copy = getattr(_plain_trees, name)
        monkeypatch.setattr(_plain_trees, name, lambda it, copy=copy: seen.append(it) or copy(it))
    calibrator = LearnedCalibrator(random_state=0).fit(30 * point, y, features=X)
    (forest, bias, spread, *boosters), model = seen, dict(calibrator._model)
    values = model["values"]
    members = csr_array((np.ones(len(values["members"])), values["members"], values["starts"]))
    model["values"] = {"forest": forest, "targets": values["targets"], "members": members}
    model |= {"bias": bias, "spread": spread, "folds": [boosters[:2], boosters[2:4], boosters[4:]]}
    del model["boosters"]
    old = object.__new__(LearnedCalibrator)
    old.__setstate__(calibrator.__getstate__() | {"_model": model, "_format_version": 2})
    old.save(file := io.BytesIO())
    loaded = conformal.load(io.BytesIO(file.getvalue()))
    assert_same(loaded.predict(point, features=X), calibrator.predict(point, features=X))


def test_a_subclass_is_not_saved_as_its_parent(rng):
    class Capped(LearnedCalibrator):
        pass

    X, point, y, _ = funnel(rng, 50)
    with pytest.raises(TypeError, match=r"Capped.*joblib"):
        Capped().fit(point, y, features=X).save(io.BytesIO())
