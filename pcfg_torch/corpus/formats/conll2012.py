"""OntoNotes as the CoNLL tasks of 2011 and 2012 gave it: document, part, number, word, tag, parse and more."""

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.formats.file import File, Items, Sample, most
from pcfg_torch.corpus.formats.rows import Rows, is_tree_part, read_paragraphs, tree_of
from pcfg_torch.corpus.sentence import Sentence


def is_conll2012(sample: Sample) -> bool:
    def fits(row: list[str]) -> bool:
        return (
            len(row) > 3
            and row[1].isdecimal()
            and row[2].isdecimal()
            and (begun or any(map(is_tree_part, row[5:6])))
        )

    begun = sample.first.startswith("#begin document")
    return most([row for row in sample.rows if not row[0].startswith("#")], fits)


def read_conll2012(file: File) -> Items:
    return read_paragraphs(file, _sentence)


def _sentence(file: File, rows: Rows) -> Sentence | None:
    table: list[list[str]] = []
    numbers = []
    for number, text in rows:
        if text[0] == "#":
            continue
        fields = split_tokens(text)
        if len(fields) < 4 or not fields[2].isdecimal() or (table and fields[2] == "0"):
            raise file.error(
                "expected the columns document, part, number, word, tag and parse, with a blank line between sentences",
                number,
            )
        if fields[3] == "[WORD]":
            raise file.error(
                "this is a skeleton, with no words; make the _conll files from OntoNotes first", number
            )
        table.append([*fields, "-", "-"][3:6])
        numbers.append(number)
    if not table:
        return None
    words, tags, parts = zip(*table, strict=True)
    if any("(" in part and "*" in part for part in parts):
        return Sentence.from_tree(tree_of(file, words, tags, parts, numbers), None, file.name, numbers[0])
    return Sentence(words, tags if any(map(str.isupper, tags)) else None, file=file.name, line=numbers[0])
