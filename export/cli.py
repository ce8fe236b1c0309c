"""The `maf-export` command."""

from pathlib import Path
from typing import Any

import click

from ..core import command as shared
from ..core.card import Card
from ..core.errors import UsageError


@shared.command(
    "maf-export",
    "  maf-export run --to onnx --out model.onnx\n"
    "  maf-export run --to tensorrt --precision fp16 --out model.engine\n"
    "  maf-export --check model.onnx",
)
@click.argument("sources", nargs=-1, required=True, metavar="RUN|MODEL")
@shared.section(
    "Options",
    ("--out", {"metavar": "FILE", "help": "The .onnx or .engine file to write."}),
    ("--to", {"type": click.Choice(["onnx", "tensorrt"]), "help": "[default: by the name of --out]"}),
    ("--precision", {"type": click.Choice(["fp32", "fp16", "int8"]), "help": "int8 is the fastest.  [default: fp32]"}),
    ("--data", {"metavar": "DIR", "help": "Images to check and calibrate with.  [default: the run's own]"}),
    ("--check", {"is_flag": True, "help": "Check an exported model on this machine; name its run too if it is here."}),
)
@shared.reading_options
@shared.section(
    "Other", ("--max-batch", {"type": int, "help": "An engine's largest batch.  [default: by the input size]"})
)
@shared.overwrite_option
def command(sources: tuple[str, ...], check: bool, **options: Any) -> None:
    """Export a run folder or an FP32 ONNX file, and prove that the result gives the same answers."""
    options = shared.given(options)
    if check:
        _check([*sources, *([options.pop("out")] if "out" in options else [])], options)
        return
    if len(sources) != 1 or "out" not in options:
        raise UsageError("Give one run or model, and the file to write with --out.")
    from .exporting import export

    _report(export(sources[0], **options), Path(options["out"]))


def _check(paths: list[str], options: dict[str, Any]) -> None:
    from .parity import check

    if len(paths) > 2:
        raise UsageError("--check takes one model, and optionally its run.")
    reading = {
        name: value for name, value in options.items() if name not in ("to", "precision", "max_batch", "overwrite")
    }
    _print_parity(check(*sorted(paths, key=lambda path: Path(path).is_dir()), **reading))


def _print_parity(differences: dict[str, float]) -> None:
    for backend, difference in differences.items():
        print(f"Parity passed: {backend}, within {difference:.1e}.")


def _report(card: Card, out: Path) -> None:
    _print_parity(card.checks.get("parity", {}))
    if gate := card.checks.get("gate"):
        rows = [
            ("", "FP32", card.precision.upper(), "{}"),
            ("accuracy", gate["fp32_accuracy"], gate["accuracy"], "{:.2%}"),
            ("agreement", 1, gate["agreement"], "{:.2%}"),
            ("size", card.checks["fp32_bytes"] / 1e6, out.stat().st_size / 1e6, "{:.1f} MB"),
            ("speed", gate.get("fp32_images_a_second"), gate.get("images_a_second"), "{:,.0f} images/s"),
        ]
        for name, before, after, form in filter(lambda row: row[2] is not None, rows):
            print(f"  {name:10}{form.format(before):>18}{form.format(after):>18}")
        for approximation in card.approximations:
            print(f"Approximation: {approximation}.")
        print(f"Gate passed: {gate['summary']}")
    if card.engine:
        print(f"The engine loads in {card.engine['flavour']} {card.engine['version']}, with {out.name}.json beside it.")
        if not card.engine["checked"]:
            print("There is no GPU here, so only the graph was checked. The engine is checked at its first use.")
    print(f"Wrote {out}.")
