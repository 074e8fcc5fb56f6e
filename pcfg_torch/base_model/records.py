"""What passes between a model and those that train and run it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pydantic
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pcfg_torch.corpus import Sentence

Annotation = Literal["tree", "heads", "relations", "tags"]  # The fields of a `Sentence` beside its words.


class Settings(pydantic.BaseModel):
    """The keys of a config's `model` section. They are stored with the model."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @property
    def reads_tags(self) -> bool:
        """Whether the model's input is a sentence's tags, so that it cannot work on words alone."""
        return False

    @property
    def supervision(self) -> tuple[Annotation, ...]:
        """The gold annotation that training may see. The rest is removed before the model gets a sentence."""
        return ()

    @property
    def default_protocol(self) -> str:
        """How trees are scored where the config does not say: with labels, if those were learned."""
        return "labelled" if "tree" in self.supervision else "klein2004"


@dataclass(frozen=True)
class Batch:
    """Sentences as padded token indices. A model that needs more subclasses it."""

    tokens: Int[Tensor, "batch length"]
    lengths: Int[Tensor, " batch"]
    sentences: Sequence[Sentence] = ()
    # True between two words where cleaning removed punctuation. Only a model that looks at it fills it in.
    breaks: Bool[Tensor, "batch length+1"] | None = field(default=None, kw_only=True)

    @staticmethod
    def pad(
        rows: Sequence[Sequence[int]], sentences: Sequence[Sentence] = (), device: torch.device | None = None
    ) -> Batch:
        """Pad rows of token indices with zeros."""
        lengths = [len(row) for row in rows]
        longest = max(lengths)
        padded = [[*row, *[0] * (longest - len(row))] for row in rows]
        return Batch(torch.tensor(padded, device=device), torch.tensor(lengths, device=device), sentences)


@dataclass(frozen=True)
class Data:
    """What a stage may prepare from. `batches(sentences)` groups sentences within the config's budget."""

    train: Sequence[Sentence]
    dev: Sequence[Sentence]
    batches: Callable[[Sequence[Sentence]], Sequence[Sequence[Sentence]]]


@dataclass(frozen=True)
class Stage:
    """A run of epochs under a fresh optimizer. Whatever is None comes from the config.

    Attributes:
        objective: handed to `Model.loss`: "marginal", "viterbi", "gold", or a name of the model's own.
        optimizer: a config's `optimizer` section, such as `{"kind": "mle", "smoothing": 0.1}`.
        epochs: the most epochs to run; 0 only prepares.
        select: picks the stage's sentences from the training set.
        prepare: changes the model in place before the first epoch, and may replace parameters with others
            of a new shape (split, merge, an initial M-step). Tables are unclaimed while it runs. It is not
            run again when a run resumes within the stage.
        initial: the stage only finds a starting point, so a run with `training.init_from` skips it.
    """

    name: str = "train"
    objective: str | None = None
    optimizer: Mapping[str, Any] | None = None
    epochs: int | None = None
    select: Callable[[Sequence[Sentence]], Sequence[Sentence]] | None = field(default=None, repr=False)
    prepare: Callable[[Data], None] | None = field(default=None, repr=False)
    initial: bool = False


class Parse(NamedTuple):
    """One analysis of a sentence. `posterior` is its share of the weight of all the sentence's analyses."""

    sentence: Sentence
    log_probability: float
    posterior: float


class Terms(NamedTuple):
    """What `Model.loss` gave, sorted out. `logged` holds all that it named but "loss"."""

    loss: Float[Tensor, " batch"]
    nll: Float[Tensor, " batch"] | None
    logged: Mapping[str, Float[Tensor, " batch"]]


def model_input(sentence: Sentence, settings: Any) -> Sequence[str]:
    """The sentence's tags if the model reads tags, and otherwise its words."""
    if not settings.reads_tags:
        return sentence.words
    if sentence.tags is None:
        raise sentence.error(
            "this model reads tags, but the sentence has none; give trees, CoNLL-U or word/TAG text"
            + (", or train with model.input=words" if hasattr(settings, "input") else "")
        )
    return sentence.tags
