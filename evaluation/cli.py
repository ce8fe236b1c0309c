"""The `maf-eval` command."""

import sys
from pathlib import Path

import click

from ..core.command import SOME_INPUTS_FAILED, command
from ..core.errors import UsageError
from .options import EvaluationOptions


@command("maf-eval", EvaluationOptions.declared().values(), "  maf-eval model.onnx eurosat-rgb/val --out report")
@click.argument("model")
@click.argument("data")
def eval_command(model: str, data: str, **given: object) -> None:
    """Score MODEL on the labelled images of DATA, through the path that serves it."""
    options = EvaluationOptions().updated(given)
    if options.out is None:
        raise UsageError("Give the folder for the report with --out.")
    from ..runtime.predictor import Predictor
    from ..runtime.shipped import find_model
    from .scoring import evaluate_model

    scores = evaluate_model(Predictor(find_model(model), options.runtime, options.imagery), Path(data), options)
    low, high = scores.accuracy_interval
    print(f"Accuracy {scores.accuracy:.2%} (95% interval {low:.2%} to {high:.2%}) on {scores.images:,} images.")
    print(
        f"Balanced accuracy {scores.balanced_accuracy:.2%}; calibration error {scores.expected_calibration_error:.3f}."
    )
    print(f"The report is {options.out / 'report.html'}.")
    sys.exit(SOME_INPUTS_FAILED if scores.errors else 0)
