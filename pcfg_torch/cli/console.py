"""How every command talks: results on standard output, all else on standard error, and never as markup."""

import dataclasses
import functools
import inspect
import io
import logging
import os
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import typer

import pcfg_torch as pt
from pcfg_torch.errors import InputError
from pcfg_torch.files import protecting_inputs

Item = TypeVar("Item")

_LESS_MEMORY = (
    "Use shorter sentences, a smaller model or another device. "
    "In training, lower training.batch_cells or data.train_max_length."
)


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


def _is_out_of_memory(error: Exception) -> bool:
    """Torch's CPU allocator, cuBLAS and Triton say so only in words."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def checked_backend(name: str) -> str:
    from pcfg_torch.kernels.backend import Backend

    try:
        Backend.parse(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    return name


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """A parameter that is a dataclass stands for the options that are its fields; groups may share one.

    The function runs under its `--backend`, if it takes one.
    """
    parameters = inspect.signature(function, eval_str=True).parameters
    groups = {
        name: (each.annotation, inspect.signature(each.annotation, eval_str=True).parameters)
        for name, each in parameters.items()
        if isinstance(each.annotation, type) and dataclasses.is_dataclass(each.annotation)
    }
    own = {name: each for name, each in parameters.items() if name not in groups}
    flat = own | {name: each for _, fields in groups.values() for name, each in fields.items()}

    @functools.wraps(function)
    @_reporting()
    def run(**given: Any) -> None:
        built = {name: kind(**{key: given[key] for key in fields}) for name, (kind, fields) in groups.items()}
        backend = given.get("backend")  # Without one, some commands need no torch.
        with nullcontext() if backend is None else pt.use_backend(checked_backend(backend)):
            function(**built, **{name: given[name] for name in own})

    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat.values()])
    run.__annotations__ = {name: each.annotation for name, each in flat.items()}
    return run


@contextmanager
def _reporting() -> Iterator[None]:
    """End with one message, and no traceback, on whatever is the user's to fix."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with _plain_messages(), protecting_inputs():
            yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        pass
    except InputError as error:
        _stop(f"error: {error}")
    except OSError as error:
        _stop(f"error: {InputError(error.strerror or str(error), error.filename)}")
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        cause = textwrap.shorten(str(error), 200, placeholder=" ...")
        _stop(f"error: out of memory{f' ({cause})' if cause else ''}. {_LESS_MEMORY}")
    except KeyboardInterrupt:
        _stop("interrupted", 130)
    finally:
        _drop_unwritable_output()


def _stop(message: str, status: int = 1) -> None:
    tell(message)
    raise typer.Exit(status) from None
