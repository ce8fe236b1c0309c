import os
import tarfile

import numpy as np
import pytest
from support import ROOT, TINY, spectral_tile, write_tif

from maf.export import export
from maf.serve.backends import gpu_count
from maf.train import train
from maf.workflows.synthetic import draw_tiles

os.environ.setdefault("HF_HUB_OFFLINE", "1")


def pytest_configure(config):
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
        # Workers that each spin on every core would take many times as long.
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        import torch

        torch.set_num_threads(max(1, os.cpu_count() // workers))


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not gpu_count():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MAF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Unpacks an archive of public data, if the folder of them lies beside the checkout."""
    folder = tmp_path_factory.mktemp("real")

    def unpack(name):
        archive = ROOT.parent / "shared/data" / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"needs ../shared/data/{archive.name}")
        if not (folder / name).exists():
            with tarfile.open(archive) as file:
                file.extractall(folder, filter="data")
        return folder / name

    return unpack


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """Four classes of 32-px RGB tiles, in train/ and val/."""
    folder = tmp_path_factory.mktemp("tiles")
    draw_tiles(folder / "train", 24, 0)
    draw_tiles(folder / "val", 10, 1)
    return folder


@pytest.fixture(scope="session")
def run(tiles, tmp_path_factory):
    out = tmp_path_factory.mktemp("rgb") / "run"
    return train(tiles, out, image_size=32, maf_init="uniform", pixel_size=10, **TINY | {"epochs": 6}).folder


@pytest.fixture(scope="session")
def model(run):
    export(run, run.with_name("model.onnx"))
    return run.with_name("model.onnx")


@pytest.fixture(scope="session")
def spectral_tiles(tmp_path_factory):
    """Two classes of 13 unnamed uint16 bands, some band-interleaved and some pixel-interleaved."""
    folder, random = tmp_path_factory.mktemp("spectral"), np.random.default_rng(0)
    for label in ("dry", "wet"):
        for number in range(30):
            write_tif(
                folder / label / f"{number}.tif", spectral_tile(label, random), interleave=("band", "pixel")[number % 2]
            )
    return folder


@pytest.fixture(scope="session")
def spectral_model(spectral_tiles, tmp_path_factory):
    from support import SENTINEL

    out = tmp_path_factory.mktemp("bands")
    train(spectral_tiles, out / "run", image_size=16, band_names=SENTINEL, maf_init="uniform", **TINY | {"epochs": 6})
    export(out / "run", out / "model.onnx")
    return out / "model.onnx"
