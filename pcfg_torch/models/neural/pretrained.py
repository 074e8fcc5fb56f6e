"""A vector for each word from a pretrained encoder, as a part that any neural model can take."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Self

import pydantic
import torch
from jaxtyping import Float
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcfg_torch.base_model import Settings
from pcfg_torch.corpus import Sentence
from pcfg_torch.models.neural.transformer import Transformer, locate
from pcfg_torch.storage.parts import StoredPart

_log = logging.getLogger(__name__)

_PARSING_BYTES = 64e6  # One batch is read several times over: for its tree, its tags and its confidence.

Words = tuple[str, ...]


class EncoderSettings(Settings):
    """The keys that `PretrainedEncoder` reads."""

    encoder: str | None = Field(default=None, min_length=1)
    encoder_layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    encoder_cache_gb: NonNegativeFloat = 4.0
    fine_tune: bool = False

    @pydantic.model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.encoder is None and (self.fine_tune or self.encoder_layers):
            raise ValueError("fine_tune and encoder_layers need model.encoder, a hub's model or a folder")
        return self


class PretrainedEncoder(StoredPart):
    """Each word's mean piece in some of a transformer's layers, side by side: `size` numbers.

    It reads a sentence as it was before cleaning, since capitals and punctuation are what it was trained on.
    A model that holds one stores a frozen one's name and revision, and a fine-tuned one whole.

    Args:
        settings: with the keys of `EncoderSettings`.
    """

    like: Tensor

    def __init__(self, settings: Any) -> None:
        super().__init__(f"encoder {settings.encoder}")
        self.settings, stored = settings, self.stored
        self.origin = (
            {key: stored[key] for key in ("source", "revision")} if stored else locate(settings.encoder)
        )
        source, revision, layers = self.origin["source"], self.origin["revision"], settings.encoder_layers
        self.tuned: Transformer | None = None
        if not settings.fine_tune:
            self._frozen = _frozen(source, revision, layers, settings.encoder)
        elif stored:
            self.tuned = Transformer.blank(stored)
        else:
            self.tuned = Transformer.load(source, revision, layers, settings.encoder, tuned=True).train()
        self.size = (self.tuned or self._frozen.transformer).size
        self.register_buffer("like", torch.zeros(0), persistent=False)  # It follows the model's `to`.

    def describe(self) -> dict[str, Any]:
        return self.origin | (self.tuned.describe() if self.tuned else {})

    def forward(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch n size"]:
        texts = [tuple((each.original or each).words) for each in sentences]
        if self.tuned:
            found = self.tuned(texts)
        else:
            room = self.settings.encoder_cache_gb * 1e9
            found = self._frozen.vectors(texts, self.like.device, room if self.training else None)
        kept = [
            rows if each.kept is None else rows[list(each.kept)]
            for each, rows in zip(sentences, found, strict=True)
        ]
        return pad_sequence(kept, batch_first=True).to(self.like)


class _Frozen:
    """A transformer with the vectors that it last gave. The runs of one process share it, as do copies of a model."""

    def __init__(self, transformer: Transformer) -> None:
        self.transformer = transformer.eval().requires_grad_(False)
        self.kept: OrderedDict[Words, Tensor] = OrderedDict()
        self.bytes, self.room, self._warned = 0, _PARSING_BYTES, False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def vectors(self, texts: Sequence[Words], device: torch.device, room: float | None) -> list[Tensor]:
        """On the CPU, in float16 whether kept or new, so that keeping them changes no result."""
        self.room = self.room if room is None else room
        if new := [words for words in dict.fromkeys(texts) if words not in self.kept]:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
                for words, rows in zip(new, self.transformer.to(device)(new), strict=True):
                    self.kept[words] = rows.to("cpu", torch.float16)
                    self.bytes += self.kept[words].nbytes
        found = [self.kept[words] for words in texts]
        for words in texts:
            self.kept.move_to_end(words)
        if room and self.bytes > room and not self._warned:
            self._warned = True
            _log.warning(
                "the encoder's vectors outgrow model.encoder_cache_gb, so some are computed each epoch"
            )
        while self.bytes > self.room:
            self.bytes -= self.kept.popitem(last=False)[1].nbytes
        return found


@lru_cache(maxsize=1)
def _frozen(source: str, revision: str, layers: tuple[int, ...] | None, name: str) -> _Frozen:
    return _Frozen(Transformer.load(source, revision, layers, name, tuned=False))
