"""Which words are punctuation."""

import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, Generic, TypeVar

from pcfg_torch.corpus.known import FREE
from pcfg_torch.corpus.sentence import Sentence

Item = TypeVar("Item")

OTHER_TAGS = "auto"  # Among punctuation tags: any unknown tag most of whose words are marks.
PENN_PUNCTUATION = (",", ".", ":", "``", "''", "-LRB-", "-RRB-", "$", "#")
# Then Universal Dependencies; Keyaki and the Chinese Treebank; CRAFT and OntoNotes; Negra and Tiger.
PUNCTUATION_TAGS = (*PENN_PUNCTUATION, "PUNCT", "PU", "QUOT", "HYPH", "NFP", "$,", "$.", "$(", OTHER_TAGS)
# Those treebanks' tags of words, which a sign such as a possessive's apostrophe may have.
_TREEBANK_TAGS = (
    "CC CD DT EX FW IN JJ JJR JJS LS MD NN NNP NNPS NNS PDT POS PRP PRP$ RB RBR RBS RP SYM TO UH VB VBD VBG VBN VBP "
    "VBZ WDT WP WP$ WRB ADD AFX GW XX / CL P VV NR PN DEG ADJA ADJD APPR ART KON NE PPER VAFIN VVFIN XY"
)
UNIVERSAL_TAGS = "ADJ ADP ADV AUX CCONJ CONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
WELL_KNOWN_TAGS = frozenset([*_TREEBANK_TAGS.split(), *UNIVERSAL_TAGS.split()])
_WORD_TAGS = WELL_KNOWN_TAGS - {"PUNCT"}
_SETTLED = WELL_KNOWN_TAGS | {*PUNCTUATION_TAGS}
_NO_TAGS = frozenset(("UNK", "_", "-"))  # what parsers that do not tag put in the place of tags
_AHEAD = 20_000  # sentences


@lru_cache(maxsize=1 << 16)
def is_punctuation(word: str) -> bool:
    """Whether a word is punctuation by its characters. As in WSJ10, $ and # are, and % and & are not."""
    return all(
        character in "`$" or (unicodedata.category(character)[0] == "P" and character not in "%&@§‰")
        for character in re.sub(r"-[LR][RSC]B-|\*[LR]RB\*|-Fp[at]-", "(", word)
    )


class Marks(Generic[Item]):
    """The tags most of whose words, in one corpus, are punctuation marks. Iterating it passes the corpus on.

    Only a question about a tag makes it read ahead, and the answer then stands.
    """

    def __init__(self, items: Iterable[Item], ahead: int = _AHEAD) -> None:
        self._waiting: deque[Item] = deque()
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._rest, self._ahead = _counted(items, self._pairs), ahead
        self._lead: Counter[str] = Counter()  # of marks over other words
        self._answers: dict[object, bool] = dict.fromkeys(PUNCTUATION_TAGS, True)

    def __iter__(self) -> Iterator[Item]:
        for item in self._rest:
            yield item
            while self._waiting:
                yield self._waiting.popleft()

    def __contains__(self, tag: object) -> bool:
        if tag not in self._answers:
            self._waiting += islice(self._rest, max(0, self._ahead - len(self._waiting)))
            while self._pairs:
                (own, word), count = self._pairs.popitem()
                self._lead[own] += count if is_punctuation(word) else -count
            self._answers[tag] = self._lead[str(tag)] > 0
        return self._answers[tag]

    def __reduce__(self) -> tuple[Any, ...]:
        tags = {*self._answers, *self._lead, *(tag for tag, _ in self._pairs)}
        return frozenset, ([tag for tag in tags if tag in self],)


def _counted(items: Iterable[Item], pairs: Counter[tuple[str, str]]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Sentence) and item.tags and not _SETTLED.issuperset(item.tags):
            pairs.update(zip(item.tags, item.words, strict=True))
        yield item


def real_words(sentence: Sentence, punctuation_tags: Sequence[str] = PUNCTUATION_TAGS) -> list[int]:
    """The positions of the words that are not punctuation."""
    if sentence.tags is None or (_NO_TAGS.issuperset(sentence.tags) and OTHER_TAGS in punctuation_tags):
        return [index for index, is_mark in enumerate(map(is_punctuation, sentence.words)) if not is_mark]
    tags, own = set(punctuation_tags), set(sentence.tags)
    if OTHER_TAGS in tags and (unknown := own - tags - _WORD_TAGS):
        marks = Marks([sentence]) if sentence.marks is None else sentence.marks
        tags.update(tag for tag in unknown if tag in marks)
    pairs = enumerate(zip(sentence.tags, sentence.words, strict=True))
    return [
        index for index, (tag, word) in pairs if not (is_punctuation(word) if tag == FREE else tag in tags)
    ]
