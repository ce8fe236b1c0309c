"""What the commands share: grouped help, exit statuses, and the options that mean the same everywhere."""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from .console import log
from .errors import MafError, UsageError

SOME_INPUTS_FAILED = 3
BACKENDS = ("auto", "tensorrt", "onnxruntime", "openvino", "torch")
DEVICES = ("auto", "cpu", "cuda")
Decorator = Callable[[Any], Any]


class Option(click.Option):
    def __init__(self, *args: Any, section: str = "Options", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class Command(click.Command):
    """Prints options by section, and turns our errors into a message and an exit status."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Other"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack the letters of a class or of km².
            sys.stdout.reconfigure(errors="backslashreplace")
        handler = _Notes()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error), ctx) from error
        except MafError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"This needs {error.name}, which is not installed. Install maf-tiles with its dependencies."
            ) from error
        except BrokenPipeError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains again at exit.
            raise click.ClickException("Standard output was closed before the job ended.") from error
        except OSError as error:
            raise click.ClickException(f"{error.filename or 'A file'}: {error.strerror or error}.") from error
        except KeyboardInterrupt as error:
            resumable = any(parameter.name == "resume" for parameter in self.params)
            raise click.ClickException("Stopped." + " Go on with --resume." * resumable) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Try a smaller --batch-size or fewer --threads.") from error
        finally:
            log.removeHandler(handler)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = "Warning: " if record.levelno >= logging.WARNING else ""
        print(warning + record.getMessage(), file=sys.stderr)


def command(name: str, example: str) -> Callable[[Callable[..., Any]], Command]:
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True}
    return click.command(name, cls=Command, epilog=f"\b\nExamples:\n{example}", context_settings=settings)


def option(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, cls=Option, **settings)


def section(title: str, *options: tuple[str, dict[str, Any]]) -> Decorator:
    """Several options under one heading of `--help`."""

    def add(function: Any) -> Any:
        for name, settings in reversed(options):
            function = option(name, section=title, **settings)(function)
        return function

    return add


overwrite_option = option("--overwrite", is_flag=True, section="Other", help="Replace existing outputs.")

reading_options = section(
    "Imagery",
    ("--bands", {"metavar": "LIST", "help": "Bands to use, in order, by name or number: B04,B03,B02 or 4,3,2."}),
    ("--band-names", {"metavar": "LIST", "help": "The names of all the files' bands, in their order."}),
    ("--scale", {"type": float, "help": "Multiply stored values by this, in place of the files' tags."}),
    ("--offset", {"type": float, "help": "Then add this: -1000 for Sentinel-2 with its offset."}),
    ("--nodata", {"type": float, "help": "The stored value that means no data, in place of the files' tag."}),
    ("--pixel-size", {"type": float, "metavar": "METRES", "help": "The files' pixel size, where they do not say."}),
    ("--alpha", {"type": click.Choice(["auto", "mask", "band"]), "help": "What a band tagged as alpha holds."}),
    ("--skip-checks", {"is_flag": True, "help": "Go on though the data looks unlike the training data."}),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, so that the function behind the command holds the only defaults."""
    return {name: value for name, value in options.items() if value is not None and value is not False}
