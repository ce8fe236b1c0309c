"""Data that does not fit the model is refused with its remedy, and the remedy gives the clean result."""

import numpy as np
import pytest
from support import SENTINEL, TINY, maf, rows, scores, spectral_tile, write_tif

from maf.imagery.sources import FileSource
from maf.serve import Classifier
from maf.train import train

TILES = [spectral_tile(label, np.random.default_rng(seed)) for seed, label in enumerate(["dry", "wet"] * 3)]
USUAL_ORDER = [0, 1, 2, 3, 4, 5, 6, 7, 12, 8, 9, 10, 11]


@pytest.fixture
def classify(spectral_model, tmp_path):
    def run(change=lambda tile: tile, *flags, status=0, **tags):
        for number, tile in enumerate(TILES):
            write_tif(tmp_path / f"{number}.tif", change(tile), **tags)
        return maf("infer", spectral_model, tmp_path, "--probabilities", *flags, status=status)

    return run


def test_cue_in_band_eleven_is_learnt(classify):
    assert [row["label"] for row in rows(classify())] == ["dry", "wet"] * 3


@pytest.mark.parametrize("change", [lambda t: (t / 10_000).astype(np.float32), lambda t: (t / 16).astype(np.uint8)])
def test_another_range_is_refused_naming_both(classify, change):
    message = classify(change, status=1).stderr
    assert "values of" in message and "trained on uint16" in message and "--scale" in message


def test_scale_gives_the_clean_result(classify):
    rescaled = classify(lambda tile: (tile / 10_000).astype(np.float32), "--scale", 10_000)
    np.testing.assert_allclose(scores(rescaled), scores(classify()), atol=1e-4)


def test_offset_is_never_guessed_and_is_applied_once(classify):
    clean, shifted = scores(classify()), lambda tile: tile + 1000
    assert "shifted by about +1000" in classify(shifted, status=1).stderr
    assert len(rows(classify(shifted, "--skip-checks"))) == 6
    np.testing.assert_allclose(scores(classify(shifted, "--offset", -1000)), clean, atol=1e-5)
    np.testing.assert_allclose(scores(classify(shifted, scaling=(1, -1000))), clean, atol=1e-5)
    np.testing.assert_allclose(scores(classify(shifted, "--offset", -1000, scaling=(1, -1000))), clean, atol=1e-5)


def test_bands_in_another_order_are_matched_by_name_or_refused(classify):
    clean, usual, names = scores(classify()), lambda tile: tile[..., USUAL_ORDER], [SENTINEL[at] for at in USUAL_ORDER]
    message = classify(usual, status=1).stderr
    assert "B09, B10, B11, B12, B8A do not fit" in message and "--bands 1,2,3,4,5,6,7,8,10,11,12,13,9" in message
    np.testing.assert_allclose(scores(classify(usual, names=[name.replace("B0", "B") for name in names])), clean)
    np.testing.assert_allclose(scores(classify(usual, "--band-names", ",".join(names))), clean)
    np.testing.assert_allclose(scores(classify(usual, "--bands", "1,2,3,4,5,6,7,8,10,11,12,13,9")), clean)


def test_another_band_count_or_pixel_size_is_refused(classify):
    assert "has 12 bands, and the model takes 13" in classify(lambda tile: tile[..., :12], status=1).stderr
    assert "pixels of 30 m" in classify(size=30, status=1).stderr


def test_stray_file_is_named_and_the_job_goes_on(classify, tmp_path):
    write_tif(tmp_path / "stray.tif", TILES[0][..., :12])
    write_tif(tmp_path / "unit.tif", (TILES[0] / 10_000).astype(np.float32))
    assert [bool(row["error"]) for row in rows(classify(status=3))] == [False] * 6 + [True] * 2


@pytest.mark.parametrize("bands", [None, "4,3,2,8"])
def test_real_tiles_of_one_class_pass_and_shifted_ones_do_not(bands, real_data, tmp_path):
    data = real_data("eurosat-ms")
    run = train(
        data, tmp_path / "run", report=False, image_size=16, bands=bands, val_fraction=0.5, **TINY | {"epochs": 1}
    )
    for folder in (path for path in data.iterdir() if path.is_dir()):
        paths = [FileSource(path) for path in sorted(folder.iterdir())]
        preprocessor = Classifier(run.folder).preprocessor
        for sample in (paths, *([path] for path in paths)):
            preprocessor.check_sources(sample)
        with pytest.raises(Exception, match="shifted"):
            Classifier(run.folder, offset=1000).preprocessor.check_sources(paths)
