"""What `maf-eval` takes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..core.options import Options, option, overwrite_option
from ..imagery.options import ImageryOptions
from ..runtime.options import RuntimeOptions


@dataclass(frozen=True)
class EvaluationOptions(Options):
    out: Path | None = option(None, "The folder for metrics.json and report.html.  [required]", metavar="DIR")
    split: Literal["train", "val", "test"] | None = option(None, "[default: test if DATA has it, or else val]")
    imagery: ImageryOptions = field(default_factory=ImageryOptions)
    runtime: RuntimeOptions = field(default_factory=RuntimeOptions)
    overwrite: bool = overwrite_option()
