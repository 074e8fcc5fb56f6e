"""Dependency and lexicalized charts beside torch-struct and TN-PCFG.

python -m experiments.benchmarks.headed [--tn-pcfg PATH] [--backend NAME] [--device D] [--long]
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from experiments.benchmarks.measuring import processor, seconds, with_peak_megabytes
from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.lexicalized import BilexicalChart, LexicalizedChart


def step(log_partition: Callable[..., Tensor], weights: list[Tensor]) -> Tensor:
    values = log_partition(*(weight.detach().requires_grad_() for weight in weights))
    values.sum().backward()
    return values.detach()


def compare(
    name: str, ours: Callable[..., Tensor], theirs: Callable[..., Tensor], weights: list[Tensor]
) -> None:
    gap = (step(ours, weights) - step(theirs, weights)).abs().max()
    own, other = (seconds(lambda each=each: step(each, weights)) for each in (ours, theirs))
    print(
        f"{name}: {1e3 * own:.1f} ms against {1e3 * other:.1f}, {other / own:.1f} times; log Z within {gap:.0e}"
    )


def normalized(*shape: int, axes: int = 1) -> Tensor:
    return torch.randn(shape).flatten(-axes).log_softmax(-1).view(shape)


def dependencies(backend: str) -> None:
    lengths = torch.linspace(30, 15, 64, device="cpu").round().long()

    def theirs(arcs: Tensor, root: Tensor) -> Tensor:
        scores = arcs.diagonal_scatter(root, 0, 1, 2)
        return (
            import_module("torch_struct")
            .DependencyCRF(scores, lengths.to(root.device), multiroot=False)
            .partition
        )

    compare(
        "dependencies (64 of 15 to 30 words) and torch-struct",
        lambda arcs, root: DependencyChart(arcs, root, lengths, backend=backend).log_partition,
        theirs,
        [torch.randn(64, 30, 30), torch.randn(64, 30)],
    )


class TorchOn:
    """Stands for `torch` in a module that asks for CUDA by name."""

    def __getattr__(self, name: str) -> Any:
        return (lambda _: torch.get_default_device()) if name == "device" else getattr(torch, name)


def lexicalized(backend: str, B: int = 4, n: int = 20, N: int = 15, S: int = 45, R: int = 300) -> None:
    dense, factored = (import_module(f"parser.pcfgs.{name}") for name in ("lpcfg", "blpcfg"))
    dense.torch, lengths = TorchOn(), torch.full((B,), n)

    # Their rules are [left child, right child], with the head's side first: 0 where it is the left child.
    def their_dense(binary: Tensor, root: Tensor, emissions: Tensor) -> Tensor:
        return dense.L_PCFG()._inside({"rule": binary, "root": root, "unary": emissions}, lengths)[
            "partition"
        ]

    theirs = normalized(B, n, N, 2, S, S, axes=3).permute(0, 3, 1, 2, 4, 5).contiguous()
    ours, rest = torch.stack([theirs[:, 1].mT, theirs[:, 0]], 2), [normalized(B, N), torch.randn(B, n, S) - 8]
    compare(
        f"lexicalized ({B}, {n}, {N}, {S - N}) and L_PCFG",
        lambda binary, _, *rest: LexicalizedChart(binary, *rest, backend=backend).log_partition,
        lambda _, binary, *rest: their_dense(binary, *rest),
        [ours, theirs, *rest],
    )

    def their_factored(
        parent: Tensor, head: Tensor, dependent: Tensor, words: Tensor, root: Tensor
    ) -> Tensor:
        rules = {"head": parent.exp(), "inherent": head.exp().expand(B, -1, -1), "root": root}
        rules["noninherent_symbol"] = dependent.exp().permute(1, 2, 0).expand(B, -1, -1, -1)
        return factored.FastBLPCFG()._inside(rules | {"noninherent_word": words}, lengths)["partition"]

    factors = [normalized(B, n, N, R), normalized(R, S).T, normalized(R, 2, S, axes=2).permute(1, 2, 0)]
    compare(
        f"bilexical ({B}, {n}, {N}, {S - N}, rank {R}) and FastBLPCFG",
        lambda *weights: BilexicalChart(*weights, backend=backend).log_partition,
        their_factored,
        [*factors, torch.randn(B, n, R) - 8, torch.randn(B, n, N) - 8],
    )


def long_sentence(backend: str, device: str) -> None:
    weights, start = [torch.randn(1, 1000, 1000), torch.randn(1, 1000)], time.perf_counter()
    _, peak = with_peak_megabytes(
        lambda: step(lambda *w: DependencyChart(*w, backend=backend).log_partition, weights), device
    )
    print(f"1,000 words, forward and backward: {time.perf_counter() - start:.1f} s, {peak or 0:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tn-pcfg", type=Path, help="a checkout of TN-PCFG")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--long", action="store_true", help="only the memory of one sentence of 1,000 words")
    options = parser.parse_args()
    warnings.filterwarnings("ignore")  # the peers use old interfaces
    torch.manual_seed(0)
    if options.device != "cpu":
        torch.set_default_device(options.device)
    print(processor(options.device))
    if options.long:
        return long_sentence(options.backend, options.device)
    dependencies(options.backend)
    if options.tn_pcfg:
        sys.path.append(str(options.tn_pcfg))
        lexicalized(options.backend)


if __name__ == "__main__":
    main()
