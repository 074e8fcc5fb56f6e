"""Random grammars of given shapes, with a function for each library that computes their log partition."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.chart import Chart, DependencyChart, SpanChart
from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules


@dataclass
class Workload:
    name: str
    weights: list[Tensor]
    chart: Callable[..., Any]  # from the weights and a backend
    operations: float | None = None  # in matrix products, forward and backward
    peers: dict[str, Callable[..., Tensor]] = field(default_factory=dict)

    def step(self, log_partition: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        """Forward and backward: the values, then the gradients."""
        weights = [weight.detach().requires_grad_() for weight in self.weights]
        values = log_partition(*weights)
        values.sum().backward()
        return values.detach(), *(weight.grad for weight in weights)

    def ours(self, backend: str) -> tuple[Tensor, ...]:
        return self.step(lambda *weights: self.chart(*weights, backend).log_partition)


class Workloads:
    """Peers get the same weights in their own form. Those that want a grammar a sentence get an expanded view."""

    def __init__(self, device: str, tn_pcfg: Path | None) -> None:
        warnings.filterwarnings("ignore", module="torch")  # the peers use old interfaces
        self.device, self.tn_pcfg, self.torch_struct = device, tn_pcfg, import_module("torch_struct")
        if tn_pcfg:
            sys.path.append(str(tn_pcfg))

    def _random(self, *shape: int, over: Sequence[int] = (-1,)) -> Tensor:
        logits = torch.randn(shape, device=self.device)
        return (logits - logits.logsumexp(tuple(over), keepdim=True)).requires_grad_()

    def _emissions(self, B: int, n: int, T: int) -> Tensor:
        return (torch.randn(B, n, T, device=self.device) - 8).requires_grad_()

    def _tn_pcfg(self, module: str, name: str, lengths: Tensor, rules: Callable[..., Any]) -> dict[str, Any]:
        if not self.tn_pcfg:
            return {}
        parser = getattr(import_module(f"parser.pcfgs.{module}"), name)()
        return {"TN-PCFG": lambda *weights: parser._inside(rules(*weights), lengths)["partition"]}

    def _lengths(self, B: int, n: int) -> Tensor:
        return torch.full((B,), n, device=self.device)

    def dense(self, B: int, n: int, N: int, T: int, own: bool = False, torch_struct: bool = True) -> Workload:
        S, batch, lengths = N + T, (B,) * own, self._lengths(B, n)
        weights = [
            self._random(*batch, N, S, S, over=(-2, -1)),
            self._random(*batch, N),
            self._emissions(B, n, T),
        ]

        def theirs(binary: Tensor, root: Tensor, emissions: Tensor) -> dict[str, Tensor]:
            return {"unary": emissions, "rule": binary.expand(B, N, S, S), "root": root.expand(B, N)}

        peers = self._tn_pcfg("pcfg", "Faster_PCFG", lengths, theirs)
        if torch_struct:
            peers["torch-struct"] = lambda *w: (
                self.torch_struct.SentCFG(tuple(theirs(*w).values()), lengths).partition
            )
        return Workload(
            f"dense{', per sentence' * own}: {B}, {n}, {N}, {T}",
            weights,
            lambda binary, root, emissions, backend: Chart(
                DenseRules(binary, root), emissions, backend=backend
            ),
            6 * B * (n * (n - 1) * N**3 / 2 + n**3 * N**2 / 6 + n * (N * T**2 + 2 * N**2 * T)),
            peers,
        )

    def low_rank(self, B: int, n: int, N: int, T: int, R: int) -> Workload:
        sides = [self._random(N + T, R, over=(0,)) for _ in range(2)]

        def theirs(
            parent: Tensor, left: Tensor, right: Tensor, root: Tensor, emissions: Tensor
        ) -> dict[str, Tensor]:
            factors = {"head": parent, "left": left, "right": right}
            linear = {name: factor.exp().expand(B, -1, -1) for name, factor in factors.items()}
            return {"unary": emissions, "root": root.expand(B, N), **linear}

        return Workload(
            f"low-rank: {B}, {n}, {N}, {T}, rank {R}",
            [self._random(N, R), *sides, self._random(N), self._emissions(B, n, T)],
            lambda *w: Chart(LowRankRules(*w[:4]), w[4], backend=w[5]),
            6 * (2 * N * R**2 + B * (n * (n - 1) * R**2 + n**3 * R / 6 + 2 * n * T * R)),
            self._tn_pcfg("tdpcfg", "Fastest_TDPCFG", self._lengths(B, n), theirs),
        )

    def simple(self, B: int, n: int, N: int, T: int) -> Workload:
        def theirs(left: Tensor, right: Tensor, root: Tensor, emissions: Tensor) -> dict[str, Tensor]:
            sides = {"left": left.exp().T, "right": right.exp().T}
            parts = {f"{name}_m": side[:N] for name, side in sides.items()}
            parts |= {f"{name}_p": side[N:] for name, side in sides.items()}
            return {"unary": emissions, "root": root.expand(B, N), **parts}

        on_gpu = self.device != "cpu"
        return Workload(
            f"simple: {B}, {n}, {N}, {T}",
            [self._random(N, N + T), self._random(N, N + T), self._random(N), self._emissions(B, n, T)],
            lambda *w: Chart(SimpleRules(*w[:3]), w[3], backend=w[4]),
            6 * B * (n * (n - 1) * N**2 + n**3 * N / 6 + 2 * n * T * N),
            self._tn_pcfg("simple_pcfg", "SimplePCFG_Triton", self._lengths(B, n), theirs) if on_gpu else {},
        )

    def sparse(self, B: int, n: int, S: int, count: int) -> Workload:
        T = S // 10
        index = torch.stack([torch.randint(limit, (count,)) for limit in (S - T, S, S)], 1).unique(dim=0)
        weights = [self._random(len(index)), self._random(S), self._emissions(B, n, T)]
        rules = SparseRules(index, *weights[:2])
        return Workload(
            f"sparse: {B}, {n}, {S} symbols, {count} rules",
            weights,
            lambda *w: Chart(rules.with_weights(binary=w[0], root=w[1]), w[2], backend=w[3]),
        )

    def spans(self, B: int, n: int) -> Workload:
        return Workload(
            f"spans: {B}, {n}",
            [self._random(B, n + 1, n + 1)],
            lambda scores, backend: SpanChart(scores, backend=backend),
            peers={
                "torch-struct": lambda scores: self.torch_struct.TreeCRF(scores[:, :-1, 1:, None]).partition
            },
        )

    def headed(self, B: int, n: int) -> Workload:
        def theirs(arcs: Tensor, root: Tensor) -> Tensor:
            return self.torch_struct.DependencyCRF(
                arcs.diagonal_scatter(root, 0, 1, 2), multiroot=False
            ).partition

        return Workload(
            f"dependencies: {B}, {n}",
            [self._random(B, n, n), self._random(B, n)],
            lambda arcs, root, backend: DependencyChart(arcs, root, backend=backend),
            peers={"torch-struct": theirs},
        )
