"""Which format a file is in. It is read as annotated only on evidence that plain text would not give."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.formats import FORMATS, SUFFIX_FORMATS, leaves, tables
from pcfg_torch.corpus.formats.brackets import LABEL
from pcfg_torch.corpus.formats.file import File, Notes, Sample, has_small_letter, most
from pcfg_torch.corpus.formats.partial import is_partial
from pcfg_torch.corpus.punctuation import WELL_KNOWN_TAGS
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError

AS_TEXT = "--format text (data.format in a config) to read it as it is"
holds_tree = re.compile(rf"\({LABEL}\s*+\({LABEL}[\s(]").search

_ANNOTATED_SUFFIXES = (".pos", ".tag", ".tagged", ".conll", ".conllx", ".iob", ".bio", ".vrt", ".dep")
_WELL_KNOWN = {*WELL_KNOWN_TAGS, "NP", "VP", "PP", "ROOT", "TOP", "PU", "."} - {"IN", "TO", "X", "P", "/"}
_is_bare = re.compile(r"[^\W_]++|[-+]?\d*\.?\d+").fullmatch
_is_formal = re.compile(r"[A-Z\d_/]+").fullmatch
_has_tag = re.compile(
    r"[^\W_].*?(?:[/_|#\\^:][A-Z][A-Z$\d+-]*|\([A-Z]\w{0,5}\)|\|\S+|/[^\d/]{1,5})"
).fullmatch
# Annotation that no format reads: its name, what a line of it holds, and the share of lines that must.
_UNREAD = [
    ("XML, but not TIGER's", r"^(?i:<\?xml|<!DOCTYPE|<(TEI|alpino_ds|treebank|html|corpus)\b)", 0.001),
    ("SGML tags", r'^(?=.*/)(</?[A-Za-z?!][^<>\t]*>)+$|<\w+ \w+=["\w]', 0.001),
    ("labelled brackets", r"\[[A-Z/][A-Z#/\d-]+(/\w+)* +[^\]\[]*[a-z][^\]\[]*\]", 0.001),
    ("one word a line", r"^EOS$", 0.001),  # Japanese analysers end each sentence so
    ("labelled brackets", rf"[(\[{{]{LABEL}\s.*[(\[{{]{LABEL}\s|^\(\w+ / ", 0.5),
    ("nested brackets", r"^(?=.*[^\W\d]{3})[(\[](.*[(\[].*[)\]]\s*|\s*[(\[].*)[)\]]$", 0.5),
    ("Python's lists", r"""^\w*[(\[]+(['"]).+?\1, """, 0.5),
    ("dependency triples", r"^[\w:]+\(\S+-\d+, ", 0.5),
    ("grammar rules", r"^\S+ (-+>|→|::=) ", 0.5),
    ("lines after ids", r"^(#\S*\d\S*\s|\d+:\s|.* \|\|\| )", 0.5),
    ("no-break spaces in the place of spaces", r"^[^ \t]*[^\W\d]\u00a0[^ \t]*[^\W\d]\u00a0[^ \t]*$", 0.001),
    ("a spreadsheet's quoted cells, which --column 1 reads", r'^"(?=.* [,;] |.*"")\S.*\S"$', 0.001),
]


class Context(NamedTuple):
    """What is known beside a file's content."""

    suffix: str = ""
    knows: Callable[[str], bool] | None = None  # whether a model has a word
    annotated: bool = False  # whether text would be of no use
    partial: bool = False  # whether text may have brackets among its words


def judge(file: File, context: Context, choices: Collection[str] = FORMATS) -> str:
    """The file's format, or an error that names the option that settles it. A table's cells have fewer ``choices``."""
    sample, suffix = file.sample, context.suffix
    if (
        context.partial
        and suffix not in SUFFIX_FORMATS
        and sample.first[:1] not in "{["
        and is_partial(sample)
    ):
        return "partial"
    name = next(name for name in choices if FORMATS[name].fits(sample))
    if choices is FORMATS and name != "json" and (header := tables.first_row(sample, named=True)):
        raise file.error(f"{tables.choose_a_column(header)}; or give {AS_TEXT}")
    if doubt := _misreading(name, sample):
        raise file.error(f"{doubt}, or give --format {name} to read them as they are")
    if FORMATS[name].proves(sample):
        return name

    tokens = split_tokens(" ".join(sample.texts))
    has_cells = suffix in (".csv", ".tsv") or (sample.tabbed and " " in "".join(sample.data))
    is_even = has_cells or (sample.tabbed and name != "text" and not "".join(tokens).isdecimal())
    is_bare = not is_even and all(map(_is_bare, tokens))
    trial = _trial(file, name)
    words, tags = [w for each in trial for w in each.words], [t for each in trial for t in each.tags or ()]
    if _show_annotation(trial, sample, is_bare):
        return name
    is_expected = suffix in _ANNOTATED_SUFFIXES or (context.annotated and not is_bare)
    if suffix in SUFFIX_FORMATS or (name != "text" and is_expected):
        return SUFFIX_FORMATS.get(suffix, name)
    is_formal = not is_even and all(map(_is_formal, tokens))
    if is_bare or (is_formal and not most(tags, _WELL_KNOWN.__contains__, 0.4)):
        return "text"
    if (knows := context.knows) and not has_cells and (trial or not sample.tabbed):
        lost = list(set(tokens) - set(words)) if trial else [token for token in tokens if not _is_bare(token)]
        if most(lost, knows, 0.75):
            return "text"
        if most(lost, lambda token: not knows(token), 0.9) and (most(words, knows) or most(tags, knows, 0.9)):
            return name

    row = tables.first_row(sample) if choices is FORMATS and (has_cells or name == "text") else []
    if name == "text" and not row and (seen := _unread_annotation(sample)):
        raise file.error(
            f"this seems to hold {seen[0]}, as in {seen[1][:60]!r}; convert it, or give {AS_TEXT}"
        )
    if choices is FORMATS and (row or has_cells) and sample.data:
        raise file.error(f"{tables.choose_a_column(row or sample.data[0].split(chr(9)))}; or give {AS_TEXT}")
    if name != "text":
        example = "".join(sample.data[:1])[:60]
        raise file.error(
            f"{example!r} may be text or annotation; give --format {name} if annotation, or {AS_TEXT}"
        )
    return name


def _trial(file: File, name: str) -> list[Sentence]:
    """The sentences that a format finds in the sample."""
    found: list[Sentence] = []
    with suppress(InputError):
        for item in FORMATS[name].read(replace(file, lines=file.sample.lines, notes=Notes())):
            found += [item] if name != "text" and isinstance(item, Sentence) and item.words else []
    return found


def _are_well_known(labels: Sequence[str], letters: str = "", share: float = 0.3) -> bool:
    """Whether many labels are of two kinds from common tag sets, or start like three kinds, as ``nn-tl`` does."""
    exact = [label for label in labels if label in _WELL_KNOWN or label in {*letters}]
    stems = [re.split(r"(?<=[A-Z]{2})[^A-Z]", label.upper())[0] for label in labels if letters]
    near = [stem for stem in stems if stem in _WELL_KNOWN]
    return any(
        len(set(each)) > few and len(each) >= share * len(labels) for each, few in ((exact, 1), (near, 2))
    )


def _show_annotation(sentences: Sequence[Sentence], sample: Sample, is_bare: bool) -> bool:
    """Whether a trial reading gives what sequences of actions, code or digits would not."""
    words = [word for sentence in sentences for word in sentence.words]
    pairs = [pair for each in sentences if each.tags for pair in zip(each.words, each.tags, strict=True)]
    tags = [tag if tag != "." or not word.strip(".?!") else "" for word, tag in pairs]  # a/. is a path
    if not most(words, has_small_letter, 0.4) or len(words) == len(sentences) > 10:
        return False
    has_heads = len(sentences) > 1 and any(each.heads for each in sentences)
    if is_bare:
        return _are_well_known(tags, "NV" * has_heads, 0.5)
    if _are_well_known(tags, "NVnv" if sample.tabbed else "NV"):
        return True
    if trees := [sentence.tree for sentence in sentences if sentence.tree]:
        labels = [node.label for tree in trees for node in tree.subtrees() if node.label]
        is_treebank = len(labels) > len(tags) == len(words) >= max(10, 3 * len(trees))
        return is_treebank or _are_well_known(labels, "SNVsnv")
    # Other tags are few and unlike the words. They stand in paragraphs of tabbed rows, or mark full stops.
    kinds, spellings = set(tags), set(words)
    are_words = most(pairs, lambda pair: pair[1] != pair[0] and pair[1] in spellings, 0.3)
    are_tags = 0 < 4 * len(kinds) <= 3 * len(spellings) and not are_words
    stops = [
        each.tags[-1] for each in sentences if each.tags and len(each) > 2 and each.words[-1] in ".?!。।"
    ]
    has_stops = (
        len(stops) > 1 and len(spellings) > 9 and not any(w.isalnum() and t in stops for w, t in pairs)
    )
    has_paragraphs = sample.tabbed and 1 < len(sentences) < len(sample.rows)
    return (has_heads or are_tags) and (has_paragraphs or has_stops)


def _misreading(name: str, sample: Sample) -> str | None:
    """Why a format that fits might still give the wrong words."""
    is_quoted = re.compile(r'(.*\t)?("{4}|","|"\S+"\t"\S+")\t').match
    if name != "text" and sample.tabbed and any(map(is_quoted, sample.data)):
        return "a spreadsheet seems to have quoted some words; save the file with no quoting"
    if name in ("brackets", "square"):
        words = [token.rstrip(")]") for token in sample.tokens[:200] if token[0] not in "([)]+"]
        if len(words) > 2 and most(words, lambda word: _is_tagged(word) and "##" not in word):
            example = next(filter(_is_tagged, words))[:40]
            return f"the trees' words seem to carry tags, as {example!r} does; write each as (TAG word)"
        if dialect := leaves.possible_lemmas(sample):
            return f"the trees' leaves may hold lemmas; give --format {dialect} to drop those"
    return None


def _is_tagged(token: str) -> bool:
    return bool(_has_tag(token[:60]) and not _is_formal(token))


def _unread_annotation(sample: Sample) -> tuple[str, str] | None:
    """What annotation the sample seems to hold, with an example."""
    texts = [text[:200] + text[200:][-20:] for text in sample.texts]
    for what, pattern, share in _UNREAD:
        if most(texts, test := re.compile(pattern).search, share):
            return what, next(filter(test, texts))
    if len(sample.tokens) > 1 and most(sample.tokens, _is_tagged, 0.3 if len(sample.tokens) > 3 else 1):
        return "tagged words", " ".join(sample.tokens[:5])
    return None
