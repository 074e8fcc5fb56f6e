"""The config keys of grammars that are read off a treebank."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import Field

from pcfg_torch.base_model import Annotation, Settings
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.transforms import Binarization, Refinement, Transform


class TreebankSettings(Settings):
    """See `Transform` for the keys down to `head_rules`, and `Terminals` and `Lexicon` for the next four."""

    vertical: int = Field(default=1, ge=1)
    horizontal: int | None = Field(default=None, ge=0)
    binarization: Binarization = "right"
    collapse_unary: bool = False
    refinements: tuple[Refinement, ...] = ()
    head_tags: tuple[str, ...] = ()
    dominated_tags: tuple[str, ...] = ()
    split_words: int = Field(default=0, ge=0)  # this many of the most frequent words get tags of their own
    head_rules: str = "english"
    min_count: int = Field(default=1, ge=1)
    word_classes: bool = True
    word_prior: float = Field(default=0.5, ge=0)
    refinement_prior: float = Field(default=2.0, ge=0)
    fallback: bool = False  # also learn the barest grammar, so that nearly every sentence has a parse
    mbr_threshold: float = Field(default=0.4, gt=0, lt=1)  # MBR keeps the brackets more likely than this

    @property
    def supervision(self) -> tuple[Annotation, ...]:
        return ("tree",)

    def barest(self) -> "TreebankSettings":
        """The settings of the grammar with the fewest symbols, which parses nearly anything."""
        return TreebankSettings(
            horizontal=0, min_count=self.min_count, word_classes=self.word_classes, word_prior=self.word_prior
        )

    def frequent_words(self, sentences: Sequence[Sentence]) -> list[str]:
        counts = Counter(word.lower() for each in sentences if self.split_words for word in each.words)
        return [word for word, _ in counts.most_common(self.split_words)]

    def transform(
        self, split_words: Iterable[str], head_rules: HeadRules, own_tags: Iterable[str] | None = None
    ) -> Transform:
        return Transform(
            self.vertical,
            self.horizontal,
            self.binarization,
            self.collapse_unary,
            frozenset(self.refinements),
            frozenset(self.head_tags),
            frozenset(self.dominated_tags),
            frozenset(split_words),
            head_rules,
            None if own_tags is None else frozenset(own_tags),
        )
