"""Trees, sentences, and the files that hold them. Nothing here needs torch."""

from pcfg_torch.corpus.batching import batch_by_length
from pcfg_torch.corpus.cleaning import Cleaning, clean
from pcfg_torch.corpus.formats import Formatter, format_sentence
from pcfg_torch.corpus.known import Known
from pcfg_torch.corpus.reading import ReadCounts, read
from pcfg_torch.corpus.restoring import flat_tree, restore
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.statistics import Statistics
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.corpus.vocabulary import Vocabulary
from pcfg_torch.corpus.writing import write

__all__ = [
    "Cleaning",
    "Formatter",
    "Known",
    "ReadCounts",
    "Sentence",
    "Statistics",
    "Tree",
    "Vocabulary",
    "batch_by_length",
    "clean",
    "flat_tree",
    "format_sentence",
    "read",
    "restore",
    "write",
]
