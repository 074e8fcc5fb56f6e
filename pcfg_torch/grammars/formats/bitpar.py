"""BitPar, LoPar and disco-dop: counted rules as in Eisner's format, beside a lexicon of `word<tab>TAG count ...`."""

import re

from pcfg_torch.grammars.formats import eisner
from pcfg_torch.grammars.formats.items import NUMBER, read_weight
from pcfg_torch.grammars.formats.source import Source, Written, customary_start
from pcfg_torch.grammars.grammar import Grammar, Word

_ENTRY = re.compile(rf"([^\t]+(?=\t)|\S+)((?:\s+\S+\s+{NUMBER})+)")


def recognizes(source: Source) -> bool:
    return eisner.recognizes(source) and source.lexicon_path is not None


def read(source: Source) -> Grammar:
    written = eisner.rules(source, commented=False)
    for entry in source.lexicon(_ENTRY, "a word, then each of its tags with a count"):
        fields, word = entry[2].split(), (Word(entry[1].strip()),)
        pairs = zip(fields[::2], fields[1::2], strict=True)
        written += [Written(tag, word, read_weight(count, None), None) for tag, count in pairs]
    return source.grammar(written, customary_start(written), relative=True)
