"""Which words are punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from pcfg_torch.corpus.sentence import Sentence

OTHER_TAGS = "auto"  # Among punctuation tags: under an unknown tag, the word's characters decide.
PENN_PUNCTUATION = (",", ".", ":", "``", "''", "-LRB-", "-RRB-", "$", "#")
# Then Universal Dependencies; Keyaki and the Chinese Treebank; CRAFT and OntoNotes; Negra and Tiger.
PUNCTUATION_TAGS = (*PENN_PUNCTUATION, "PUNCT", "PU", "QUOT", "HYPH", "NFP", "$,", "$.", "$(", OTHER_TAGS)
# The tags by which those treebanks say that a sign, such as a possessive's apostrophe, is a word.
_SIGN_TAGS = (
    "CC CD DT FW IN JJ LS NN NNP NNS POS RB RBR SYM TO UH VBP VBZ ADD AFX GW XX / CL P ADJD KON NE XY"
)
UNIVERSAL_TAGS = "ADJ ADP ADV AUX CCONJ CONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
_WORD_TAGS = frozenset([*_SIGN_TAGS.split(), *UNIVERSAL_TAGS.split()]) - {"PUNCT"}


@lru_cache(maxsize=1 << 16)
def is_punctuation(word: str) -> bool:
    """Whether a word is punctuation by its characters. As in WSJ10, $ and # are, and % and & are not."""
    return all(
        character in "`$" or (unicodedata.category(character)[0] == "P" and character not in "%&@§‰")
        for character in re.sub(r"-[LR][RSC]B-|\*[LR]RB\*|-Fp[at]-", "(", word)
    )


def real_words(sentence: Sentence, punctuation_tags: Sequence[str] = PUNCTUATION_TAGS) -> list[int]:
    """The positions of the words that are not punctuation."""
    if sentence.tags is None:
        return [index for index, word in enumerate(sentence.words) if not is_punctuation(word)]
    marks = frozenset(punctuation_tags)
    guess = OTHER_TAGS in marks
    return [
        index
        for index, (word, tag) in enumerate(zip(sentence.words, sentence.tags, strict=True))
        if tag not in marks and not (guess and tag not in _WORD_TAGS and is_punctuation(word))
    ]
