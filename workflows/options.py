"""What `maf-demo` and `maf-study` take, besides the options of training."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UsageError
from ..core.options import Options, option, overwrite_option


@dataclass(frozen=True)
class DemoOptions(Options):
    out: Path = option(Path("maf-demo"), "The folder for all that it makes.", metavar="DIR")
    overwrite: bool = overwrite_option()


@dataclass(frozen=True)
class StudyOptions(Options):
    seeds: int = option(3, "Runs of each.")
    config: Path | None = option(
        None, "Any options of maf-train, as a TOML file or a recipe's name.", metavar="FILE", section="For every run"
    )
    overwrite: bool = overwrite_option()

    def check(self) -> None:
        if self.seeds < 2:
            raise UsageError("--seeds must be 2 or more, since an interval needs a spread.")
