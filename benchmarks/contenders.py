"""Each library's `fit`, which returns its `predict`. All get the same arrays and alpha."""

import importlib.util
import sys

import numpy as np

ALPHA, LAMBD, K_REG = 0.1, 0.01, 5


def ours(score, y_pred, y_true):
    from conformal import Calibrator

    return Calibrator(score, ALPHA).fit(y_pred, y_true).predict


_compiled = {}


def ours_under_jit(score, y_pred, y_true):
    """Both halves in XLA: the scores and their quantile, then the sets."""
    import jax

    from conformal import Calibrator, conformal_quantile, get_score

    if score not in _compiled:
        snapshot = Calibrator(score).fit(y_pred[:99], y_true[:99]).to_jax()
        (_, *rest), structure = jax.tree.flatten(snapshot)
        _compiled[score] = (
            jax.jit(lambda p, y: conformal_quantile(get_score(score)(p, y), ALPHA)),
            jax.jit(lambda q, p: structure.unflatten([q[None, None], *rest]).predict(p)),
        )
    fit, predict = _compiled[score]
    threshold = fit(y_pred, y_true)
    return lambda new: jax.block_until_ready(predict(threshold, new))


def puncc(score, y_pred, y_true):
    from deel.puncc.api import nonconformity_scores as scores
    from deel.puncc.api import prediction_sets as sets
    from deel.puncc.api.calibration import BaseCalibrator

    functions = {
        "raps": (scores.raps_score_builder(LAMBD, K_REG), sets.raps_set_builder(LAMBD, K_REG)),
        "aps": (scores.raps_score_builder(), sets.raps_set_builder()),
        "lac": (scores.lac_score, sets.lac_set),
        "absolute_difference": (scores.absolute_difference, sets.constant_interval),
    }[score]
    calibrator = BaseCalibrator(nonconf_score_func=functions[0], pred_set_func=functions[1])
    calibrator.fit(y_true=y_true, y_pred=y_pred)
    return lambda new: calibrator.calibrate(alpha=ALPHA, y_pred=new)


def torchcp(score, y_pred, y_true):
    import torch

    predict = torchcp_on_tensors(score, torch.from_numpy(y_pred), torch.from_numpy(y_true))
    return lambda new: predict(torch.from_numpy(new)).numpy()


def torchcp_on_tensors(score, y_pred, y_true):
    # Its packages import torchsort, which its scores do not need, so skip their __init__ files.
    for name in (
        "torchcp",
        "torchcp.utils",
        "torchcp.classification",
        "torchcp.classification.score",
    ):
        if name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    from torchcp.utils.common import calculate_conformal_value

    module = importlib.import_module(f"torchcp.classification.score.{score}")
    options = {"penalty": LAMBD, "kreg": K_REG} if score == "raps" else {}
    function = getattr(module, score.upper())(score_type="identity", **options)
    scores = function(y_pred, y_true)
    threshold = calculate_conformal_value(scores, ALPHA)
    return lambda new: function(new) <= threshold


def mapie(score, y_pred, y_true):
    from mapie.classification import SplitConformalClassifier
    from mapie.regression import SplitConformalRegressor

    if y_pred.ndim == 1:
        model = SplitConformalRegressor(passthrough(None), confidence_level=1 - ALPHA)
        model.conformalize(y_pred[:, None], y_true)
        return lambda new: tuple(model.predict_interval(new[:, None])[1][:, :, 0].T)
    model = SplitConformalClassifier(
        passthrough(y_pred.shape[1]), 1 - ALPHA, conformity_score=score, random_state=0
    )
    model.conformalize(y_pred, y_true)
    options = {"conformity_score_params": {"include_last_label": "randomized"}}
    return lambda new: model.predict_set(new, **options)[1][:, :, 0]


def crepes(score, y_pred, y_true):
    from crepes import ConformalRegressor

    model = ConformalRegressor().fit(y_true - y_pred)
    return lambda new: tuple(model.predict_int(new, confidence=1 - ALPHA).T)


def passthrough(n_classes):
    """Return a fitted estimator whose predictions are its inputs, since MAPIE needs a model."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class Passthrough(ClassifierMixin if n_classes else RegressorMixin, BaseEstimator):
        def fit(self, X=None, y=None):
            self.fitted_ = True
            if n_classes:
                self.classes_ = np.arange(n_classes)
            return self

        def predict_proba(self, X):
            return X

        def predict(self, X):
            return X.argmax(axis=1) if n_classes else X[:, 0]

    return Passthrough().fit()


def coverage_and_size(result, y):
    if hasattr(result, "lower"):
        result = result.lower, result.upper
    if isinstance(result, tuple) and len(result) == 2:
        return np.mean((result[0] <= y) & (y <= result[1])), np.mean(result[1] - result[0])
    if isinstance(result, tuple):
        sets = result[0]
        return np.mean([k in s for k, s in zip(y, sets, strict=True)]), np.mean(
            list(map(len, sets))
        )
    mask = np.asarray(result)
    return mask[np.arange(len(y)), y].mean(), mask.sum(axis=1).mean()
