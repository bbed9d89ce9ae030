import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import conformal
from conformal import ConformalWarning, DetectionCalibrator, plots

near_a_floor = pytest.mark.filterwarnings("ignore:With every detection kept")


def images(rng, n):
    """Crowded images are easier, some objects are never found, and some detections are false."""
    detections, truths = [], []
    for count in rng.choice([0, 1, 8], n, p=[0.1, 0.6, 0.3]):
        corners = np.c_[200 * np.arange(count), np.zeros(count)] + rng.uniform(0, 50, (count, 2))
        true = np.c_[corners, corners + rng.uniform(40, 90, (count, 2))]
        labels, is_found = rng.integers(3, size=count), rng.random(count) > 0.03
        boxes = true + rng.normal(0, 1 if count > 1 else 3, (count, 4))
        scores = rng.beta(4 if count > 1 else 2, 2, count)
        false = [[0, 500, 30, 530]] * rng.integers(2)
        found = {
            "boxes": np.reshape([*boxes[is_found], *false], (-1, 4)),
            "labels": np.array([*labels[is_found], *[0] * len(false)], int),
            "scores": np.r_[scores[is_found], rng.random(len(false))],
        }
        detections.append(found)
        truths.append({"boxes": true, "labels": labels})
    return detections, truths


def covered_shares(results, truths):
    def is_inside(box, label, result):
        pairs = zip(result["outer"], result["labels"], strict=True)
        return any(
            own == label and (o[:2] <= box[:2]).all() and (box[2:] <= o[2:]).all()
            for o, own in pairs
        )

    return [
        np.mean([is_inside(*pair, result) for pair in zip(t["boxes"], t["labels"], strict=True)])
        for result, t in zip(results, truths, strict=True)
        if len(t["labels"])
    ]


def test_the_promise_and_each_of_its_parts(rng):
    found = []
    for _ in range(60):
        calibrator = DetectionCalibrator(0.3).fit(*images(rng, 110))
        detections, truths = images(rng, 60)
        results = calibrator.predict(detections)
        endless = [r | {"outer": r["boxes"] + [-50, -50, 50, 50]} for r in results]
        bare = [r | {"outer": r["boxes"]} for r in results]
        found.append([np.mean(covered_shares(each, truths)) for each in (results, endless, bare)])
    (both, kept, no_margins), errors = np.mean(found, axis=0), 3.5 * np.std(found, axis=0) / 60**0.5
    assert 0.85 - errors[1] < kept < 0.85 + 0.02 + errors[1]
    # An object can be lost in both ways at once, which happens to about 0.15 x 0.15 of them.
    assert 0.7 - errors[0] < both < 0.7 + 0.15**2 + 0.04 + errors[0]
    assert no_margins < 0.3


@near_a_floor
def test_a_case_worked_by_hand():
    """Nine images of one object, so each of the two parts of alpha=0.4 may lose one."""
    truths = [{"boxes": [[0, 0, 100, 100 + i]], "labels": ["cat"]} for i in range(9)]
    detections = [
        {
            "boxes": [[0, 0, 100, 100], [0, 0, 100, 100 + i], [0, 0, 100, 100 + i]],
            "labels": ["cat", "cat", "dog"],
            "scores": [0.1 * (i + 1), 0.01, 1.0],
        }
        for i in range(9)
    ]
    nothing = {"boxes": [], "labels": [], "scores": []}
    calibrator = DetectionCalibrator(0.4, score="bbox_difference")
    calibrator.fit([*detections, detections[0]], [*truths, nothing])
    assert (calibrator.confidence_threshold_, calibrator.threshold_, calibrator.n_) == (0.2, 7, 9)
    empty, result = calibrator.predict([nothing, detections[1] | {"name": "abc"}])
    assert empty == nothing | {"outer": []}
    assert (result["labels"], result["name"]) == (["cat", "dog"], "abc")
    np.testing.assert_allclose(result["outer"], [[-7, -7, 107, 107], [-7, -7, 107, 108]])
    assert calibrator.predict([]) == []


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_formats_tensors_and_files_give_the_same(box_format, rng, tmp_path):
    def changed(boxes):
        size = boxes[:, 2:] - boxes[:, :2]
        return np.c_[boxes[:, :2] + size / 2 * (box_format == "cxcywh"), size]

    detections, truths = images(rng, 100)
    expected = DetectionCalibrator(0.3).fit(detections, truths).predict(detections)
    tensors, truths = (
        [{k: torch.tensor(changed(v) if k == "boxes" else v) for k, v in d.items()} for d in side]
        for side in (detections, truths)
    )
    DetectionCalibrator(0.3, box_format=box_format).fit(tensors, truths).save(tmp_path / "saved")
    for found, plain in zip(
        conformal.load(tmp_path / "saved").predict(tensors), expected, strict=True
    ):
        assert all(isinstance(value, torch.Tensor) for value in found.values())
        np.testing.assert_allclose(found["outer"], changed(plain["outer"]))
        np.testing.assert_array_equal(found["scores"], plain["scores"])
    with pytest.raises(ValueError, match="Is box_format right"):
        DetectionCalibrator(0.3).fit(tensors, truths)


@near_a_floor
def test_an_alpha_out_of_reach_names_one_within(rng):
    detections, truths = images(rng, 100)
    with pytest.raises(ValueError, match="With every detection kept") as error:
        DetectionCalibrator(0.02).fit(detections, truths)
    words = str(error.value).replace(". Or", " ").replace("missed=", "").split()
    missed, alpha = float(words[words.index("needs") + 1]), float(words[words.index("least") + 1])
    assert np.isfinite(DetectionCalibrator(alpha, missed=missed).fit(detections, truths).threshold_)
    with pytest.raises(ValueError, match="With every detection kept"):
        DetectionCalibrator(alpha, missed=missed - 0.002).fit(detections, truths)
    with pytest.warns(
        ConformalWarning, match="leaves 0.001 for the box margins.*999 calibration images"
    ):
        DetectionCalibrator(missed + 0.001, missed=missed).fit(detections, truths)
    with pytest.raises(ValueError, match="named alike"):
        DetectionCalibrator().fit(detections, [t | {"labels": t["labels"] + 5} for t in truths])


def test_kept_and_outer_boxes_are_drawn(rng):
    detections, truths = images(rng, 100)
    results = DetectionCalibrator(0.3).fit(detections, truths).predict(detections)
    at = int(np.argmax([len(result["outer"]) for result in results]))
    ax = plots.boxes(results[at], truths[at], ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == [
        "outer",
        "kept",
        "true",
    ]
    assert len(ax.patches) == 2 * len(results[at]["outer"]) + len(truths[at]["boxes"])
    assert ax.patches[0].get_xy() == tuple(results[at]["outer"][0, :2])


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_a_perfect_detector_keeps_its_objects_and_its_image_size(box_format, rng):
    boxes = rng.uniform(20, 90, (100, 2, 4))
    images = [{"boxes": b, "labels": [1, 2], "scores": [0.9, 0.9], "size": (4, 6)} for b in boxes]
    calibrator = DetectionCalibrator(box_format=box_format).fit(images, images)
    outer = np.array([image["outer"] for image in calibrator.predict(images)])
    back = 0.5 * (box_format == "cxcywh")
    for side in -1, 1:
        ends = [b[..., :2] + ((side > 0) - back) * b[..., 2:] for b in (outer, boxes)]
        assert (side * ends[0] >= side * ends[1]).all()
    (result,) = calibrator.predict([images[0] | {"scores": [0.9, 0.1]}])
    assert (result["labels"], result["size"]) == ([1], (4, 6))


@near_a_floor
def test_an_overlap_of_exactly_iou_is_a_match():
    truths = [{"boxes": [[0, 0, 4, 4]], "labels": [0]}] * 19
    found = [{"boxes": [[0, 0, 4, 2]], "labels": [0], "scores": [0.7]}] * 19
    calibrator = DetectionCalibrator(iou=0.5).fit(found, truths)
    assert (calibrator.confidence_threshold_, calibrator.threshold_) == (0.7, 1)
    with pytest.raises(ValueError, match=r"misses 100\.0%"):
        DetectionCalibrator(iou=0.501).fit(found, truths)
