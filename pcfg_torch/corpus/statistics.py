"""What a corpus holds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pcfg_torch.corpus.sentence import Sentence


@dataclass
class Statistics:
    """Running counts over sentences."""

    trees: int = 0
    dependency_trees: int = 0
    lengths: Counter[int] = field(default_factory=Counter)
    word_counts: Counter[str] = field(default_factory=Counter)
    tags: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    relations: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, sentences: Iterable[Sentence]) -> "Statistics":
        statistics = cls()
        for sentence in sentences:
            statistics.add(sentence)
        return statistics

    def add(self, sentence: Sentence) -> None:
        self.lengths[len(sentence)] += 1
        self.word_counts.update(sentence.words)
        self.tags.update(sentence.tags or ())
        self.relations.update(sentence.relations or ())
        self.dependency_trees += sentence.heads is not None
        if sentence.tree is not None:
            self.trees += 1
            self.labels.update(node.label for node in sentence.tree.subtrees() if not node.is_preterminal)

    @property
    def sentences(self) -> int:
        return self.lengths.total()

    @property
    def words(self) -> int:
        return self.word_counts.total()

    def to_dict(self) -> dict[str, Any]:
        """Totals, then counts by label (commonest first) and by length, ready for JSON."""
        return {
            "sentences": self.sentences,
            "words": self.words,
            "word_types": len(self.word_counts),
            "trees": self.trees,
            "dependency_trees": self.dependency_trees,
            "min_length": min(self.lengths, default=0),
            "mean_length": self.words / max(self.sentences, 1),
            "max_length": max(self.lengths, default=0),
            "labels": dict(self.labels.most_common()),
            "tags": dict(self.tags.most_common()),
            "relations": dict(self.relations.most_common()),
            "lengths": dict(sorted(self.lengths.items())),
        }
