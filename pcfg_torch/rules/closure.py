"""Sums all chains of unary rules, cycles included, by sparse Kleene elimination (Lehmann 1977)."""

from collections import defaultdict
from math import inf

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.semirings import Semiring


class UnaryClosure:
    """Which chains exist, and a plan for weighing them. It depends on the rules, not on their weights.

    Attributes:
        pairs: [C, 2] (top, bottom) for each pair of symbols joined by one or more rules; the rules come first.
        on_cycles: the positions of the rules that lie on a cycle.
    """

    def __init__(self, rules: np.ndarray) -> None:
        position = {(parent, child): i for i, (parent, child) in enumerate(rules.tolist())}
        above: dict[int, list[int]] = defaultdict(list)
        below: dict[int, list[int]] = defaultdict(list)
        for parent, child in position:
            above[child].append(parent)
            below[parent].append(child)

        # Each round lets chains pass through one more symbol: (its loop, chains in, chains out, chains through).
        self._rounds = []
        for middle in sorted(above.keys() & below.keys(), key=lambda s: (len(above[s]) * len(below[s]), s)):
            tops, bottoms = list(above[middle]), list(below[middle])
            loop = position.get((middle, middle))
            for top in tops:
                for bottom in bottoms:
                    if (top, bottom) not in position:
                        position[top, bottom] = len(position)
                        above[bottom].append(top)
                        below[top].append(bottom)
            into = np.array([position[top, middle] for top in tops])
            out = np.array([position[middle, bottom] for bottom in bottoms])
            through = np.array([position[top, bottom] for top in tops for bottom in bottoms])
            self._rounds.append((loop, into, out, through))
        self.on_cycles = [
            i for i, (parent, child) in enumerate(rules.tolist()) if (child, parent) in position
        ]
        self.pairs = np.array(list(position), dtype=np.int64).reshape(-1, 2)

    def weigh(self, semiring: Semiring, log_weights: Tensor) -> Tensor:
        """From the rules' log-weights [..., U] to the total of each pair's chains [..., C]."""
        missing = len(self.pairs) - log_weights.shape[-1]
        chains = semiring.convert(torch.nn.functional.pad(log_weights, (0, missing), value=-inf))
        for loop, *positions in self._rounds:
            into, out, through = (torch.as_tensor(p, device=chains.device) for p in positions)
            first = chains[..., into]
            if loop is not None:
                first = semiring.times(first, semiring.star(chains[..., loop, None]))
            longer = semiring.times(first.unsqueeze(-1), chains[..., None, out]).flatten(-2)
            chains = chains.index_copy(-1, through, semiring.plus(chains[..., through], longer))
        return chains
