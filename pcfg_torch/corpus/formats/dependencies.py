"""The columns word, tag, head and perhaps relation, as in NLTK's dependency treebank and Malt-TAB."""

from collections.abc import Sequence

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.formats.columns import read_columns
from pcfg_torch.corpus.formats.file import File, Items, Sample, most, split_columns
from pcfg_torch.corpus.formats.rows import Rows, cells, headed_sentence, paragraph, read_paragraphs
from pcfg_torch.corpus.sentence import Sentence


def _is_row(fields: Sequence[str]) -> bool:
    return len(fields) in (3, 4) and fields[2].strip().isdecimal()


def is_dependencies(sample: Sample) -> bool:
    return most(sample.rows, _is_row) and (sample.tabbed or any(row[2:3] == ["0"] for row in sample.rows))


def read_dependencies(file: File) -> Items:
    if file.sample.rows and all(len(row) == 2 for row in file.sample.rows):
        return read_columns(file)
    return read_paragraphs(file, _sentence)


def _sentence(file: File, rows: Rows) -> Sentence | None:
    table, numbers = [], []
    for number, text in rows:
        if text[0] == "#" and "\t" not in text and not _is_row(split_tokens(text)):  # "#" is also a word
            continue
        fields = split_columns(text)
        if len(fields) not in (3, 4):
            raise file.error(
                f"expected the columns word, tag and head, found {len(fields)}; is the file truncated?",
                number,
            )
        table.append([*fields, "_"][:4])
        numbers.append(number)
    return headed_sentence(file, numbers, *zip(*table, strict=True)) if table else None


def format_dependencies(sentence: Sentence) -> str:
    if sentence.heads is None and sentence.words:
        raise sentence.error("this sentence has no heads to write as dependencies; choose another format")
    columns = (sentence.words, sentence.tags, sentence.heads)
    return paragraph(zip(*(cells(column, len(sentence)) for column in columns), strict=True))
