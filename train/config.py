"""Training options from a TOML file, or from a recipe of the package."""

import tomllib
from pathlib import Path
from typing import Any

from ..core.errors import MafError, UsageError
from .options import map_paths

RECIPES = Path(__file__).parent / "recipes"


def read_config(config: Path) -> dict[str, Any]:
    """Paths in the file start from its own folder."""
    if not config.is_file():
        recipes = {recipe.stem: recipe for recipe in sorted(RECIPES.glob("*.toml"))}
        if str(config) not in recipes:
            raise MafError(f"There is no file at {config}. Give a TOML file, or a recipe: {', '.join(recipes)}.")
        config = recipes[str(config)]
    try:
        written = tomllib.loads(config.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{config} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{config} is not valid TOML: {error}. Write lines like model = "resnet18".') from error
    options = {name.replace("-", "_"): value for name, value in written.items()}
    if len(options) < len(written):
        raise UsageError(f"{config} gives one setting twice, with - and with _. Keep one.")
    return map_paths(options, lambda path: str(config.parent / Path(path).expanduser()))
