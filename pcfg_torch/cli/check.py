"""`pcfg check`."""

from typing import Annotated

from typer import Exit

from pcfg_torch.cli import options
from pcfg_torch.cli.console import checked_backend
from pcfg_torch.cli.options import name, number


def _print_row(*cells: str) -> None:
    print("{:<15}{:<16}{:<16}{:>12}{:>16}{:>10}  {}".format(*cells), flush=True)


def check(
    device: options.Device = "cpu",
    chosen: Annotated[list[str] | None, name("Try this one, not all; repeatable.", "--backend")] = None,
    batch: Annotated[int, number("Sentences in a chart.")] = 8,
    length: Annotated[int, number("Words in the longest.", least=2)] = 20,
    symbols: Annotated[int, number("Nonterminals in a grammar.")] = 16,
    timeout: Annotated[int, number("For each row, with its compiling.", metavar="SECONDS")] = 600,
) -> None:
    """Run each backend against the reference, and name the fastest that agrees.

    Log Z and its gradients are computed in float32 for each kind of chart, and compared with the reference
    in float64. The exit status is 1 if any backend fails.
    """
    from pcfg_torch.chart.self_check import trials, workloads
    from pcfg_torch.storage.models import find_device

    target, results = find_device(device), []
    backends = list(dict.fromkeys(map(checked_backend, chosen or trials.backends_for(target))))
    print(f"On {target}, with {batch} sentences of up to {length} words and {symbols} nonterminals:\n")
    _print_row("chart", "backend", "path", "log Z error", "gradient error", "ms", "result")
    size = workloads.Size(batch, length, symbols)
    for each in trials.try_all(workloads.KINDS, backends, target, size, timeout):
        results.append(each)
        figures = ["", "", ""]
        if each.forward_error is not None:
            figures = [
                f"{each.forward_error:.0e}",
                f"{each.backward_error:.0e}",
                f"{1000 * each.seconds:.2f}",
            ]
        verdict = f"FAILED: {each.failure}" if each.failure else "agrees"
        _print_row(each.kind, each.backend, ",".join(each.paths), *figures, verdict)
    best = trials.fastest(results)
    print(
        f"\nThe fastest backend that agrees on every chart is {best}." if best else "\nEvery backend failed."
    )
    if any(each.failure for each in results):
        raise Exit(1)
