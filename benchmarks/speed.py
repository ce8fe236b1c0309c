"""Time the product, and write the performance page's tables: python benchmarks/speed.py DATA WORK [SECTION...]

DATA holds eurosat-rgb and eurosat-ms, unpacked. WORK needs 14 GB. Run it on a quiet machine.
"""

import csv
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import charts
from material import Material
from page import DOCS, write_table
from stopwatch import BIN, Timing, timed

from maf.core.machine import usable_cores
from maf.core.stored import open_model

HERE = Path(__file__).parent
MADE = Material(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
OUT = MADE.work / "results.csv"
PROCESSOR = Path("/proc/cpuinfo").read_text()
BEYOND_AVX2 = [name for name in ("avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16") if f" {name} " in PROCESSOR]
SIDE, SMALL_SIDE = 10_980, 3472
Entries = dict[str, Callable[[], Timing]]


class Result(NamedTuple):
    rate: float
    mebibytes: float
    accuracy: float


def ours(model: object, source: Path, *flags: object) -> Timing:
    return timed(BIN / "maf-infer", model, source, "--out", OUT, "--overwrite", "--device", "cpu", *flags)


def mapped(model: object, source: object, *flags: object) -> Timing:
    flags = "--map", MADE.work / "map.tif", "--overwrite", "--device", "cpu", *flags
    return timed(BIN / "maf-infer", model, source, *flags)


def stock(kind: str, name: str, folder: Path) -> Timing:
    return timed(sys.executable, HERE / "stock.py", kind, MADE.stock_run(name, kind), folder, OUT)


def part(*arguments: object) -> Timing:
    return timed(sys.executable, HERE / "parts.py", *arguments)


def rate_of(*arguments: object) -> float:
    return float(part(*arguments).printed)


def race(count: int, entries: Entries, repeats: int = 2) -> dict[str, Result]:
    """Entries take turns, and the best time of each stands."""
    best: dict[str, Result] = {}
    for name, entry in list(entries.items()) * repeats:
        timing = entry()
        with open(OUT) as file:
            right = [row["label"] == Path(row["path"]).parent.name for row in csv.DictReader(file)]
        result = Result(count / timing.seconds, timing.mebibytes, sum(right) / len(right))
        best[name] = max(best.get(name, result), result)
    return best


def instruction_sets() -> Iterator[str]:
    """Where the processor has more than AVX2, what is timed in the loop's second turn has OpenVINO held to that."""
    yield ""
    if BEYOND_AVX2:
        with mock.patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2"):
            yield ", held to AVX2"


def method() -> None:
    name = re.findall(r"model name\s*: (.*)", PROCESSOR)[0]
    instructions = ", ".join(["AVX2", *BEYOND_AVX2]) if BEYOND_AVX2 else "AVX2, with no VNNI, AVX-512 or bfloat16"
    packages = ", ".join(f"{each} {version(each)}" for each in ("torch", "onnxruntime-gpu", "openvino", "nncf"))
    write_table(
        "Method",
        ["Processor", "Instructions", "Libraries"],
        [[f"{name}, {usable_cores()} cores", instructions, packages]],
    )


def peers() -> None:
    few, many, rows = MADE.folder("jpeg", 600), MADE.folder("jpeg", 5400), []
    peer = {
        "stock OpenVINO": "openvino",
        "stock OpenVINO, NNCF INT8": "nncf",
        "OpenVINO, tuned NNCF INT8": "nncf-tuned",
    }
    entries: Entries = {name: partial(stock, kind, "resnet50", few) for name, kind in peer.items()}
    entries |= {f"maf-infer, {p.upper()}": partial(ours, MADE.model("resnet50", p), few) for p in ("fp32", "int8")}
    slow = {"eager PyTorch": "eager", "stock ONNX Runtime": "onnxruntime"}
    shipped: Entries = {"`eurosat-rgb`": partial(ours, "eurosat-rgb", many)}
    shipped["`eurosat-rgb`, FP32"] = partial(ours, "eurosat-rgb", many, "--precision", "fp32")
    shipped["`eurosat-rgb`, FP32 on ONNX Runtime"] = partial(ours, "eurosat-rgb", many, "--backend", "onnxruntime")
    for held in instruction_sets():
        results = (
            {} if held else race(600, {name: partial(stock, kind, "resnet50", few) for name, kind in slow.items()}, 1)
        )
        results |= race(600, entries) | race(5400, shipped)
        for name, (rate, mebibytes, accuracy) in results.items():
            ratios = (f"{rate / results[other].rate:.3g}" for other in peer)
            rows.append([name + held, f"{rate:,.1f}", f"{accuracy:.2%}", f"{mebibytes:,.0f}", *ratios])
    header = ["Pipeline", "Tiles a second", "Right", "MiB", "× stock FP32", "× stock INT8", "× tuned INT8"]
    write_table("Against the peers", header, rows)
    (DOCS / "images/peers.png").write_bytes(charts.peers())


def networks() -> None:
    rows = []
    for held in instruction_sets():
        for name, count in {"resnet18": 5400, "resnet50": 300, "densenet121": 300}.items():
            folder, shares = MADE.folder("jpeg", count), []
            for precision in ("fp32", "int8"):
                forms = {"MAF": MADE.model(name, precision), "ReLU": MADE.with_relu(name, precision)}
                results = race(count, {form: partial(ours, model, folder) for form, model in forms.items()})
                shares.append(f"{results['MAF'].rate / results['ReLU'].rate:.0%}")
            card = open_model(MADE.model(name, "int8")).card
            gate, layers = card.checks["gate"], card.approximations[0].partition(" layers")[0]
            lost = f"{gate['lost']:.2f} of {gate['fp32_accuracy']:.1%}"
            rows.append([f"`{name}`, {card.inputs.size} px{held}", *shares, layers, lost, f"{gate['agreement']:.2%}"])
    write_table("What MAF costs", ["Network", "FP32", "INT8", "Layers in INT8", "Points lost", "Labels kept"], rows)


def training() -> None:
    rows = []
    for name, batch in (("resnet18", 64), ("resnet50", 8)):
        for precision in ("fp32", "mixed") if "avx512_bf16" in BEYOND_AVX2 else ("fp32",):
            measured = json.loads(part("step", MADE.run(name), batch, precision).printed)
            rows.append([f"`{name}`, {'FP32' if precision == 'fp32' else 'bfloat16'}", *measured.values()])
    write_table("A training step", ["Network", *measured], rows)


def surface() -> None:
    model, rows = MADE.model("resnet18"), []
    inputs = {
        "One JPEG": ("jpeg", 1),
        "5,400 JPEG tiles": ("jpeg", 5400),
        "5,400 PNG tiles": ("png", 5400),
        "60 photos of 16 megapixels": ("photo", 60),
        "5,400 TIFF tiles of 13 bands": ("tiff", 5400),
    }
    for title, (kind, count) in inputs.items():
        name, folder = "13-bands" if kind == "tiff" else "resnet18", MADE.folder(kind, count)
        entries = {"ours": partial(ours, MADE.model(name), folder), "stock": partial(stock, "openvino", name, folder)}
        command, peer = race(count, entries, 5 if count == 1 else 1).values()
        rates = command.rate, rate_of("files", MADE.model(name), folder), peer.rate
        limit = f"{rate_of('backend', MADE.model(name), 1000):,.0f}/s" if count > 1000 else ""
        shown = (f"{1000 / rate:,.0f} ms" if count == 1 else f"{rate:,.0f}/s" for rate in rates)
        rows.append([title, *shown, limit, f"{command.mebibytes:,.0f}"])
    rows.append(["One array", "", f"{1000 / rate_of('arrays', model, 1):.1f} ms", "", "", ""])
    rows.append(["1,000 arrays", "", f"{rate_of('arrays', model, 1000):,.0f}/s", "", "", ""])
    report = MADE.folder("jpeg", 5400), "--out", MADE.work / "report", "--overwrite"
    others = {
        "`maf-eval` on 5,400 tiles": timed(BIN / "maf-eval", model, *report),
        "`--help`": min(timed(BIN / "maf-infer", "--help") for _ in range(3)),
    }
    rows += [[title, f"{each.seconds:.2f} s", "", "", "", f"{each.mebibytes:.0f}"] for title, each in others.items()]
    write_table("Each input", ["Input", "Command", "Python", "Stock OpenVINO", "The backend alone", "MiB"], rows)


def exports() -> None:
    ours = BIN / "maf-export", MADE.run("resnet50"), "--out", MADE.work / "timed.onnx", "--overwrite"
    timings = {
        "Stock, with no check": stock("export", "resnet50", MADE.folder("jpeg", 600)),
        "FP32, with parity on three backends": timed(*ours),
        "INT8, with calibration and the gate": timed(*ours, "--precision", "int8", "--data", MADE.data / "eurosat-rgb"),
    }
    rows = [[title, f"{each.seconds:.0f} s", f"{each.mebibytes:,.0f}"] for title, each in timings.items()]
    write_table("Export", ["ResNet-50", "Time", "MiB"], rows)


def scenes() -> None:
    model, rows = MADE.model("13-bands"), []
    for storage in ("tiled", "striped", "compressed"):
        small, large = (mapped(model, MADE.scene(side, storage)) for side in (SMALL_SIDE, SIDE))
        rate, limit = (-(-SIDE // 64)) ** 2 / large.seconds, rate_of("backend", model, 1000)
        memory = (f"{each.mebibytes:.0f}" for each in (large, small))
        rows.append([storage.capitalize(), f"{rate:,.0f}", f"{rate / limit:.0%}", *memory])
    header = ["Storage", "Windows a second", "Of the backend alone", "MiB", "MiB at a tenth of the area"]
    write_table("Scenes", header, rows)


def product() -> None:
    folder = MADE.jpeg_2000_product(SIDE)
    decoding, mapping = part("decode", folder), mapped("sentinel-2", folder)
    times = f"{mapping.seconds:.1f} s", f"{decoding.seconds:.1f} s", f"{decoding.seconds / mapping.seconds:.0%}"
    header = ["`sentinel-2` maps it in", "GDAL alone decodes it in", "Share of that rate", "MiB"]
    write_table("A Sentinel-2 product", header, [[*times, f"{mapping.mebibytes:.0f}"]])


def remote() -> None:
    """From a server in this process, which shares the cores."""
    sys.path.append(str(HERE.parent / "tests"))
    from servers import RangeServer

    item, tiles = MADE.product(SIDE), MADE.folder("jpeg", 5400)
    on_disk = mapped("eurosat-rgb", item / "item.json"), None, ours("eurosat-rgb", tiles)
    with RangeServer(MADE.work) as server:
        url, total = f"{server.url}/{item.name}", sum(path.stat().st_size for path in item.iterdir())
        names = (f"{server.url}/{path.relative_to(MADE.work)}" for path in sorted(tiles.rglob("*.jpg")))
        (listing := MADE.work / "urls.txt").write_text("\n".join(names))
        fetched = [
            (
                mapped("eurosat-rgb", f"{url}/item.json"),
                part("vsicurl", "eurosat-rgb", url),
                ours("eurosat-rgb", listing),
            )
            for server.latency in (0, 0.05)
        ]
        server.sent.clear()
        area = mapped("eurosat-rgb", f"{url}/item.json", "--mask", item / "area.geojson")
        share = server.sent.total() / total
    titles = "The item", "The item, through `/vsicurl`", "The tiles"
    rows = [
        [title, *(f"{each.seconds:.1f} s" if each else "" for each in timings), f"{timings[-1].mebibytes:.0f}"]
        for title, *timings in zip(titles, on_disk, *fetched, strict=True)
    ]
    rows.append(
        [f"3% of its area, for {share:.1%} of its bytes", "", "", f"{area.seconds:.1f} s", f"{area.mebibytes:.0f}"]
    )
    write_table("Remote scenes", ["", "On disk", "No latency", "50 ms", "MiB"], rows)


def big_jobs() -> None:
    """With a tiny network or none, where it is the job's own memory and pace that are in question."""
    from distributed import LocalCluster

    tiny, model, rows = HERE.parent / "tests/stored/format-1/model.onnx", MADE.model("resnet18"), []

    def add(title: str, model: Path, count: int, *flags: object) -> None:
        timing = ours(model, MADE.folder("jpeg", count), *flags)
        rows.append([f"{count:,} files, {title}", f"{count / timing.seconds:,.0f}", f"{timing.mebibytes:.0f}"])

    for threads, cores in ((1, "one core"), (2, "two cores")):
        rate = rate_of("reading", model, MADE.folder("jpeg", 50_000), threads)
        rows.append([f"50,000 files, no model, {cores}", f"{rate:,.0f}", ""])
    for count in (50_000, 10**6):
        add("a tiny network", tiny, count)
    add("ResNet-18", model, 5400)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        add("ResNet-18 on two Dask workers", model, 5400, "--scheduler", local.scheduler_address)
    write_table("Big jobs", ["Job", "Files a second", "MiB"], rows)


if __name__ == "__main__":
    for section in (method, peers, networks, surface, scenes, product, remote, training, big_jobs, exports):
        if section.__name__ in (sys.argv[3:] or [section.__name__]):
            section()
