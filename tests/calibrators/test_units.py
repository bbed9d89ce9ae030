"""Rows that depend on each other within units; class axes, padding and absent truths."""

import pickle
import tracemalloc
from fractions import Fraction

import dask.array as da
import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import conformal
import conformal.dask
from conformal import Calibrator, ConformalWarning, evaluate, metrics, pad_candidates, plots
from problems import ALL, CLASSIFICATION, draw_labels, problem, softmax

per_unit = pytest.mark.parametrize("per_unit", ["share", "all"])


def by_brute_force(scores, units, per_unit, alpha=Fraction(1, 5)):
    by_unit = [scores[units == unit] for unit in np.unique(units)]

    def loss(own, q):
        return Fraction(int((own > q).sum()), len(own)) if per_unit == "share" else own.max() > q

    for q in np.sort(scores):
        if 1 + sum(loss(own, q) for own in by_unit) <= alpha * (len(by_unit) + 1):
            return q
    return np.inf


def dependent(rng, n_units):
    """Large units are easy and small ones hard, and a unit's rows share most of their error."""
    sizes = rng.choice([2, 60], n_units, p=[0.7, 0.3])
    units = np.arange(n_units).repeat(sizes)
    errors = rng.normal(size=n_units)[units] + 0.3 * rng.normal(size=len(units))
    return errors * np.where(sizes == 2, 3, 1)[units], units


def sentences(rng, n=40, length=7, classes=4):
    probs = softmax(2 * rng.normal(size=(n * length, classes)))
    y = draw_labels(rng, probs).reshape(n, length)
    y[np.arange(length) >= rng.integers(1, length + 1, (n, 1))] = -100
    return probs.reshape(n, length, classes), y


@per_unit
def test_the_guarantee_holds_where_independent_rows_fail(per_unit, rng):
    """For "all" the mean is 1 - alpha exactly; for "share" it lies up to 1 / (n + 1) above."""
    found = []
    for _ in range(400):
        (y, units), (new, new_units) = dependent(rng, 49), dependent(rng, 100)
        calibrators = (
            Calibrator("absolute_difference", per_unit=per_unit).fit(0 * y, y, units=units),
            Calibrator("absolute_difference").fit(0 * y, y),
        )
        hits = (np.bincount(new_units, abs(new) <= each.threshold_) for each in calibrators)
        shares = np.array(list(hits)) / np.bincount(new_units)
        found.append((shares == 1 if per_unit == "all" else shares).mean(axis=1))
    (ours, flat), error = np.mean(found, axis=0), 3.5 * np.std(found, axis=0)[0] / 20
    assert 0.9 - error < ours < 0.9 + (per_unit == "share") / 50 + error
    assert flat < 0.75


@per_unit
@pytest.mark.parametrize("name", ALL)
def test_thresholds_are_those_of_brute_force(name, per_unit, rng):
    y_pred, y = problem(name, rng, 90, tied=name in ("lac", "difference"))
    units = rng.integers(40, size=90)
    calibrator = Calibrator(name, 0.2, per_unit=per_unit).fit(y_pred, y, units=units)
    columns = calibrator.scores_.reshape(90, -1).T
    alpha = Fraction(1, 5 * min(len(columns), 4))
    expected = [by_brute_force(column, units, per_unit, alpha) for column in columns]
    assert np.ravel(calibrator.threshold_).tolist() == expected
    assert calibrator.n_ == calibrator.predict(y_pred).n_calibration == len(set(units))


@per_unit
def test_each_class_and_group_counts_the_units_that_have_it(per_unit, rng):
    probs, y = problem("lac", rng, 400, classes=3)
    units, groups, scores = rng.integers(60, size=400), np.arange(400) % 2, 1 - probs[range(400), y]
    calibrator = Calibrator("lac", 0.2, class_conditional=True, per_unit=per_unit)
    calibrator.fit(probs, y, units=units, groups=groups)
    for group, label in np.ndindex(2, 3):
        own = (groups == group) & (y == label)
        assert calibrator.threshold_[group][label] == by_brute_force(
            scores[own], units[own], per_unit
        )
    np.testing.assert_array_equal(
        calibrator.p_values(probs, groups=groups) > 0.2,
        calibrator.predict(probs, groups=groups).mask,
    )


@pytest.mark.parametrize(("n", "size"), [(9, 3), (19, 7), (99, 1), (9, 20_000)])
def test_a_sum_of_shares_that_just_fits(n, size, rng):
    """With equal units, the shares that alpha allows are a whole number of rows."""
    y = rng.permutation(n * size)
    calibrator = Calibrator("absolute_difference", 0.2).fit(
        0 * y, y, units=np.arange(n).repeat(size)
    )
    assert calibrator.threshold_ == n * size - 1 - ((n + 1) // 5 - 1) * size


@per_unit
def test_parts_merges_dask_and_files_give_one_fit(per_unit, rng, tmp_path):
    (y, units), start = dependent(rng, 60), lambda: Calibrator("difference", 0.2, per_unit=per_unit)
    order = rng.permutation(len(y))
    y, units = y[order], np.char.mod("patient %d", units[order])
    whole, early, late = (
        start().fit(0 * y[rows], y[rows], units=units[rows])
        for rows in (slice(None), slice(500), slice(500, None))
    )
    whole.save(tmp_path / "saved")
    lazy = da.zeros(len(y), chunks=100)
    for twin in (
        early.merge(late),
        early.partial_fit(0 * y[500:], y[500:], units=units[500:]),
        conformal.dask.fit(start(), lazy, y, units=units),
        conformal.load(tmp_path / "saved"),
    ):
        assert (twin.n_, twin.threshold_.tolist()) == (60, whole.threshold_.tolist())
    assert conformal.dask.predict(whole, lazy)[1][0] == whole.predict([0]).upper


@per_unit
@pytest.mark.parametrize("name", CLASSIFICATION)
@pytest.mark.parametrize("axis", [-1, 1])
def test_a_class_axis_is_the_flat_rows_with_units(name, axis, per_unit, rng):
    probs, y = sentences(rng)
    real, options = y != -100, {"alpha": 0.3, "per_unit": per_unit, "class_conditional": axis == 1}
    flat = Calibrator(name, **options).fit(probs[real], y[real], units=np.nonzero(real)[0])
    spoilt = np.moveaxis(np.where(real[..., None], probs, np.nan), -1, axis)
    shaped = Calibrator(name, class_axis=axis, ignore_label=-100, **options).fit(spoilt, y)
    np.testing.assert_array_equal(shaped.threshold_, flat.threshold_)
    sets, expected = shaped.predict(np.moveaxis(probs, -1, axis)), flat.predict(probs[real])
    assert sets.mask.shape == spoilt.shape
    np.testing.assert_array_equal(np.moveaxis(sets.mask, axis, -1)[real], expected.mask)
    np.testing.assert_array_equal(sets.sizes[real], expected.sizes)
    np.testing.assert_array_equal(sets.is_empty[real], expected.is_empty)
    np.testing.assert_array_equal(sets.decide()[real], expected.decide())
    np.testing.assert_array_equal(sets.contains(y).mask, ~real)
    np.testing.assert_array_equal(sets.contains(y).compressed(), expected.contains(y[real]))
    assert repr(evaluate(sets, y)) == repr(evaluate(expected, y[real], units=np.nonzero(real)[0]))


def test_batches_of_other_lengths_with_groups_and_patients(rng, tmp_path):
    batches = [sentences(rng, 30, length) for length in (3, 9)]
    calibrator = Calibrator("aps", 0.3, class_axis=-1, ignore_label=-100, class_conditional=True)
    flat, groups = Calibrator("aps", 0.3, class_conditional=True), np.arange(30) % 2
    for at, (probs, y) in enumerate(batches):
        items, patients = np.nonzero(y != -100)[0], 100 * at + np.arange(30) // 2
        calibrator.partial_fit(probs, y, groups=groups, units=patients)
        flat.partial_fit(
            probs[y != -100], y[y != -100], groups=groups[items], units=patients[items]
        )
    calibrator.save(tmp_path / "saved")
    expected = flat.predict(probs.reshape(-1, 4), groups=groups.repeat(9)).mask.reshape(probs.shape)
    for twin in calibrator, conformal.load(tmp_path / "saved"), calibrator.to_jax():
        sets = pickle.loads(pickle.dumps(twin.predict(probs, groups=groups)))
        np.testing.assert_array_equal(sets.mask, expected)
        assert evaluate(sets[:20], y[:20], groups=groups[:20]).by_group[0].n == 10
    traced = jax.jit(calibrator.to_jax().predict)(probs, groups=groups)
    np.testing.assert_array_equal(traced.mask, expected)
    np.testing.assert_array_equal(calibrator.p_values(probs, groups=groups) > 0.3, expected)


def test_images_need_no_more_memory_than_a_batch_and_the_scores(rng):
    logits = rng.normal(size=(2, 21, 512, 512)).astype(np.float32)
    y = np.where(rng.random((2, 512, 512)) < 0.1, 255, logits.argmax(axis=1)).astype(np.uint8)
    calibrator = Calibrator("lac", logits=True, class_axis=1, ignore_label=255)
    Calibrator("lac", logits=True, class_axis=1).partial_fit(
        logits[:1, :, :2, :2], y[:1, :2, :2] % 2
    )
    tracemalloc.start()
    for _ in range(8):
        calibrator.partial_fit(logits, y)
    assert 0 < calibrator.threshold_ < 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes + calibrator.scores_.nbytes


@per_unit
def test_a_report_judges_units(per_unit, rng):
    (y, units), (new, new_units) = dependent(rng, 300), dependent(rng, 300)
    fitted = Calibrator("absolute_difference", per_unit=per_unit).fit(0 * y, y, units=units)
    intervals = fitted.predict(0 * new)
    shares = np.bincount(new_units, intervals.contains(new)) / np.bincount(new_units)
    report = evaluate(intervals, new, units=new_units)
    assert report.coverage == pytest.approx((shares == 1 if per_unit == "all" else shares).mean())
    assert report.consistent
    assert "on 300 units" in report.verdict
    with pytest.warns(ConformalWarning, match="Pass units"):
        evaluate(intervals, new)
    flat = Calibrator("absolute_difference").fit(0 * y, y).predict(0 * new)
    assert not evaluate(flat, new, units=new_units).consistent


def test_metrics_and_plots_leave_padding_out_or_refuse(rng):
    probs, y = sentences(rng)
    calibrator = Calibrator("lac", class_axis=-1, ignore_label=-100).fit(probs, y)
    sets, real, ax = calibrator.predict(probs), y != -100, Figure().subplots()
    flat = conformal.PredictionSets(sets.mask[real])
    for metric in metrics.coverage, metrics.coverage_by_class, metrics.coverage_by_size:
        assert metric(sets, y) == metric(flat, y[real])
    groups, items = np.arange(40) % 3, np.nonzero(real)[0]
    for metric in metrics.coverage_by_group, metrics.worst_slab:
        assert metric(sets, y, groups) == metric(flat, y[real], groups[items])
    assert metrics.mean_size(sets) == sets.sizes.mean()
    assert "units" in plots.coverage_by(sets, y, ax=plots.set_sizes(sets, ax=ax)).get_ylabel()
    assert "of shape (40, 7, 4)" in repr(sets)
    for refused in (
        lambda: plots.coverage_curve(calibrator, probs, y),
        lambda: conformal.dask.predict(calibrator, da.from_array(probs)),
        lambda: conformal.compare(probs, y, ["lac"], class_axis=-1),
        sets.to_frame,
    ):
        with pytest.raises(ValueError, match=r"class.axis"):
            refused()


def test_lists_by_probability_and_sparse_sets(rng):
    probs, y = sentences(rng)
    names = dict(enumerate("wxyz"))
    calibrator = Calibrator("aps", classes=names, class_axis=1, ignore_label=-100)
    by_axis = probs.transpose(0, 2, 1)
    sets = calibrator.fit(by_axis, y).predict(by_axis)
    mask = sets.mask.transpose(0, 2, 1)
    expected = [
        [[names[k] for k in np.argsort(-p) if kept[k]] for p, kept in zip(*pair, strict=True)]
        for pair in zip(probs, mask, strict=True)
    ]
    assert sets.to_list(order_by=by_axis) == expected
    assert sets.to_list() == [list(map(sorted, row)) for row in expected]
    np.testing.assert_array_equal(sets.to_sparse().toarray(), mask.reshape(-1, 4))
    spelt = np.array([[names.get(label, label) for label in row] for row in y.tolist()], object)
    np.testing.assert_array_equal(sets.contains(spelt), sets.contains(y))


def test_an_absent_truth_is_a_miss(rng):
    def queries(n):
        rows = [rng.normal(size=size) for size in rng.integers(1, 6, n)]
        logits = pad_candidates(rows, 6)
        return logits, np.where(rng.random(n) < 0.06, -1, draw_labels(rng, softmax(logits)))

    (logits, y), (new, truth) = queries(9999), queries(10_000)
    calibrator = Calibrator("aps", logits=True, absent_label=-1).fit(logits, y)
    sets = calibrator.predict(new)
    np.testing.assert_array_equal(calibrator.scores_ == np.inf, y == -1)
    assert not sets.mask[new == -np.inf].any()
    assert not sets.contains(truth)[truth == -1].any()
    assert evaluate(sets, truth).coverage == pytest.approx(0.9, abs=3.5 * np.sqrt(0.09 * 2e-4))
    summary = conformal.compare(logits, y, ["aps"], n_splits=2, logits=True, absent_label=-1).rows[
        0
    ]
    assert summary.coverage == pytest.approx(0.9, abs=3.5 * np.sqrt(0.09 * 4e-4))
    with pytest.warns(ConformalWarning, match="absent.*Add candidates or raise alpha"):
        calibrator.predict(new, alpha=0.05)
    with pytest.raises(ValueError, match="Row 1 has 3 candidates, but width=2"):
        pad_candidates([[1], [1, 2, 3]], 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "class_axis=-1"),
        ({"class_axis": 1}, r"must have shape \(40, 4\).*Pass class_axis=2"),
        ({"class_axis": 3}, "class_axis=3 is not an axis"),
        ({"class_axis": -1}, "If -100 is padding, give a Calibrator ignore_label=-100"),
        ({"class_axis": -1, "ignore_label": -100, "delta": 0.1}, "delta with.*not support units"),
    ],
)
def test_slips_name_their_remedy(options, message, rng):
    with pytest.raises(ValueError, match=message):
        Calibrator("lac", **options).fit(*sentences(rng))


def test_too_few_units_and_none(rng):
    probs, y = sentences(rng, 5)
    calibrator = Calibrator("lac", class_axis=-1, ignore_label=-100)
    with pytest.warns(ConformalWarning, match="9 calibration units, but there are 5.*Add units"):
        assert calibrator.fit(probs, y).threshold_ == np.inf
    with pytest.raises(ValueError, match="Every label is ignore_label"):
        calibrator.fit(probs, 0 * y - 100)
    with pytest.raises(ValueError, match="Pass units, or class_axis"):
        Calibrator("lac", per_unit="all").fit(probs[:, 0], y[:, 0])


@pytest.mark.parametrize("per_unit", ["share", "all"])
def test_the_verdict_is_about_each_class_within_a_unit(per_unit, rng):
    logits = 2 * rng.normal(size=(1500, 20, 5))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
    calibrator = Calibrator(
        "lac", logits=True, class_axis=-1, per_unit=per_unit, class_conditional=True
    )
    calibrator.fit(logits[:500], y[:500])
    report = evaluate(calibrator.predict(logits[500:]), y[500:])
    assert (report.consistent, report.overall.n) == (True, 1000)
    assert report.coverage == pytest.approx(0.9, abs=0.025)  # 3.5 standard errors
    assert not evaluate(calibrator.predict(logits[500:]), np.roll(y[500:], 1)).consistent


def test_slips_of_shape_name_their_remedy(rng):
    logits, y = rng.normal(size=(20, 6, 4)), rng.integers(4, size=(20, 6))
    calibrator = Calibrator("lac", logits=True, class_axis=-1)
    with pytest.warns(ConformalWarning, match="keep the batch axis"):
        calibrator.fit(logits.reshape(-1, 4), y.ravel())
    for call, message in [
        (lambda: calibrator.fit(logits[..., :1], y % 2), "channel of zeros"),
        (lambda: calibrator.fit(logits[:, :3], y), "resize the outputs"),
        (lambda: evaluate([calibrator.predict(logits)], y), "list of batches"),
        (lambda: Calibrator("lac", logits=True).fit([[1, 2], [1]], [0, 0]), "pad_candidates"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    pairs = Calibrator("lac", logits=True).fit(logits[:, 0, :2], y[:, 0] % 2)
    assert pairs.predict(pad_candidates([[5.0]])).to_list() == [[0]]
