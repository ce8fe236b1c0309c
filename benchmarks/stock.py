"""The peers: files to a CSV, as each tool's tutorial would have it. python benchmarks/stock.py KIND MODEL FOLDER OUT

Each runtime has its default settings, and gets batches of 4 from Pillow.
"""

import csv
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import maf.core  # noqa: F401  (turns the runtimes' telemetry off)
from maf.core.stored import open_model

os.environ["NNCF_CI"] = "1"
BATCH = 4


def plain_body(run: Path) -> Callable:
    """The run's network with MAF as the formula is written, and nothing folded."""
    import torch

    from maf.models.branches import plain
    from maf.models.checkpoints import read_tensors
    from maf.models.network import build, with_sites

    class Plain(torch.nn.Module):
        def __init__(self, _: str, site: torch.nn.Module) -> None:
            super().__init__()
            self.weights, self.names = site.weights, site.activations

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return plain(x, self.weights, self.names)

    model = open_model(run)
    network = build(replace(model.card, outputs={}))  # Its body then gives the logits alone.
    network.load_state_dict(read_tensors(model.path), strict=False)
    return with_sites(network, Plain).body


def loader(run: Path) -> Callable[[Path], np.ndarray]:
    inputs = open_model(run).card.inputs
    mean, std = np.array([(band.mean, band.std) for band in inputs.bands], np.float32).T[..., None, None]

    def load(path: Path) -> np.ndarray:
        if len(mean) > 3:
            import rasterio

            with rasterio.open(path) as dataset:
                return (dataset.read().astype(np.float32) - mean) / std
        image = Image.open(path).convert("RGB").resize((inputs.size,) * 2, Image.Resampling.BILINEAR)
        return (np.asarray(image, np.float32).transpose(2, 0, 1) - mean) / std

    return load


def prepare(kind: str, run: Path, paths: list[Path]) -> None:
    """Write stock.onnx into the run; or NNCF's INT8 of it, by its defaults or tuned."""
    load = loader(run)
    if kind == "export":
        import torch

        example = torch.from_numpy(np.stack([load(path) for path in paths[:2]]))
        torch.onnx.export(
            plain_body(run), (example,), run / "stock.onnx", dynamic_shapes=({0: "batch"},), verbose=False
        )
        return
    import nncf
    import openvino

    graph, settings = openvino.Core().read_model(run / "stock.onnx"), {}
    if kind == "make-nncf-tuned":  # With a quantiser before the max-pool, as by default, OpenVINO's answers are wrong.
        ignored = nncf.IgnoredScope(names=inside_maf(graph), types=["MaxPool"])
        settings = {"preset": nncf.QuantizationPreset.MIXED, "ignored_scope": ignored}
    sample = nncf.Dataset(paths[:: max(1, len(paths) // 100)], lambda path: load(path)[None])
    openvino.save_model(nncf.quantize(graph, sample, **settings), run / f"{kind.removeprefix('make-')}.xml", False)


def inside_maf(graph: Any) -> list[str]:
    """The products of each blend, and the sums of those."""
    inside = []
    for node in graph.get_ordered_ops():
        kind, sources = node.get_type_name(), {each.get_node().get_friendly_name() for each in node.input_values()}
        if kind in ("Multiply", "Sigmoid", "Mish") or (kind == "Add" and sources <= set(inside)):
            inside.append(node.get_friendly_name())
    return inside


def runtime(kind: str, run: Path) -> Callable[[np.ndarray], np.ndarray]:
    if kind == "eager":
        import torch

        body = plain_body(run)
        return torch.inference_mode()(lambda x: body(torch.from_numpy(x)).numpy())
    if kind == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(run / "stock.onnx", providers=["CPUExecutionProvider"])
        return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]
    import openvino

    # Its default is bfloat16 where the processor has that. The FP32 row must be FP32; the INT8 row keeps the default.
    int8 = kind.startswith("nncf")
    settings = {} if int8 else {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(run / (f"{kind}.xml" if int8 else "stock.onnx"), "CPU", settings)
    return lambda x: compiled(x)[0]


def main(kind: str, run: Path, folder: Path, out: Path) -> None:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    if kind.startswith(("export", "make-")):
        return prepare(kind, run, paths)
    load, network, classes = loader(run), runtime(kind, run), open_model(run).card.classes
    with open(out, "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "label"])
        for start in range(0, len(paths), BATCH):
            batch = paths[start : start + BATCH]
            rows.writerows(
                zip(batch, (classes[at] for at in network(np.stack([load(p) for p in batch])).argmax(1)), strict=True)
            )


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
