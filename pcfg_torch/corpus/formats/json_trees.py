"""JSON, as one value a line or one document: trees as nested lists or objects, and records of sentences."""

import json
import math
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from pcfg_torch.corpus.confidence import Bracket, Confidence
from pcfg_torch.corpus.escapes import escape, printable
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt
from pcfg_torch.corpus.formats.rows import checked_heads
from pcfg_torch.corpus.formats.tables import Record, choose_a_column
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tokenizing import Offsets
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError

_SHAPES = '["S", ["N", "owls"], ...], {"label": ..., "children": [...]}, or an object with "words" or "tree"'
_HALF_A_PAIR = "a string holds half of a surrogate pair; mend or remove it"
_has_surrogate = re.compile("[\ud800-\udfff]").search
_is_tree_text = re.compile(r"\(.*\s.*\)\s*", re.DOTALL).fullmatch


def is_json(sample: Sample) -> bool:
    start = " ".join(sample.texts[:8]) if sample.first.startswith(("[", "{")) else ""
    return bool(re.match(r'[\[\s]*+(\{\s*+"[^"]*+"\s*+:|"[^"]*+"(,|\]|\s++,\s*+\[))', start))


def read_json(file: File) -> Items:
    for number, value in _values(file):
        if isinstance(value, InputError):
            yield value
        else:
            for each in _records(value):
                yield from attempt(_sentence, file, number, each)


def records(file: File, column: str) -> Iterator[Record | InputError]:
    """Each object as a row of a table. A list of strings in the column is the sentence's words."""
    for number, value in _values(file):
        for row in _records(value):
            if isinstance(row, InputError):
                yield row
            elif not isinstance(row, dict) or column not in row:
                keys = (
                    f"the keys {', '.join(map(repr, list(row)[:20]))}" if isinstance(row, dict) else "no keys"
                )
                yield file.error(f"there is no column {column!r}; this record has {keys}", number)
            elif not (isinstance(cell := row[column] or "", str) or _are_words(cell)):
                yield file.error(f"the column {column!r} must hold text, or a list of words", number)
            elif _has_surrogate(json.dumps(row, ensure_ascii=False)):
                yield file.error(_HALF_A_PAIR, number)
            else:
                others = {key or "_": _cell(each) for key, each in row.items() if key != column}
                yield number, cell if isinstance(cell, str) else " ".join(map(escape, cell)), others


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _values(file: File) -> Iterator[tuple[int, Any]]:
    """Each value with its first line. If the first line is a value, each one is, and the file streams."""
    numbered = enumerate(file.lines, 1)
    for number, line in numbered:
        if line.strip():
            first = list(_decoded(file, line, number))
            if isinstance(first[-1][1], InputError):
                yield from _decoded(file, "".join(chain([line], (text for _, text in numbered))), number)
            else:
                yield from chain(first, (each for at, text in numbered for each in _decoded(file, text, at)))


def _decoded(file: File, text: str, line: int) -> Iterator[tuple[int, Any]]:
    decoder, visible, start, end = json.JSONDecoder(), re.compile(r"\S"), 0, 0
    while found := visible.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = line + text.count("\n", start, min(error.pos, len(text.rstrip())))
            value, end = file.error(f"not JSON ({error.msg}); is the file truncated?", place), len(text)
        except (RecursionError, ValueError):
            value, end = file.error("this JSON nests too deep, or holds too long a number", line), len(text)
        yield line, value


def _records(value: Any) -> list[Any]:
    if isinstance(value, dict) and isinstance(listed := _first(value, "sentences trees data items"), list):
        return listed
    is_list = isinstance(value, list) and value and not isinstance(value[0], str) and not _are_pairs(value)
    return value if is_list or (_are_words(value) and value and all(map(_is_tree_text, value))) else [value]


def _are_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) and each for each in value)


def _are_pairs(value: Any) -> bool:
    return (
        isinstance(value, list) and bool(value) and all(_are_words(each) and len(each) == 2 for each in value)
    )


def _sentence(file: File, line: int, value: Any) -> Sentence:
    try:
        sentence = _record(file, line, value)
    except InputError as error:
        raise file.error(error.reason, line) from None
    if _has_surrogate(
        "".join([*sentence.words, *(sentence.tags or ()), *(sentence.relations or ()), str(sentence.tree)])
    ):
        raise file.error(_HALF_A_PAIR, line)
    return sentence


def _record(file: File, line: int, value: Any) -> Sentence:
    if isinstance(value, str):
        value = {"tree": value}
    if _are_pairs(value):
        return Sentence([pair[0] for pair in value], [pair[1] for pair in value], file=file.name, line=line)
    if _are_words(value) and not (len(value) == 2 and value[0].isupper() and len(value[0]) > 1):
        if 2 * sum(" " in word for word in value) > len(value):
            raise InputError(
                "a list of strings is one sentence's words; give each sentence a list, or a line of text"
            )
        return Sentence(value, file=file.name, line=line)
    if not isinstance(value, dict) or "children" in value:
        return Sentence.from_tree(_tree(value, chains=isinstance(value, list)), None, file.name, line)

    given = _first(value, "tree parse parse_tree")
    tree = None if not given else Tree.parse(given) if isinstance(given, str) else _tree(given, chains=False)
    words, tags = _first(value, "words tokens"), _first(value, "tags pos upos")
    if tree is not None:
        leaves = Sentence.from_tree(tree)
        if _are_words(words) and len(words) != len(leaves):
            raise InputError(f"{len(words)} words, but the tree has {len(leaves)}")
        tree, words, tags = leaves.tree, list(leaves.words), leaves.tags and list(leaves.tags)
    if words is None:
        raise InputError(choose_a_column(list(value)).rpartition(", or")[0])
    relations, heads, name = _first(value, "relations deprel"), _first(value, "heads head"), value.get("id")
    if not all(column is None or _are_words(column) for column in (words, tags, relations)):
        raise InputError("words, tags and relations must be lists of strings")
    if isinstance(heads, list) and set(map(str, heads)) <= {"_"}:
        heads = None
    if heads is not None:
        heads = (
            checked_heads(file, list(map(str, heads)), [line] * len(heads)) if isinstance(heads, list) else ()
        )
    name = name if name is None or isinstance(name, str) else ascii(name)
    more: dict[str, Any] = {
        "confidence": _confidence(value, len(words)),
        "offsets": _offsets(value, len(words)),
    }
    return Sentence(words, tags or None, tree, heads, relations, id=name, file=file.name, line=line, **more)


def _is_probability(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1.001  # sums are rounded


def _is_span(value: Any) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [int, int] and 0 <= value[0] <= value[1]


def _confidence(record: dict[str, Any], length: int) -> Confidence | None:
    """Other programs' records may use the other keys for other things, so only those with a posterior count."""
    if not _is_probability(record.get("posterior")):
        return None
    brackets, arcs = record.get("brackets") or [], record.get("arc_probabilities") or []
    if not isinstance(brackets, list) or not all(
        isinstance(each, dict)
        and isinstance(each.get("label"), str)
        and _is_span([each.get("start"), each.get("end")])
        and each["end"] <= length
        and _is_probability(each.get("probability"))
        for each in brackets
    ):
        raise InputError(
            "each of the brackets needs a label, a start and an end among the words, and a probability"
        )
    if (
        not isinstance(arcs, list)
        or len(arcs) not in (0, length)
        or not all(each is None or _is_probability(each) for each in arcs)
    ):
        raise InputError("arc_probabilities must have a probability, or null, for each word")
    found = tuple(Bracket(*map(each.get, Bracket._fields)) for each in brackets)
    return Confidence(record["posterior"], found, tuple(arcs))


def _offsets(record: dict[str, Any], length: int) -> Offsets | None:
    spans, file = record.get("offsets"), record.get("file")
    if not (isinstance(spans, list) and len(spans) == length and all(map(_is_span, spans))):
        return None
    return Offsets(map(tuple, spans), file if isinstance(file, str) else None)


def _first(record: dict[str, Any], keys: str) -> Any:
    return next((record[key] for key in keys.split() if key in record), None)


def _parts(value: Any, may_be_empty: bool = False) -> tuple[str, list[Any]]:
    label, children = None, None
    if isinstance(value, list) and value:
        label, children = value[0], value[1:]
    elif isinstance(value, dict):
        label, word = _first(value, "label tag type name cat"), _first(value, "word text value")
        children = value.get("children") or ([] if word is None else [word])
    if (
        not isinstance(label, str)
        or not isinstance(children, list)
        or "" in children
        or (not children and isinstance(value, list) and not may_be_empty)
    ):
        raise InputError(f"expected {_SHAPES}")
    return label, children


def _tree(value: Any, chains: bool) -> Tree:
    """With ``chains``, the label ``VP+VERB`` is a VP over a VERB. An object with no children is a word."""
    label, children = _parts(value)
    stack: list[tuple[str, Iterator[Any], list[Tree | str]]] = [(label, iter(children), [])]
    while True:
        label, rest, built = stack[-1]
        for child in rest:
            name, children = (child, []) if isinstance(child, str) else _parts(child, not chains)
            if children or isinstance(child, list):  # a grammar's empty phrase is ["Det"]
                stack.append((name, iter(children), []))
                break
            built.append(name)
        else:
            stack.pop()
            for link in reversed(re.split(r"(?<=[\w>$])\+(?=.)", label) if chains else [label]):
                tree = Tree(link, built)
                built = [tree]
            if not stack:
                return tree
            stack[-1][2].append(tree)


def format_json(sentence: Sentence, /, **fields: Any) -> str:
    """One object on one line, with any other ``fields`` first. JSON has no infinity, so that is null."""
    record = {key: _finite(value) for key, value in fields.items()}
    names = ("id", "words", "tags", "heads", "relations", "columns")
    record |= {name: column for name in names if (column := getattr(sentence, name)) is not None}
    record |= _places(sentence) | _probabilities(sentence)
    text = json.dumps(record, ensure_ascii=False)
    if sentence.tree is not None:
        text = f'{text[:-1]}, "tree": {_nested(sentence.tree)}}}'
    return printable(text) + "\n"


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _places(sentence: Sentence) -> dict[str, Any]:
    offsets = (sentence.original or sentence).offsets
    if offsets is None:
        return {}
    spans = offsets if sentence.kept is None else [offsets[index] for index in sentence.kept]
    file = getattr(offsets, "file", None)
    # A name that is not in the file system's encoding has surrogates, which UTF-8 cannot hold.
    return ({"file": file.encode(errors="replace").decode()} if file else {}) | {"offsets": list(spans)}


def _probabilities(sentence: Sentence) -> dict[str, Any]:
    if (confidence := sentence.confidence) is None:
        return {}
    record: dict[str, Any] = {"posterior": _finite(confidence.posterior)}
    if sentence.tree is not None or confidence.brackets or not sentence.words:
        record["brackets"] = [
            each._asdict() | {"probability": _finite(each.probability)} for each in confidence.brackets
        ]
    if confidence.arcs:
        record["arc_probabilities"] = list(map(_finite, confidence.arcs))
    return record


def _nested(tree: Tree) -> str:
    """As `json.dumps` would write nested lists, but at any depth."""
    parts: list[str] = []
    stack: list[Tree | str | None] = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, Tree):
            parts.append(", [" + json.dumps(node.label, ensure_ascii=False))
            stack += [None, *node.children[::-1]]
        else:
            parts.append("]" if node is None else ", " + json.dumps(node, ensure_ascii=False))
    return "".join(parts)[2:]
