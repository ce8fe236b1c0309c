"""What a release stored keeps opening. The files in stored/ are never made again: a new format adds a folder."""

from pathlib import Path

import numpy as np
import pytest

from maf.export import check
from maf.serve import Classifier, probes


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def test_stored_run_and_export_give_the_answers_that_they_gave(folder):
    answers = Classifier(folder / "model.onnx").card.checks["probes"]
    run = Classifier(folder, device="cpu")
    np.testing.assert_allclose(run.backend().run(probes.probes(run.card.inputs)), answers, atol=1e-4)
    assert max(check(folder / "model.onnx").values()) < 1e-4
