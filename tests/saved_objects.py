"""One of everything that a user may have stored, and the questions that each must still answer.

`python tests/saved_objects.py FOLDER` writes them with the installed release. Do that once for each
format version; the files are never written again. Only the public API may be used here.
"""

import json
import pickle
import random
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import conformal
import user_calibrators
import user_scores
from conformal import (
    Calibrator,
    CQRCalibrator,
    CrossCalibrator,
    OnlineCalibrator,
    Rejector,
    RiskCalibrator,
    get_score,
    scores,
)
from conformal.lvq import PrototypeClassifier
from conformal.sklearn import ConformalClassifier, ConformalRegressor, LearnedCalibrator

# Python promises this stream for ever, and NumPy does not promise its own.
_stream = random.Random(0)
U = np.array([[_stream.random() for _ in range(8)] for _ in range(240)])
NEW = slice(8)
PETS = np.array(["dog", "cat", "emu"])
_odds = U[:, :3] * U[:, :3] * U[:, :3]
PROBS = _odds / (_odds[:, [0]] + _odds[:, [1]] + _odds[:, [2]])
LABELS = (PROBS.cumsum(axis=1)[:, :2] < U[:, [3]]).sum(axis=1)
FRAME = pd.DataFrame(PROBS, columns=PETS)
MASKED = np.where(U[:, 5:8] < [0, 0.3, 0.3], -np.inf, 4 * PROBS)
POINTS = 5 + 4 * U[:, 0]
Y = POINTS + (U[:, 1] - 0.5) * (1 + U[:, 2])
PAIR = np.c_[POINTS - U[:, 2], POINTS + U[:, 2]]
BOXES = np.c_[U[:, :2], 5 + U[:, 2:4]]
GROUPS, WEIGHTS = np.where(U[:, 4] < 0.4, "night", "day"), 0.5 + U[:, 5]
IDS, FOLDS = [f"row {i}" for i in range(240)], np.arange(240) % 3
TRUTH = U[:, 5:8] < PROBS
TOKENS, TAGS = PROBS.reshape(60, 4, 3), np.where(U[:, 4] < 0.2, -100, LABELS).reshape(60, 4)
OBJECTS = [{"boxes": [box], "labels": ["cat"]} for box in BOXES]
DETECTIONS = [
    {"boxes": [box + u[4:] - 0.5], "labels": ["cat"], "scores": u[:1]}
    for box, u in zip(BOXES, U, strict=True)
]
WITH_KEYS = [image | {"tags": ["near"], "crop": (1,)} for image in DETECTIONS]


def in_batches():
    calibrator = Calibrator("difference", delta=0.2)
    for rows in np.split(np.arange(240), [5, 100]):
        calibrator.partial_fit(POINTS[rows], Y[rows], groups=GROUPS[rows])
    return calibrator


def stream(method):
    calibrator = OnlineCalibrator("difference", 0.2, method=method, window=40)
    calibrator.fit(POINTS[:100], Y[:100], groups=GROUPS[:100])
    return resumed(calibrator, range(100, 170))


def resumed(calibrator, rows=range(170, 240)):
    for row in rows:
        calibrator.update(POINTS[[row]], Y[[row]], groups=GROUPS[[row]])
    return calibrator


def long_frame(*origins):
    """Four series of 60 days, and three horizons."""
    keys = [(s, o, o + h) for s in range(4) for o in origins for h in (1, 2, 3)]
    series, cutoff, time = np.transpose(keys)
    days, rows = pd.date_range("2024", periods=60), 60 * series + time
    columns = {"unique_id": np.array(IDS)[series], "cutoff": days[cutoff], "ds": days[time]}
    return pd.DataFrame(columns | {"forecast": POINTS[rows], "y": Y[rows]})


def forecasts_in_flight():
    calibrator = conformal.ForecastCalibrator([0.5, 0.2]).fit(long_frame(0, 3, 6))
    calibrator.update(long_frame(9, 12, 15, 18)).issue(long_frame(*range(9, 20)))
    return calibrator


def forecasts_on(stored):
    bands = stored.update(long_frame(21)).issue(long_frame(22))
    return [bands[["lo-80", "hi-50"]], stored.report().by_horizon, stored.report().outstanding]


def with_spreads(rows):
    return rows.assign(other=rows.forecast + 0.5, spread=1 + rows.ds.dt.day % 3, shop=1)


def plans_in_flight(cover):
    options = {"series": ["shop", "unique_id"], "forecast": ["forecast", "other"]}
    calibrator = conformal.ForecastCalibrator(
        0.3, cover=cover, scale="spread", groups="shop", **options
    ).fit(with_spreads(long_frame(0, 3, 6)))
    later = with_spreads(long_frame(*range(9, 20)))
    calibrator.update(later).issue(later)
    return calibrator


def plans_on(stored):
    bands = stored.update(with_spreads(long_frame(21))).issue(with_spreads(long_frame(22)))
    return [bands[["other-lo-70", "forecast-hi-70"]], stored.report().by_group.winkler]


def by_sentence():
    calibrator = Calibrator(
        "aps", 0.3, classes=dict(enumerate(PETS)), class_axis=-1, ignore_label=-100
    )
    return calibrator.fit(TOKENS, TAGS)


def prototypes():
    return PrototypeClassifier(np.eye(3), PETS)


def predicts(*arguments, **per_row):
    per_row = {name: values[NEW] for name, values in per_row.items()}
    return lambda stored: stored.predict(*(values[NEW] for values in arguments), **per_row)


def with_more_rows(y_pred, y_true):
    return lambda stored: [
        stored.predict(y_pred[NEW]),
        stored.partial_fit(y_pred[:50], y_true[:50]).predict(y_pred[NEW]),
        stored.threshold_,
    ]


def streams_on(stored):
    ask = predicts(POINTS, groups=GROUPS)
    return [ask(stored), ask(resumed(stored)), stored.n_]


def by_three_models(y_pred):
    return lambda stored: stored.predict([y_pred[NEW], y_pred[8:16], y_pred[NEW]])


def rejects(stored):
    return [stored.predict(PROBS[NEW]), stored.threshold_, stored.alpha_]


def classifies(stored):
    return [stored.predict_set(PROBS[NEW]), stored.predict(PROBS[NEW])]


def regresses(stored):
    return [stored.predict_interval(U[NEW, :1]), stored.predict(U[NEW, :1])]


def is_reported(y_true):
    def ask(stored):
        report = conformal.evaluate(stored, y_true)
        return [stored, stored.alpha, stored.n_calibration, report.coverage, report.p_value]

    return ask


# Each entry builds the object, and asks it something. These have `save` too.
CALIBRATORS = {
    "named_raps": (
        lambda: Calibrator("raps", 0.2, seed=3).fit(FRAME, PETS[LABELS]),
        with_more_rows(FRAME[["emu", "dog", "cat"]], PETS[LABELS]),
    ),
    "float32_with_ids": (
        lambda: Calibrator("saps", logits=True, temperature=2, allow_empty=False).fit(
            np.float32(4 * PROBS), LABELS, ids=IDS
        ),
        predicts(4 * PROBS, ids=IDS),
    ),
    "masked_logits": (
        lambda: Calibrator("lac", logits=True).fit(MASKED, LABELS),
        with_more_rows(MASKED, LABELS),
    ),
    "classes_groups_weights": (
        lambda: Calibrator("lac", 0.3, classes=PETS, class_conditional=True).fit(
            PROBS, PETS[LABELS], groups=GROUPS, weights=WEIGHTS
        ),
        predicts(PROBS, groups=GROUPS, weights=WEIGHTS),
    ),
    "clusters": (
        lambda: Calibrator("aps", class_conditional="clustered").fit(PROBS, LABELS),
        with_more_rows(PROBS, LABELS),
    ),
    "in_batches": (in_batches, predicts(POINTS, groups=GROUPS)),
    "boxes": (
        lambda: Calibrator("scaled_bbox_difference").fit(BOXES, BOXES + U[:, 4:] - 0.5),
        predicts(BOXES),
    ),
    "quantiles": (lambda: CQRCalibrator(symmetric=False).fit(PAIR, Y), with_more_rows(PAIR, Y)),
    "own_function": (lambda: Calibrator("user_squared").fit(POINTS, Y), predicts(POINTS)),
    "own_class": (
        lambda: Calibrator(get_score("user_jittered", size=0.2)).fit(PROBS, LABELS),
        predicts(PROBS),
    ),
    "counts_with_fallback": (
        lambda: Calibrator("log_difference", bounds=(5, 9), integer=True, fallback="marginal").fit(
            POINTS, np.clip(Y.round(), 5, 9), groups=GROUPS
        ),
        predicts(POINTS, groups=np.array(["day", "dawn"] * 4)),
    ),
    "levels_by_class": (
        lambda: Calibrator("ordinal", 0.3, class_alpha={1: 0.1}).fit(PROBS, LABELS),
        with_more_rows(PROBS, LABELS),
    ),
    "by_sentence": (by_sentence, with_more_rows(TOKENS, TAGS)),
    "whole_units": (
        lambda: Calibrator("difference", 0.3, per_unit="all").fit(POINTS, Y, units=IDS[:80] * 3),
        lambda stored: [stored.predict(POINTS[NEW]), stored.n_],
    ),
    "detector": (
        lambda: conformal.DetectionCalibrator(0.3).fit(DETECTIONS, OBJECTS),
        lambda stored: [image["outer"] for image in stored.predict(DETECTIONS[NEW])],
    ),
    "along_features": (
        lambda: conformal.ConditionalCalibrator("difference").fit(POINTS, Y, features=U[:, 2:4]),
        predicts(POINTS, features=U[:, 2:4]),
    ),
    "aci": (lambda: stream("aci"), streams_on),
    "dtaci": (lambda: stream("dtaci"), streams_on),
    "forecasts": (forecasts_in_flight, forecasts_on),
    "forecast_totals": (lambda: plans_in_flight("total"), plans_on),
    "forecast_paths": (lambda: plans_in_flight("path"), plans_on),
    "pid": (lambda: stream("pid"), streams_on),
    "cv_plus": (
        lambda: CrossCalibrator("absolute_difference").fit(POINTS, Y, folds=FOLDS),
        by_three_models(POINTS),
    ),
    "bootstrap": (
        lambda: CrossCalibrator("lac").fit(
            [PROBS] * 3, LABELS, in_bag=np.arange(3)[:, None] != FOLDS
        ),
        by_three_models(PROBS),
    ),
    "false_negatives": (
        lambda: RiskCalibrator(alpha=0.2, method="rcps").partial_fit(PROBS, TRUTH),
        with_more_rows(PROBS, TRUTH),
    ),
    "max_error": (lambda: Rejector("lac", max_error=0.3).fit(PROBS, LABELS), rejects),
    "outliers": (
        lambda: conformal.OutlierDetector(outliers="low", delta=0.2).fit(Y, groups=GROUPS),
        lambda stored: stored.p_values(POINTS[NEW], groups=GROUPS[NEW]),
    ),
    "by_precision": (
        lambda: conformal.Selector(precision=0.6).fit(np.float32(PROBS[:, 0]), LABELS == 0),
        lambda stored: [stored.predict(PROBS[NEW, 0]), stored.threshold_],
    ),
    "by_fdr": (
        lambda: conformal.Selector(fdr=0.3).fit(PROBS[:, 0], LABELS == 0),
        predicts(PROBS[:, 0]),
    ),
    "claims": (
        lambda: conformal.ListFilter(0.3, max_false=1).fit(
            U.round(1), 0.3 + U[::-1] / 2 < U, groups=GROUPS
        ),
        predicts(U.round(1), groups=GROUPS),
    ),
    "passages": (
        lambda: conformal.ListFilter(min_true=1).fit(U.round(1), U[::-1] < U, ids=range(240)),
        predicts(U.round(1), ids=range(240)),
    ),
    "class_weights": (
        lambda: Calibrator(
            {"name": "pas", "prior": {"cat": 5, "dog": 3, "emu": 1}}, 0.3, class_weights="balanced"
        ).fit(FRAME, PETS[LABELS]),
        with_more_rows(FRAME, PETS[LABELS]),
    ),
    "label_shift": (
        lambda: conformal.LabelShiftCalibrator().fit(
            FRAME, PETS[LABELS], unlabelled=FRAME[LABELS > 0]
        ),
        lambda stored: [stored.predict(FRAME[NEW]), stored.shares_],
    ),
    "joint": (
        lambda: conformal.JointCalibrator(shape="ellipsoid").fit(FRAME, FRAME + U[:, 5:8]),
        lambda stored: [(found := stored.predict(FRAME[NEW])).upper, found.volume],
    ),
    "survival": (
        lambda: conformal.SurvivalCalibrator(horizon=0.7).fit(
            U[:, 0] + 1, U[:, 1], observed=U[:, 2] > 0.3
        ),
        predicts(U[:, 0] + 1),
    ),
    "venn_abers": (lambda: conformal.VennAbers().fit(FRAME, PETS[LABELS]), predicts(FRAME)),
    "drift": (
        lambda: conformal.DriftMonitor("difference").fit(POINTS, Y).update(POINTS[NEW], Y[NEW]),
        lambda stored: [stored.update(POINTS[NEW], Y[NEW] + 1).log_evidence_, stored.alarm_at_],
    ),
    "drift_without_a_score": (
        lambda: conformal.DriftMonitor(seed=1).fit(Y).update(Y[NEW] + 9),
        lambda stored: [stored.update(Y[NEW]).log_evidence_, stored.alarm_at_],
    ),
    "own_calibrator": (lambda: user_calibrators.Margin(0.2).fit(POINTS, Y), predicts(POINTS)),
    "own_calibrator_of_others": (
        lambda: user_calibrators.ByOutput().fit(FRAME, FRAME + U[:, 5:8]),
        predicts(FRAME[["emu", "dog", "cat"]]),
    ),
    "own_subclass": (lambda: user_calibrators.Capped(7).fit(POINTS, Y), predicts(POINTS)),
    "pooled": (
        lambda: Calibrator("difference", fallback="pooled").fit(
            POINTS, Y, groups=np.minimum(np.arange(240), 60)
        ),
        predicts(POINTS, groups=np.arange(56, 64)),
    ),
    "betting": (
        lambda: RiskCalibrator(alpha=0.2, method="rcps", bound="betting", skip_empty=True).fit(
            PROBS, TRUTH
        ),
        with_more_rows(PROBS, TRUTH),
    ),
    "by_recall": (
        lambda: conformal.Selector(recall=0.8).fit(PROBS[:, 0], LABELS == 0),
        predicts(PROBS[:, 0]),
    ),
    "shared_fits": (lambda: conformal.VennAbers().fit(PROBS[:60], LABELS[:60]), predicts(PROBS)),
    "detector_with_keys": (
        lambda: conformal.DetectionCalibrator(0.3, true_box_format="xyxy").fit(WITH_KEYS, OBJECTS),
        lambda stored: [
            [len(image["tags"]), *image["crop"]] for image in stored.predict(WITH_KEYS[:40])
        ],
    ),
    "learned_trees": (
        lambda: LearnedCalibrator(0.3, train_share=0.15, random_state=0).fit(
            POINTS,
            Y + 3 * (GROUPS == "day"),
            features=pd.DataFrame({"shift": GROUPS, "load": U[:, 2]}),
        ),
        predicts(POINTS, features=pd.DataFrame({"shift": GROUPS, "load": U[:, 2]})),
    ),
    "given_threshold": (lambda: Rejector("margin", threshold=0.5), rejects),
    "from_sets": (lambda: Calibrator("margin", 0.4).fit(PROBS, LABELS).to_rejector(), rejects),
}
OTHERS = {
    "unfitted": (
        lambda: Calibrator("top_k", 0.2, classes=PETS),
        lambda stored: stored.fit(PROBS, PETS[LABELS]).predict(PROBS[NEW]),
    ),
    "unfitted_others": (
        lambda: [OnlineCalibrator("lac"), RiskCalibrator(), CrossCalibrator("lac")],
        lambda stored: [repr(calibrator) for calibrator in stored],
    ),
    "snapshot": (
        lambda: Calibrator("raps").fit(PROBS, LABELS, groups=FOLDS).to_jax(),
        predicts(PROBS, groups=FOLDS),
    ),
    "module": (
        lambda: Calibrator("raps").fit(PROBS, LABELS, groups=FOLDS).to_torch(),
        lambda stored: stored(torch.tensor(PROBS[NEW]), FOLDS[NEW]),
    ),
    "classifier": (
        lambda: ConformalClassifier(GaussianNB(), nonconformity=scores.raps_score, cv=3).fit(
            PROBS, PETS[LABELS]
        ),
        classifies,
    ),
    "prototype_classifier": (
        lambda: ConformalClassifier(
            prototypes(), nonconformity=get_score("lvq_margin", prototype_labels=PETS), cv="prefit"
        ).fit(PROBS, PETS[LABELS]),
        classifies,
    ),
    "regressor": (
        lambda: ConformalRegressor(Ridge(), nonconformity="scaled_ad").fit(U[:, :1], Y),
        regresses,
    ),
    "regressor_with_own_score": (
        lambda: ConformalRegressor(Ridge(), nonconformity=user_scores.squared, cv=3).fit(
            U[:, :1], Y
        ),
        regresses,
    ),
    "learned": (  # too few rows for trees, whose pickles scikit-learn does not keep readable
        lambda: ConformalRegressor(Ridge(), nonconformity="learned", cv=0.2).fit(U[:, :1], Y),
        regresses,
    ),
    "sets": (
        lambda: Calibrator("lac").fit(FRAME, PETS[LABELS]).predict(FRAME[:40]),
        lambda stored: [stored.to_list(), *is_reported(PETS[LABELS[:40]])(stored)],
    ),
    "intervals": (
        lambda: (
            Calibrator("difference", joint=False)
            .fit(PAIR, PAIR + U[:, 5:7], weights=WEIGHTS)
            .predict(PAIR[:40], weights=WEIGHTS[:40])
        ),
        is_reported((PAIR + U[:, 5:7])[:40]),
    ),
    "distributions": (
        lambda: Calibrator("difference").fit(POINTS, Y).predict_distribution(POINTS[NEW]),
        lambda stored: [stored.quantile([0.1, 0.5]), stored.cdf(Y[8:16]), stored.interval(0.2)],
    ),
    "probabilities": (
        lambda: conformal.VennAbers().fit(FRAME, PETS[LABELS]).predict(FRAME[NEW]),
        lambda stored: [stored.to_frame(), stored.classes],
    ),
    "box_result": (
        lambda: conformal.Boxes(BOXES[NEW] + [-1, -1, 1, 1], BOXES[NEW], alpha=0.1),
        lambda stored: [stored.inner, *is_reported(BOXES[8:16])(stored)],
    ),
    "report": (
        lambda: conformal.evaluate(conformal.Intervals(*PAIR.T, alpha=0.4), Y, groups=GROUPS),
        lambda stored: [stored.coverage, stored.by_group["day"], "night" in repr(stored)],
    ),
    "rate_report": (
        lambda: conformal.OutlierDetector(outliers="low").fit(Y).evaluate(POINTS),
        lambda stored: [stored.measured, stored.p_value, stored.promise],
    ),
    "comparison": (
        lambda: conformal.compare(PROBS, LABELS, ["lac"], n_splits=2),
        lambda stored: [stored.rows[0].mean_size, "lac" in repr(stored)],
    ),
    "risk_control": (
        lambda: conformal.control_risk(U[:, [0]] > [0.5, 0.95, 1], settings=PETS),
        lambda stored: [stored.value, stored.risks],
    ),
    "every_score": (
        lambda: [get_score(name) for name in conformal.list_scores() if "user_" not in name],
        lambda stored: [repr(score) for score in stored],
    ),
}
CASES = CALIBRATORS | OTHERS


def plain(answer):
    """Return an answer as JSON data."""
    if isinstance(answer, list):
        return [plain(part) for part in answer]
    return np.asarray(answer).tolist()


def write(folder):
    folder.mkdir(parents=True)
    answers = {}
    for name, (build, ask) in CASES.items():
        stored = build()
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(stored))
        joblib.dump(stored, folder / f"{name}.joblib")
        if name in CALIBRATORS:
            stored.save(folder / f"{name}.npz")
        answers[name] = plain(ask(stored))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(one)}" for name, one in answers.items())
    (folder / "answers.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
