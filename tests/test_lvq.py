import jax
import jax.numpy as jnp
import numpy as np
import pytest
from prosemble.models import GLVQ, GMLVQ
from sklearn.datasets import load_digits

from conformal import Calibrator, ConformalWarning, get_score
from conformal.lvq import PrototypeClassifier, RejectOptionMixin
from conformal.scores import lvq_confidence, lvq_margin

LABELS = ["b", "a", "c", "a", "b", "a"]


@pytest.mark.parametrize("scale", [1e-300, 1e-20, 1, 1.7e308])
def test_margin_with_several_prototypes_at_any_scale(scale, rng):
    distances, y = rng.uniform(0.1, 1, (30, 6)), rng.choice(LABELS, 30)
    own = np.array([row[np.equal(LABELS, k)].min() for row, k in zip(distances, y, strict=True)])
    other = np.array([row[~np.equal(LABELS, k)].min() for row, k in zip(distances, y, strict=True)])
    found = lvq_margin(distances * scale, y, LABELS)
    np.testing.assert_allclose(found, (own - other) / (own + other), atol=1e-15)
    winners = np.array(LABELS)[distances.argmin(axis=1)]
    confidence = lvq_confidence(distances * scale, LABELS)
    np.testing.assert_array_equal(confidence, -lvq_margin(distances * scale, winners, LABELS))


def test_classes_are_the_sorted_labels_unless_given(rng):
    distances, y = rng.random((30, 6)), rng.choice(LABELS, 30)
    score = get_score("lvq_margin", prototype_labels=np.array(LABELS))
    plain = Calibrator(score, 0.5).fit(distances, y).predict(distances)
    moved = Calibrator(score, 0.5, classes=["c", "a", "b"]).fit(distances, y).predict(distances)
    assert plain.classes.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(moved.mask, plain.mask[:, [2, 0, 1]])
    with pytest.raises(ValueError, match="same classes"):
        Calibrator(score, classes=["a", "b"]).fit(distances, y)
    with pytest.raises(ValueError, match="6 prototype labels"):
        Calibrator(score).fit(distances[:, :3], y)


@pytest.fixture(scope="module", params=[GLVQ, GMLVQ])
def fitted(request):
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32)
    model = request.param(n_prototypes_per_class=2, max_iter=30, lr=0.01)
    return model.fit(jnp.asarray(X[:1000]), jnp.asarray(y[:1000])), X[1000:], y[1000:]


def test_the_five_methods_agree_with_prosemble(fitted):
    theirs, X, y = fitted
    ours = PrototypeClassifier.from_model(theirs, X)
    np.testing.assert_allclose(ours.confidence(X), theirs.confidence(X), atol=1e-6)
    for threshold in (0.0, 0.1, 0.4):
        np.testing.assert_array_equal(
            ours.predict_with_rejection(X, threshold), theirs.predict_with_rejection(X, threshold)
        )
        assert ours.rejection_rate(X, threshold) == pytest.approx(
            theirs.rejection_rate(X, threshold)
        )
    np.testing.assert_allclose(
        ours.accuracy_coverage_curve(X, y), theirs.accuracy_coverage_curve(X, y), atol=1e-6
    )
    grid, accuracy, coverage = theirs.accuracy_coverage_curve(X, y, 100)
    for cost in (0.1, 0.3, 0.5):
        risk = dict(zip(grid, (1 - accuracy) * coverage + cost * (1 - coverage), strict=True))
        chosen = (risk[model.optimal_threshold(X, y, cost)] for model in (ours, theirs))
        assert next(chosen) == pytest.approx(next(chosen))


def test_the_mixin_on_a_host_of_ones_own(fitted):
    theirs, X, _ = fitted

    class Host(RejectOptionMixin):
        prototypes_, prototype_labels_ = theirs.prototypes_, theirs.prototype_labels_
        predict, _check_fitted = theirs.predict, theirs._check_fitted
        _compute_distances_for_rejection = theirs._compute_distances_for_rejection

    decisions = Host().predict_with_rejection(jnp.asarray(X), 0.2)
    assert isinstance(decisions, jax.Array)
    np.testing.assert_array_equal(decisions, theirs.predict_with_rejection(X, 0.2))


def test_a_hook_that_is_not_the_models_metric_warns(fitted):
    theirs, X, _ = fitted

    class Misleading(type(theirs)):
        def _compute_distances_for_rejection(self, X):
            return self.distance_fn(X[:, :20], self.prototypes_[:, :20])

    model = Misleading.__new__(Misleading)
    vars(model).update(vars(theirs))
    with pytest.warns(ConformalWarning, match="nearest prototype is not the class"):
        PrototypeClassifier.from_model(model, X)
    with pytest.raises(ValueError, match="Fit it first"):
        PrototypeClassifier.from_model(GLVQ())


def test_distances_in_blocks_on_both_back_ends(rng, monkeypatch):
    monkeypatch.setattr("conformal._arrays.BLOCK_BYTES", 64)
    X, prototypes = rng.integers(256, size=(40, 8), dtype=np.uint8), rng.integers(256, size=(6, 8))
    model = PrototypeClassifier(prototypes.astype(np.uint8), LABELS)
    expected = ((X[:, None] - prototypes) ** 2).sum(axis=2)
    for found in model.distances(X), model.distances(jnp.asarray(X)), jax.jit(model.distances)(X):
        np.testing.assert_array_equal(found, expected)
    assert model.predict(X).tolist() == [LABELS[i] for i in expected.argmin(axis=1)]
    far = PrototypeClassifier([[1e9], [1e9 + 4]], [0, 1])
    assert far.distances([[1e9 + 1]]).tolist() == [[1, 9]]


def test_clear_errors():
    model = PrototypeClassifier([[0.0], [1.0]], [-1, 1])
    with pytest.raises(ValueError, match=r"X has NaN.*first: 1"):
        model.confidence([[0.0], [np.nan]])
    with pytest.raises(ValueError, match=r"distances has NaN.*first: 0"):
        lvq_confidence([[np.nan, 1]])
    with pytest.raises(ValueError, match="reject_label=-1 is also a real class"):
        model.predict_with_rejection([[0.0]])
    assert model.predict_with_rejection([[0.0], [0.5]], 0.1, reject_label=0).tolist() == [-1, 0]
    for call in (
        lambda: PrototypeClassifier([[0], [1]], [7, 7]),
        lambda: lvq_confidence([[0, 1]], [7, 7]),
    ):
        with pytest.raises(ValueError, match="all of one class"):
            call()
    with pytest.raises(ValueError, match="same features"):
        model.predict([[0.0, 1.0]])
