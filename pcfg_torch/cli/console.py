"""How every command talks: results on standard output, all else on standard error, and never as markup."""

import functools
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import typer

from pcfg_torch.errors import InputError

Item = TypeVar("Item")


def tell(message: object) -> None:
    print(message, file=sys.stderr)


def counted(items: Iterable[Item], action: str, *, beside_output: bool) -> Iterator[Item]:
    """Pass items on, showing their count on a terminal unless the results are going there too."""
    if not sys.stderr.isatty() or (beside_output and sys.stdout.isatty()):
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), action + " {task.completed:,.0f} sentences", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(action, total=None)
        for item in items:
            progress.advance(task)
            yield item


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def _plain_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("pcfg_torch"), _Messages()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _drop_unwritable_output() -> None:
    """Python flushes once more as it exits, and would complain a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command end with one message, and no traceback, on whatever is the user's to fix."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        try:
            with _plain_messages():
                command(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has all that it wants, as `head` does
            pass
        except InputError as error:
            tell(f"error: {error}")
            raise typer.Exit(1) from None
        except OSError as error:
            tell(f"error: {InputError(error.strerror or str(error), error.filename)}")
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            tell("interrupted")
            raise typer.Exit(130) from None
        finally:
            _drop_unwritable_output()

    return run
