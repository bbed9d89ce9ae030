"""Detections and truths as detectors and data sets give them."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import conformal
from conformal import ConformalWarning, DetectionCalibrator
from conformal._inputs.objects import Objects
from conformal.calibrators._detection import matching

CORNERS = ["x1", "y1", "x2", "y2"]
THREE = {"boxes": [[0, 0, 9, 9]] * 3, "labels": [7, 8, 9], "scores": [0.99, 1e-4, 0.99]}


def images(rng, counts=(2, 3, 4) * 30, extent=500):
    detections, truths = [], []
    for count in counts:
        corner, labels = rng.uniform(0, extent, (count, 2)), rng.integers(2, size=count)
        boxes = np.c_[corner, corner + np.array([80, 50])]
        truths.append({"boxes": boxes, "labels": labels})
        noisy = boxes + rng.normal(0, 1, boxes.shape)
        detections.append({"boxes": noisy, "labels": labels, "scores": rng.random(count)})
    return detections, truths


def findings(detections, truths, **options):
    calibrator = DetectionCalibrator(0.2, **options).fit(detections, truths)
    measured = calibrator.evaluate(detections, truths).measured
    return pytest.approx([calibrator.confidence_threshold_, calibrator.threshold_, measured])


@pytest.mark.parametrize("flag", ["iscrowd", "difficult"])
def test_coco_s_and_hugging_face_s_truths(flag, rng):
    detections, truths = images(rng)
    marked = []
    for truth in truths:
        boxes = np.r_[[[0, 0, 600, 600]], truth["boxes"]]
        boxes[:, 2:] -= boxes[:, :2]
        labels = np.r_[0, truth["labels"]]
        marked.append({"boxes": boxes, "class_labels": labels, flag: torch.arange(len(boxes)) < 1})
    expected = findings(detections, truths).expected
    assert findings(detections, marked, true_box_format="xywh") == expected
    assert findings(detections, [truth | {flag: [0] * 9} for truth in truths]) == expected
    as_text = [truth | {flag: [str(int(each)) for each in truth[flag]]} for truth in marked]
    assert findings(detections, as_text, true_box_format="xywh") == expected
    assert findings(detections, [truth | {flag: True} for truth in truths]) == expected
    with pytest.raises(ValueError, match="true_box_format"):
        findings(detections, marked)
    with pytest.raises(ValueError, match="shares of the image"):
        findings(detections, [truth | {"boxes": truth["boxes"] / 600} for truth in truths])


def test_an_inverted_box_matters_only_if_it_would_be_kept(rng):
    detections, truths = images(rng)

    def with_box(score):
        extra = {"boxes": [[30, 10, 29.9, 50]], "labels": [0], "scores": [score]}
        return [{key: np.r_[detections[0][key], extra[key]] for key in extra}, *detections[1:]]

    assert findings(with_box(1e-4), truths) == findings(detections, truths).expected
    calibrator = DetectionCalibrator(0.2).fit(detections, truths)
    for call in calibrator.predict, lambda found: calibrator.fit(found, truths):
        with pytest.raises(ValueError, match=r"detections\[0\].*negative width"):
            call(with_box(0.99))


def test_box_columns_are_held_to_their_names(rng, tmp_path):
    def framed(side, order):
        return [i | {"boxes": pd.DataFrame(i["boxes"], columns=CORNERS)[order]} for i in side]

    (detections, truths), moved = images(rng), ["y1", "x1", "y2", "x2"]
    plain, named = DetectionCalibrator(0.2).fit(detections, truths), DetectionCalibrator(0.2)
    named.fit(framed(detections, CORNERS), framed(truths, moved)).save(tmp_path / "saved")
    (found,) = conformal.load(tmp_path / "saved").predict(framed(detections[:1], moved))
    np.testing.assert_array_equal(found["outer"], plain.predict(detections[:1])[0]["outer"])


@pytest.mark.parametrize(
    ("then", "now"),
    [("share", "percent"), ("percent", "share"), ("share", "logit"), ("logit", "share")],
)
def test_confidences_on_another_scale(then, now, rng):
    scales = {
        "share": lambda p: p,
        "percent": lambda p: 100 * p,
        "logit": lambda p: np.log(p / (1 - p)),
    }

    def on(scale, found):
        return [image | {"scores": scales[scale](image["scores"])} for image in found]

    (detections, truths), new = images(rng), images(rng)[0]
    calibrator = DetectionCalibrator(0.2).fit(on(then, detections), truths)
    for image in on(then, new):
        calibrator.predict([image])
    with pytest.warns(ConformalWarning, match="On another scale"):
        calibrator.predict(on(now, new[:5]))


@pytest.mark.parametrize(
    ("key", "message"), [("scores", "another scale"), ("boxes", "like pixels")]
)
def test_scores_or_boxes_that_shrink(key, message, rng):
    detections, truths = images(rng)
    with pytest.warns(ConformalWarning, match=message):
        DetectionCalibrator(0.2).fit(detections, truths).predict(
            [image | {key: image[key] / 600} for image in detections[:10]]
        )


def test_fit_learns_which_keys_follow_the_detections(rng, tmp_path):
    def with_keys(image):
        places = list(range(len(image["scores"])))
        return image | {"size": places, "tags": tuple(places), "mean": np.array([1, 2, 3])}

    detections, truths = images(rng)
    DetectionCalibrator(0.2).fit(list(map(with_keys, detections)), truths).save(tmp_path / "saved")
    calibrator = conformal.load(tmp_path / "saved")
    (kept,) = calibrator.predict([with_keys(THREE)])
    assert (kept["size"], kept["tags"], kept["mean"].tolist()) == ([0, 2], (0, 2), [1, 2, 3])
    with pytest.warns(ConformalWarning, match="'size' had an item for each detection"):
        calibrator.predict([THREE | {"size": [1]}])


def test_keys_that_fit_never_saw(rng):
    calibrator = DetectionCalibrator(0.2).fit(*images(rng))
    whole = {"image": torch.zeros(3, 8, 8), "view": np.zeros((3, 8, 3), "uint8"), "pad": (0, 1, 2)}
    whole["orig_size"] = whole["resized_shape"] = np.array([4, 5, 6])
    filtered = {
        "masks": torch.zeros(3, 8, 8),
        "box_size": np.ones(3),
        "track": pl.Series([1, 2, 3]),
    }
    filtered |= {"labels": pa.array([7, 8, 9]), "scores": tuple(THREE["scores"])}
    (kept,) = calibrator.predict([THREE | whole | filtered])
    assert all(kept[key] is value for key, value in whole.items())
    assert all(len(kept[key]) == 2 and type(kept[key]) is type(filtered[key]) for key in filtered)
    with pytest.warns(ConformalWarning, match="'names' was not there at fit"):
        assert calibrator.predict([THREE | {"names": list("abc")}])[0]["names"] == ["a", "c"]


@pytest.mark.parametrize("iou", [0.05, 0.5, 1])
def test_the_search_finds_what_all_pairs_do(iou, rng, monkeypatch):
    def objects():
        corner = rng.integers(12, size=(300, 2))
        boxes = 1e6 + np.c_[corner, corner + 2 ** rng.integers(5, size=(300, 2))]
        return Objects(boxes, rng.integers(2, size=300).astype(object), "float64")

    def work():
        return [*matching.match(true, found, sureness, iou), matching.lie_within(true, outer)]

    true, found, outer, sureness = objects(), objects(), objects(), rng.random(300).round(1)
    outer.boxes[0], outer.labels[0] = np.array([-1, -1, 1, 1]) * np.inf, 0
    searched = work()
    monkeypatch.setattr(matching, "_FEW_PAIRS", np.inf)
    np.testing.assert_equal(searched, work())
    assert np.isfinite(searched[2]).any()
    assert not searched[-1].all()


def test_a_large_tile_needs_no_table_of_all_pairs(rng):
    detections, truths = images(rng, [3] * 40 + [5000], 30_000)
    findings(detections[:40], truths[:40])  # the imports take memory too
    tracemalloc.start()
    try:
        findings(detections, truths)
        assert tracemalloc.get_traced_memory()[1] < 5000**2
    finally:
        tracemalloc.stop()
