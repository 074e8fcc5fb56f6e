"""The `pcfg` command. The library loads on first use, through `pt`, so that `--help` is immediate."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from pcfg_torch import __version__
from pcfg_torch.cli import check, corpora, data, drawing, language, learning, using
from pcfg_torch.cli.console import as_command


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pcfg_torch {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn grammars, and parse with them. To see it work, run: pcfg demo"""


def _build() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    commands: dict[str, Callable[..., None]] = {
        "demo": learning.demo,
        "train": learning.train,
        "parse": using.parse,
        "score": using.score,
        "surprisal": language.surprisal,
        "inspect": language.inspect,
        "eval": corpora.evaluate,
        "sample": using.sample,
        "export": using.export,
        "draw": drawing.draw,
        "chart": drawing.chart,
        "treebank": corpora.treebank,
        "check": check.check,
    }
    for name, command in commands.items():
        app.command(name)(as_command(command))
    data_app = typer.Typer(help="Download public corpora.", no_args_is_help=True, rich_markup_mode=None)
    data_app.command("get")(as_command(data.get))
    data_app.command("list")(as_command(data.list_corpora))
    app.add_typer(data_app, name="data")
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: 0 on success, 1 on bad input, 2 on bad usage, 130 on Ctrl-C."""
    _build()(arguments, prog_name="pcfg")
