"""What the models over tags share: their tags are the corpus's own, or classes induced from its words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt
from torch import Tensor

from pcfg_torch.base_model import Batch
from pcfg_torch.corpus import Sentence, Vocabulary, read
from pcfg_torch.corpus.cleaning import cleaning_of
from pcfg_torch.models.biases import BiasedModel, BiasedSettings
from pcfg_torch.models.lexical.word_classes import WordClasses


class TaggedSettings(BiasedSettings):
    tags: Literal["gold", "induced"] = "gold"
    classes: PositiveInt = 30
    class_rank: PositiveInt = 50
    class_text: str | list[str] | None = None  # The words to induce from, if not the training sentences.
    class_encoding: str = "utf-8"

    @property
    def reads_tags(self) -> bool:
        return self.tags == "gold"

    @property
    def tagged(self) -> bool:
        return True


class TaggedModel(BiasedModel):
    """A model whose vocabulary holds tags. Induced classes are stored with it, so that it parses raw text.

    A subclass whose shape depends on more than the vocabulary overrides `from_corpus` and `from_tensors`.
    """

    Settings: ClassVar[Any] = TaggedSettings
    classes: WordClasses | None = None

    @classmethod
    def from_corpus(cls, settings: Any, vocabulary: Vocabulary, rows: Sequence[Sequence[int]]) -> Self:
        """A new model for these training sentences, given as tag numbers."""
        return cls(settings, vocabulary)

    @classmethod
    def from_tensors(cls, settings: Any, vocabulary: Vocabulary, tensors: Mapping[str, Tensor]) -> Self:
        """A model that can load this `state_dict`."""
        return cls(settings, vocabulary)

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        classes = None if settings.reads_tags else _induce(settings, sentences)
        tags = [_tags(sentence, classes) for sentence in sentences]
        vocabulary = Vocabulary.build(tags)
        rows = [vocabulary.encode(row) for row in tags]
        model = cls.from_corpus(settings, vocabulary, rows)
        model.biases.fit(sentences, rows)
        model.classes = classes
        return model

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "classes": None if self.classes is None else self.classes.describe()}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        model = cls.from_tensors(settings, Vocabulary(description["tokens"], description["unknown"]), tensors)
        if description["classes"] is not None:
            model.classes = WordClasses.restore(description["classes"])
        return model

    def tags(self, sentence: Sentence) -> Sequence[str]:
        """The tags that the model reads the sentence as."""
        return _tags(sentence, self.classes)

    def encode(self, sentences: Sequence[Sentence]) -> Any:
        rows = [self.vocabulary.encode(self.tags(each)) for each in sentences]
        return self.biases.prepare(Batch.pad(rows, sentences, self.device))


def _induce(settings: TaggedSettings, sentences: Sequence[Sentence]) -> WordClasses:
    source = settings.class_text
    # Words are spelt as the model will meet them, but punctuation stays, as a telling neighbour.
    spelling = cleaning_of(sentences).model_copy(update={"remove_punctuation": False})
    text = sentences if source is None else read(source, spelling, encoding=settings.class_encoding)
    return WordClasses.induce([sentence.words for sentence in text], settings.classes, settings.class_rank)


def _tags(sentence: Sentence, classes: WordClasses | None) -> Sequence[str]:
    if classes is not None:
        return classes(sentence.words)
    if sentence.tags is None:
        raise sentence.error(
            "this model reads tags, but the sentence has none; give trees, CoNLL-U or word/TAG text, "
            "or train with model.tags=induced"
        )
    return sentence.tags
