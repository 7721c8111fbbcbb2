"""The `polytoken` command. Each subcommand parses, calls the Python API and prints; it imports torch only when run."""

import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

from polytoken.cli.apply import embed, evaluate, predict
from polytoken.cli.demo import demo
from polytoken.cli.doctor import doctor
from polytoken.cli.generate import generate
from polytoken.cli.inspect import inspect
from polytoken.cli.memory import forget, index, search
from polytoken.cli.profile import profile
from polytoken.cli.trace import trace
from polytoken.cli.train import train
from polytoken.files import describe
from polytoken.workers import collect_seldom

app = typer.Typer(
    help="Text, code, images, 3D shapes and molecules as token sets, read by one Transformer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_USES = (predict, evaluate, embed, generate, index, search, forget)
for command in (demo, inspect, train, *_USES, profile, trace, doctor):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        collect_seldom()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        try:
            app(arguments, prog_name="polytoken")
        except (ValueError, OSError, ModuleNotFoundError) as error:
            _fail(describe(error))
        except (MemoryError, RuntimeError) as error:
            # On a CPU, PyTorch has no class of its own for this.
            if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
                raise
            _fail("out of memory; try a smaller model, fewer batch_tokens or less data")


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)
