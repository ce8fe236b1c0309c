"""The `maf-export` command."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..core.addresses import shown
from ..core.command import command
from ..core.errors import UsageError
from ..core.files import PathLike
from .options import ExportOptions

if TYPE_CHECKING:
    from ..core.card import Card


@command(
    "maf-export",
    ExportOptions.declared().values(),
    "  maf-export run --to onnx --out model.onnx\n"
    "  maf-export run --to tensorrt --precision fp16 --out model.engine\n"
    "  maf-export model.onnx --to triton --out repository\n"
    "  maf-export theirs.pth --model resnet50 --image-size 224 --classes classes.txt \\\n"
    "    --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --out model.onnx\n"
    "  maf-export --check model.onnx",
)
@click.argument("sources", nargs=-1, required=True, metavar="RUN|MODEL")
@click.option("--check", is_flag=True, help="Check an exported model on this machine; name its run too if it is here.")
def export_command(sources: tuple[str, ...], check: bool, **given: object) -> None:
    """Export a run folder, an ONNX file or a checkpoint, and prove that the result gives the same answers."""
    options = ExportOptions().updated(given)
    if check:
        _check([*sources, *filter(None, [options.out])], options)
        return
    if len(sources) != 1 or options.out is None:
        raise UsageError("Give one run or model, and the file to write with --out.")
    from .exporting import export_model

    card = export_model(sources[0], options.out, options)
    if options.to == "triton":
        print(f"Wrote {options.out}. Serve it with: tritonserver --model-repository {shlex.quote(str(options.out))}")
    else:
        _report(card, options.out)


def _check(paths: list[PathLike], options: ExportOptions) -> None:
    from ..runtime.shipped import find_model
    from .parity import check_model

    options.refuse(["max_batch"], "is for building an engine, and --check builds none.")
    options.refuse(options.foreign.changed(), "is for exporting a model from elsewhere. Leave out --check.")
    if len(paths) > 2:
        raise UsageError("--check takes one model, and optionally its run.")
    path, *run = sorted(paths, key=os.path.isdir)
    model = find_model(path)
    to, precision = "tensorrt" if model.kind == "engine" else "onnx", model.card.precision
    if options.to not in (None, to) or options.precision not in (None, precision):
        raise UsageError(
            f"{shown(path)} is for {to} in {precision}, and --check converts nothing. Leave out --to and --precision."
        )
    _print_parity(check_model(model, Path(run[0]) if run else None, options.checks))


def _print_parity(differences: dict[str, float]) -> None:
    for backend, difference in differences.items():
        print(f"Parity passed: {backend}, within {difference:.1e}.")


def _report(card: "Card", out: Path) -> None:
    _print_parity(card.checks.get("parity", {}))
    if gate := card.checks.get("gate"):
        rows = [
            ("", "FP32", card.precision.upper(), "{}"),
            ("accuracy", gate["fp32_accuracy"], gate["accuracy"], "{:.2%}"),
            ("agreement", 1, gate["agreement"], "{:.2%}"),
            ("size", card.checks["fp32_bytes"] / 1e6, out.stat().st_size / 1e6, "{:.2f} MB"),
            ("speed", gate.get("fp32_images_a_second"), gate.get("images_a_second"), "{:,.0f} images/s"),
        ]
        for name, before, after, form in filter(lambda row: row[2] is not None, rows):
            print(f"  {name:10}{'' if before is None else form.format(before):>18}{form.format(after):>18}")
        if "runtime" in gate:
            print(f"The speed is that of {gate['runtime']}, and another runtime may rank the two otherwise.")
        for approximation in card.approximations:
            print(f"Approximation: {approximation}.")
        print(f"Gate passed: {gate['summary']}")
    if card.engine:
        print(f"The engine loads in {card.engine['flavour']} {card.engine['version']}, with {out.name}.json beside it.")
        if not card.engine["checked"]:
            print("There is no GPU here, so only the graph was checked. The engine is checked at its first use.")
    print(f"Wrote {out}.")
