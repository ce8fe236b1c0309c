import json
import re
import shutil

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from support import maf

from maf.serve import Classifier, evaluate
from maf.serve.metrics import score


def test_scores_equal_those_of_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    truth, predicted = random.integers(4, size=(2, 300))
    got = score(tuple("abcd"), truth, predicted, np.full(300, 0.9))
    expected = np.array(metrics.precision_recall_fscore_support(truth, predicted)).T
    np.testing.assert_allclose([list(vars(each).values()) for each in got.classes.values()], expected)
    assert got.confusion == metrics.confusion_matrix(truth, predicted).tolist()
    assert got.accuracy_interval == pytest.approx(
        binomtest(int((truth == predicted).sum()), 300).proportion_ci(method="wilson")
    )
    assert got.expected_calibration_error == pytest.approx(0.9 - got.accuracy)


def test_constant_predictor_is_in_plain_sight(run, tiles, tmp_path):
    for number in range(20):  # All are water, so the model says water for both classes.
        (folder := tmp_path / "data" / ("water" if number else "town")).mkdir(parents=True, exist_ok=True)
        shutil.copy(tiles / f"train/water/water-{number:04}.png", folder)
    printed = maf("eval", run, tmp_path / "data", "--out", tmp_path / "out").stdout
    assert "Accuracy 95.00%" in printed and "Balanced accuracy 50.00%" in printed
    assert json.loads((tmp_path / "out/metrics.json").read_text())["classes"]["town"]["recall"] == 0
    page = (tmp_path / "out/report.html").read_text()
    assert (
        "No image of town was recognised" in page and "<b>town</b> taken for water" in page and "yellow marks" in page
    )
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_run_and_export_score_alike_and_training_images_are_flagged(run, model, tiles, tmp_path):
    assert evaluate(run, tiles).confusion == evaluate(model, tiles).confusion
    assert "trained on 96 of these" in maf("eval", run, tiles / "train", "--out", tmp_path).stderr


def test_shipped_model_is_small_accurate_and_calibrated(real_data):
    classifier = Classifier("eurosat-rgb")
    scores = evaluate(classifier, real_data("eurosat-rgb"))
    assert scores.images == 5400 and scores.accuracy >= 0.986 and scores.expected_calibration_error < 0.02
    assert classifier.model.path.stat().st_size < 5e6 and "Level-1C" in classifier.card.notes
