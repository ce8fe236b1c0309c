"""The whole path on drawn data, with no download: train, export, classify, map."""

from pathlib import Path

from ..core.console import log
from ..core.errors import MafError
from ..core.files import PathLike, write
from ..core.tasks.scores import Scores
from ..export.exporting import export
from ..serve.api import evaluate, infer, map_scenes
from ..serve.classifier import Classifier
from ..serve.mapping import Map
from ..train.run import train
from . import synthetic
from .options import DemoOptions

_NOTICE = "SYNTHETIC.txt"


def demo(out: PathLike = DemoOptions.out, overwrite: bool = False) -> tuple[Scores, Map]:
    """Write everything into the folder `out`. Returns the scores on unseen tiles, and the map."""
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())) and not (overwrite and (out / _NOTICE).exists()):
        remedy = ", or pass --overwrite to run the demo again" if (out / _NOTICE).exists() else ""
        raise MafError(f"{out} is not empty. Choose another --out{remedy}.")
    write(out / _NOTICE, "The tiles and the scene here are synthetic: maf-demo drew them.\n")

    log.info("1. Drawing synthetic tiles and a synthetic scene.")
    for seed, (split, each) in enumerate({"train": 100, "val": 20, "test": 25}.items()):
        synthetic.draw_tiles(out / "tiles" / split, each, seed)
    synthetic.draw_scene(out / "scene.tif", seed=3)
    log.info("2. maf-train tiles --out run --weights none --stages 2 --image-size 32 --epochs 5")
    train(out / "tiles", out / "run", weights="none", stages=2, image_size=32, epochs=5, overwrite=overwrite)
    log.info("3. maf-export run --to onnx --out model.onnx")
    card = export(out / "run", out / "model.onnx", overwrite=overwrite)
    log.info(f"Parity passed within {max(card.checks['parity'].values()):.1e}.")
    classifier = Classifier(out / "model.onnx")
    log.info("4. maf-infer model.onnx tiles/test --out results.csv")
    infer(classifier, out / "tiles/test", out / "results.csv", overwrite=overwrite)
    log.info("5. maf-infer model.onnx scene.tif --map map.tif")
    (drawn,) = map_scenes(classifier, out / "scene.tif", out / "map.tif", overwrite=overwrite)
    return evaluate(classifier, out / "tiles/test"), drawn
