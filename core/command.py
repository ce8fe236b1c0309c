"""What the commands share: flags made from declared options, grouped help, and errors as messages and statuses."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from .addresses import shown
from .errors import MafError, UsageError, explain, is_out_of_memory
from .options import FIRST_SECTION, LAST_SECTION, Option, flag

SOME_INPUTS_FAILED = 3


class _Flag(click.Option):
    """It collects every use, since click would keep the last of them and say nothing."""

    def __init__(self, option: Option) -> None:
        shows_default = option.default not in (None, "", ()) and option.kind is not bool
        default = ",".join(option.default) if isinstance(option.default, tuple) else option.default
        if option.choices:
            kind = click.Choice(option.choices)
        else:
            kind = option.kind if not option.is_path and not option.many else str
        super().__init__(
            [flag(option.name)],
            help=f"{option.help}  [default: {default}]" if shows_default else option.help,
            metavar=option.metavar,
            multiple=True,
            is_flag=option.kind is bool or None,
            type=kind,
        )
        self.option = option

    def value_of(self, uses: tuple[Any, ...]) -> Any:
        """Lists of files or numbers add up. Two files for one place are refused; otherwise the last counts."""
        if self.option.many and self.option.is_path:
            return uses
        if self.option.many and self.option.kind is float:
            return ",".join(uses)
        if len(set(uses)) > 1:
            if self.option.is_path:
                raise UsageError(
                    f"{self.opts[0]} takes one path, and is given {' and '.join(map(shown, uses))}. Keep one."
                )
            from .console import log

            log.warning(f"{self.opts[0]} is given more than once. The last counts: {uses[-1]}.")
        return uses[-1]


class Command(click.Command):
    """Its function gets the declared options that the user set, so that their dataclasses hold the only defaults."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {FIRST_SECTION: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                if isinstance(parameter, _Flag):
                    section = parameter.option.section
                else:
                    section = LAST_SECTION if parameter.is_eager else FIRST_SECTION
                sections.setdefault(section, []).append(record)
        for title in sorted(sections, key=lambda title: title == LAST_SECTION):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def invoke(self, ctx: click.Context) -> Any:
        from .console import notes_on_standard_error  # Not for --help, which need not wait for `logging`.

        if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack the letters of a class or of km².
            sys.stdout.reconfigure(errors="backslashreplace")
        with notes_on_standard_error(), _errors_as_messages(ctx):
            for parameter in self.params:
                if isinstance(parameter, _Flag) and (uses := ctx.params.pop(parameter.option.name)):
                    ctx.params[parameter.option.name] = parameter.value_of(uses)
            return super().invoke(ctx)


@contextmanager
def _errors_as_messages(ctx: click.Context) -> Iterator[None]:
    resume = " Go on with --resume." if any(parameter.name == "resume" for parameter in ctx.command.params) else ""
    try:
        yield
    except UsageError as error:
        raise click.UsageError(str(error), ctx) from error
    except MafError as error:
        raise click.ClickException(str(error)) from error
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"This needs {error.name}, which is not installed. The whole of maf-tiles has it: pip install ."
        ) from error
    except BrokenPipeError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains again at exit.
        raise click.ClickException("Standard output was closed before the job ended.") from error
    except OSError as error:
        raise click.ClickException(explain(error)) from error
    except KeyboardInterrupt as error:
        raise click.ClickException(f"Stopped.{resume}") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise click.ClickException("Out of memory. Try fewer --threads, or a smaller batch or model.") from error
        raise


def command(name: str, options: Iterable[Option], examples: str) -> Callable[[Callable[..., Any]], Command]:
    """Make a function a command. Arguments that it declares with click's own decorators come first."""

    def make(function: Callable[..., Any]) -> Command:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
        epilog = f"\b\nExamples:\n{examples}"
        made = click.command(name, cls=Command, epilog=epilog, context_settings=settings)(function)
        made.params += map(_Flag, options)
        return click.version_option(package_name="maf-tiles", message=f"{name} %(version)s")(made)

    return make
