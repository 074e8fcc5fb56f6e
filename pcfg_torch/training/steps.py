"""One update of a model: forward, backward, the sum over processes, and the optimizer's step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from pcfg_torch.base_model import Terms
from pcfg_torch.corpus import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.models import Model
from pcfg_torch.optim import CountOptimizer
from pcfg_torch.training import distributed
from pcfg_torch.training.interrupts import Interrupted
from pcfg_torch.training.optimizers import is_full_batch
from pcfg_torch.training.precision import make_scaler, mixed_precision
from pcfg_torch.training.reporting import ROW_KEYS
from pcfg_torch.training.totals import Totals


class Shard:
    """This process's part of a batch, which may be empty. It is encoded once, on first use.

    With `split`, the processes share the batch's sentences; otherwise this one has them all. The rest is as
    for a `Part`.
    """

    def __init__(
        self,
        batch: Sequence[Sentence],
        split: bool = False,
        weight: float = 1.0,
        objective: str | None = None,
        optional: bool = False,
    ) -> None:
        self.weight, self.objective, self.optional = weight, objective, optional
        self.sentences = batch[distributed.rank() :: distributed.world_size()] if split else batch
        self._encoded: Any = None

    def encoded(self, model: Model) -> Any:
        if self._encoded is None:
            self._encoded = model.encode(self.sentences)
        return self._encoded

    def terms(self, model: Model, objective: str) -> Terms:
        terms = model.loss_terms(self.encoded(model), self.objective or objective)
        for name, values in {"loss": terms.loss, **terms.logged}.items():
            if not isinstance(values, Tensor) or values.shape != (len(self.sentences),):
                found = f"the shape {list(values.shape)}" if isinstance(values, Tensor) else repr(values)
                raise InputError(f"Model.loss must give one {name} a sentence, as a tensor, not {found}")
        if taken := [name for name in terms.logged if name in ROW_KEYS or name.startswith("dev_")]:
            raise InputError(f"Model.loss names a term {taken[0]!r}, as the history does a figure; rename it")
        return terms

    def totals(self, terms: Terms) -> Totals:
        losses, logged = terms.loss.tolist(), {name: each.tolist() for name, each in terms.logged.items()}
        nll = losses if terms.nll is terms.loss else None if terms.nll is None else terms.nll.tolist()
        return Totals.of(self.sentences, losses, nll, logged)


class Learner:
    """A model with its optimizer. Counts are summed over sentences, and gradients averaged over them."""

    def __init__(
        self,
        model: Model,
        optimizer: Optimizer,
        objective: str = "marginal",
        clip: float | None = None,
        skip_unparsable: bool = False,
        precision: str | None = None,
    ) -> None:
        self.model, self.optimizer, self.objective = model, optimizer, objective
        self.counting, self.full_batch = isinstance(optimizer, CountOptimizer), is_full_batch(optimizer)
        self.stochastic = not (self.counting or self.full_batch)
        self.clip, self.precision = (clip, precision) if self.stochastic else (None, None)
        self.device = model.device
        self.scaler = make_scaler(self.device, self.precision)
        self.skip_unparsable = skip_unparsable
        self.parameters = list(model.parameters())
        trained = {id(each) for group in optimizer.param_groups for each in group["params"]}
        self._frozen = [each for each in self.parameters if each.requires_grad and id(each) not in trained]
        for parameter in self._frozen:
            parameter.requires_grad_(False)

    def step(self, shards: Sequence[Shard], size: int, abandon: Callable[[], bool] = lambda: False) -> Totals:
        """Update once from `shards`, this process's part of `size` sentences, and give their loss before.

        `abandon` is asked between shards; if it agrees, `Interrupted` is raised and nothing has changed.
        """
        if not isinstance(self.optimizer, LBFGS):
            totals = self._accumulate(shards, size, abandon)
            if self.clip:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            return totals
        trials: list[Totals] = []

        def closure() -> float:
            # A line search has moved the parameters, so only the first pass can be abandoned.
            trials.append(self._accumulate(shards, size, (lambda: False) if trials else abandon))
            return trials[-1].loss / size

        self.optimizer.step(closure)
        return trials[0]

    def share_statistics(self) -> None:
        """Running statistics differ between processes, so give all of them the first one's."""
        if self.stochastic:
            distributed.share_tensors(buffer for buffer in self.model.buffers() if buffer.is_contiguous())

    def close(self) -> None:
        for parameter in self._frozen:
            parameter.requires_grad_(True)
        if isinstance(self.optimizer, CountOptimizer):
            self.optimizer.release()
        self.model.zero_grad()

    def _accumulate(self, shards: Sequence[Shard], size: int, abandon: Callable[[], bool]) -> Totals:
        for parameter in self.parameters:
            parameter.grad = None
        weight: Any = 1.0 if self.counting else 1 / size
        if self.scaler.is_enabled():  # Here, since a process with no sentences must start its scaler too.
            weight = self.scaler.scale(torch.tensor(weight, device=self.device))
        totals, failure, abandoned = Totals(), None, False
        for shard in shards:
            if shard.sentences:
                with mixed_precision(self.device, self.precision):
                    terms = shard.terms(self.model, self.objective)
                terms.loss.backward(terms.loss.isfinite().to(terms.loss.dtype).mul_(weight * shard.weight))
                totals += shard.totals(terms)
                failure = self._failure(terms.loss.tolist(), shard) if totals.skipped else None
            abandoned = self.full_batch and abandon()
            if failure or abandoned:
                break
        # Every process learns of a failure before any raises, so that none is left waiting.
        failures, abandonments = distributed.add_up([failure is not None, abandoned])
        if failures:
            raise failure or InputError("the loss is not finite in another process, which names the sentence")
        if abandonments:
            raise Interrupted
        distributed.add_up_gradients(self.model)
        return totals.over_processes()

    def _failure(self, losses: Sequence[float], shard: Shard) -> InputError | None:
        for loss, sentence in zip(losses, shard.sentences, strict=True):
            if math.isfinite(loss) or (loss == math.inf and (self.skip_unparsable or shard.optional)):
                continue
            remedy = "training has diverged; lower optimizer.lr or set training.clip"
            if self.precision == "float16":
                remedy += "; or float16 has overflowed, which bfloat16 would not"
            if loss == math.inf:
                whose = "its annotation" if sentence.known else "it"
                cause = self.model.why_no_parse(sentence) or f"the model gives {whose} no probability"
                remedy = f"{cause}; remove it, or set training.skip_unparsable=true"
            text = " ".join(sentence.words[:30]) + (" ..." if len(sentence) > 30 else "")
            return sentence.error(f'the loss is {loss} for the sentence "{text}": {remedy}')
        return None


@torch.no_grad()
def measure(model: Model, shards: Sequence[Shard], objective: str) -> Totals:
    """The loss of every process's shards, in eval mode."""
    totals, training = Totals(), model.training
    model.eval()
    for shard in shards:
        if shard.sentences:
            totals += shard.totals(shard.terms(model, objective))
    model.train(training)
    return totals.over_processes()
