"""What is taken out of a corpus before a model sees it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from sys import intern
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.corpus.punctuation import PUNCTUATION_TAGS, real_words
from pcfg_torch.corpus.sentence import Sentence, quick_sentence
from pcfg_torch.corpus.tokenizing import Tokenizer, tokenize
from pcfg_torch.corpus.tree import TOP, Tree

Item = TypeVar("Item")

NUMBER = "<num>"

_STARRED = r"\*(?!\*+$).*"  # * and *pro*, but a row of stars is text
_is_trace = re.compile(r"\*([A-Z?]+\*)?(?<!CB\*|RB\*)(-\d+)?").fullmatch  # *T*-1, but *LCB* is a brace
_NUMBER = re.compile(r"[-+]?[.,]?\d+(([.,:/-]|\\/)\d+)*")
_CATEGORY = re.compile(r"-[^-]+-|.(?:(?!\*[^\W\d]|\[[^\]]*=)[^-=;])*")
_is_binarized = re.compile(r"@|[^;{]*(\|<|\^|~|\+)").match
_is_numeral = re.compile(r"NUM|CD|CARD|SYM|FW|LS|N$").match


class Cleaning(BaseModel):
    """How one corpus is cleaned. The defaults keep every real word as it is."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    empty_labels: tuple[str, ...] = ("-NONE-", "CODE", "METADATA")
    """Nodes that hold no real words, removed with all that is under them."""
    empty_words: str | None = "auto"
    """A pattern for other empty elements; ``auto`` is ``*``, ``*pro*``, ``0`` and such in trees with an ID."""
    remove_function_tags: bool = True
    remove_punctuation: bool = False
    punctuation_tags: tuple[str, ...] = PUNCTUATION_TAGS
    lowercase: bool = False
    normalize_numbers: bool = False
    tag_column: Literal["upos", "xpos"] = "upos"
    min_length: int = Field(default=1, ge=1)
    max_length: int | None = Field(default=None, ge=1)
    """Lengths count the words that cleaning leaves."""
    tokenize: Tokenizer | None = None
    """How to divide plain text. Annotated sentences keep their words."""

    @field_validator("empty_words")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _check_lengths(self) -> "Cleaning":
        if self.max_length is not None and self.min_length > self.max_length:
            raise ValueError(f"min_length {self.min_length} is above max_length {self.max_length}")
        return self

    @property
    def is_raw(self) -> bool:
        """Whether annotation stays as it is written."""
        return not (self.empty_labels or self.empty_words or self.remove_function_tags)


@lru_cache(maxsize=4096)
def category(label: str) -> str:
    """A phrase label without function tags, indices and features: ``NP-SBJ-1``, ``NP=2`` and ``NP*SB`` are ``NP``.

    A label that binarization made, such as ``NP|<JJ-NN>``, stays whole.
    """
    label = label.partition("##")[0] or label
    match = None if _is_binarized(label) else _CATEGORY.match(label)
    return match[0] if match else label


def kept_words(sentence: Sentence, cleaning: Cleaning) -> Sequence[int]:
    return (
        real_words(sentence, cleaning.punctuation_tags)
        if cleaning.remove_punctuation
        else range(len(sentence))
    )


def clean(sentence: Sentence, cleaning: Cleaning) -> Sentence:
    """Apply all of ``cleaning`` but its length filter. The result may have no words; `restore` undoes it."""
    return replace(clean_words(clean_annotation(sentence, cleaning), cleaning), cleaning=cleaning)


def clean_annotation(sentence: Sentence, cleaning: Cleaning) -> Sentence:
    """Remove empty elements and function tags, name an unlabelled top node ``TOP``, and tokenize text."""
    if cleaning.tokenize:
        sentence = tokenize(sentence, cleaning.tokenize)
    if sentence.tree is None:
        if sentence.tags is None or set(sentence.tags).isdisjoint(cleaning.empty_labels):
            return sentence
        return select(
            sentence, [i for i, tag in enumerate(sentence.tags) if tag not in cleaning.empty_labels]
        )

    if cleaning.is_raw:
        return sentence  # as written, so that the top node and its ID can be written back
    pattern = cleaning.empty_words
    has_zeros = pattern == "auto" and bool(sentence.id) and not sentence.tree.label  # as CorpusSearch's do
    if pattern == "auto":
        pattern = _STARRED if has_zeros else None
    is_empty = re.compile(pattern).fullmatch if pattern else None
    # Penn's .prd files have no tags, so no -NONE- either.
    has_traces = cleaning.empty_words == "auto" and sentence.tags is None and not sentence.tree.label
    empty_labels, strip = cleaning.empty_labels, cleaning.remove_function_tags

    def rebuild(node: Tree, children: list[Tree | str | None]) -> Tree | None:
        if node.label in empty_labels:
            return None
        if has_traces:
            zero = "0" if node.label.startswith(("SBAR", "WH")) and children[:1] == ["0"] else None
            children = [None if isinstance(c, str) and (c == zero or _is_trace(c)) else c for c in children]
        if len(children) == 1 and isinstance(word := children[0], str):
            if is_empty and (is_empty(word) or (has_zeros and word == "0" and not _is_numeral(node.label))):
                return None
            return Tree(node.label.partition("##")[0] or "#", word) if strip and "##" in node.label else node
        kept = [child for child in children if child is not None]
        return Tree(category(node.label) if strip else node.label, kept) if kept else None

    tree = sentence.tree.fold(rebuild) or Tree(TOP, ())
    if tree.is_preterminal or not tree.label:
        tree = Tree(TOP, [tree] if tree.label else tree.children)
    cleaned = Sentence.from_tree(tree, sentence.id, sentence.file, sentence.line)
    if len(cleaned) == len(sentence):
        has_features = sentence.tags != cleaned.tags and "##" in "".join(sentence.tags or ())
        return replace(sentence, tree=cleaned.tree, tags=cleaned.tags if has_features else sentence.tags)
    if sentence.heads is not None:
        raise sentence.error("remove the tree's empty elements before giving the sentence heads")
    return replace(cleaned, columns=sentence.columns, marks=sentence.marks, known=sentence.known)


def clean_words(sentence: Sentence, cleaning: Cleaning, kept: Sequence[int] | None = None) -> Sentence:
    """Remove punctuation and normalize words, remembering the sentence as it was. `kept` is `kept_words`."""
    kept = kept_words(sentence, cleaning) if kept is None else kept
    words = sentence.words if len(kept) == len(sentence.words) else map(sentence.words.__getitem__, kept)
    spelt = tuple(map(_speller(cleaning.lowercase, cleaning.normalize_numbers), words))
    use_xpos = cleaning.tag_column == "xpos" and sentence.xpos is not None
    if spelt == sentence.words and not use_xpos:
        return sentence
    cleaned = select(sentence, kept, spelt)
    # No one else holds it yet, and a copy is slow.
    object.__setattr__(cleaned, "original", sentence if sentence.original is None else sentence.original)
    object.__setattr__(cleaned, "kept", tuple(kept) if sentence.kept is None else _pick(sentence.kept, kept))
    return replace(cleaned, tags=cleaned.xpos, xpos=None) if use_xpos else cleaned


@cache
def _speller(lowercase: bool, normalize_numbers: bool) -> Callable[[str], str]:
    @lru_cache(maxsize=1 << 16)
    def spell(word: str) -> str:
        word = plain_brackets(word).lower() if lowercase else plain_brackets(word)
        return NUMBER if normalize_numbers and _NUMBER.fullmatch(word) else intern(word)

    return spell


def select(sentence: Sentence, kept: Sequence[int], words: Sequence[str] | None = None) -> Sentence:
    """The sentence with only the words at ``kept``, respelt as ``words`` if given."""
    words = [sentence.words[index] for index in kept] if words is None else words
    tree = sentence.tree
    if tree is not None:
        spelling = dict(zip(kept, words, strict=True))
        tree = tree.map_words(lambda position, _: spelling.get(position))
    heads = None if sentence.heads is None else select_heads(sentence.heads, kept)
    relations = _pick(sentence.relations, kept)
    if heads and sentence.heads and sentence.relations and sentence.heads.count(0) == 1:
        root = sentence.relations[sentence.heads.index(0)]  # for whichever word takes the root's place
        relations = tuple(each if head else root for head, each in zip(heads, relations or (), strict=True))
    return quick_sentence(
        words,
        _pick(sentence.tags, kept),
        tree,
        heads,
        relations,
        _pick(sentence.xpos, kept),
        sentence.id,
        sentence.file,
        sentence.line,
        columns=sentence.columns,
        marks=sentence.marks,
        known=None if sentence.known is None else sentence.known.within(kept),
    )


def _pick(column: Sequence[Item] | None, kept: Sequence[int]) -> tuple[Item, ...] | None:
    return None if column is None else tuple([column[index] for index in kept])


def select_heads(heads: Sequence[int], kept: Sequence[int]) -> list[int]:
    """Heads among the words at ``kept``: a removed word's dependents go to its nearest kept ancestor.

    Where the root is removed, the first of its orphans takes its place and heads the others.
    """
    new_number = {0: 0} | {index + 1: number for number, index in enumerate(kept, 1)}
    selected = []
    heir = 0
    for number, index in enumerate(kept, 1):
        head, removed = heads[index], []
        while head not in new_number:
            removed.append(head)
            head = heads[head - 1]
            if len(removed) > len(heads):
                raise ValueError(f"the heads form a cycle: {list(heads)}")
        new_number.update(dict.fromkeys(removed, new_number[head]))
        if heads[index] and not new_number[head]:
            selected.append(heir)
            heir = heir or number
        else:
            selected.append(new_number[head])
    return selected


def cleaning_of(sentences: Iterable[Sentence]) -> Cleaning:
    """That which the sentences have had, less its limits on length."""
    found = next(filter(None, (each.cleaning for each in sentences)), Cleaning())
    return found.model_copy(update={"min_length": 1, "max_length": None})
