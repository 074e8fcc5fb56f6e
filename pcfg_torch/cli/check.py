"""`pcfg check`."""

from typing import Annotated

from typer import Exit, Option

from pcfg_torch.cli import options
from pcfg_torch.cli.console import checked_backend

_ROW = "{:<15}{:<16}{:<16}{:>12}{:>16}{:>10}  {}"


def check(
    device: options.Device = "cpu",
    backend: Annotated[
        list[str] | None, Option(metavar="NAME", help="Try this one, not all. It may be given several times.")
    ] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="Sentences in a chart.")] = 8,
    length: Annotated[int, Option(min=2, metavar="N", help="Words in the longest.")] = 20,
    symbols: Annotated[int, Option(min=1, metavar="N", help="Nonterminals in a grammar.")] = 16,
    timeout: Annotated[int, Option(min=1, metavar="SECONDS", help="For each row, with its compiling.")] = 600,
) -> None:
    """Run each backend against the reference, and name the fastest that agrees.

    Log Z and its gradients are computed in float32 for each kind of chart, and compared with the reference
    in float64. The exit status is 1 if any backend fails.
    """
    from pcfg_torch.chart.self_check import trials, workloads
    from pcfg_torch.storage.models import find_device

    target, results = find_device(device), []
    backends = list(dict.fromkeys(map(checked_backend, backend or trials.backends_for(target))))
    print(f"On {target}, with {batch} sentences of up to {length} words and {symbols} nonterminals:\n")
    print(
        _ROW.format("chart", "backend", "path", "log Z error", "gradient error", "ms", "result"), flush=True
    )
    for each in trials.try_all(
        workloads.KINDS, backends, target, workloads.Size(batch, length, symbols), timeout
    ):
        results.append(each)
        figures = ["", "", ""]
        if each.forward_error is not None:
            figures = [
                f"{each.forward_error:.0e}",
                f"{each.backward_error:.0e}",
                f"{1000 * each.seconds:.2f}",
            ]
        verdict = f"FAILED: {each.failure}" if each.failure else "agrees"
        print(_ROW.format(each.kind, each.backend, ",".join(each.paths), *figures, verdict), flush=True)
    best = trials.fastest(results)
    print(
        f"\nThe fastest backend that agrees on every chart is {best}." if best else "\nEvery backend failed."
    )
    if any(each.failure for each in results):
        raise Exit(1)
