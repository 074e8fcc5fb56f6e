"""A large training corpus in little memory: arrays of numbers, from which a sentence's fields are made on demand."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from itertools import accumulate, chain, count, islice, repeat
from operator import attrgetter, is_, is_not
from typing import Any

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree, _unflatten

Column = Callable[[int], Any]  # from a sentence's row in its block to the value of one field

_LEFT_PLAIN = 40_000  # sentences, as many as the Penn Treebank's: plain ones are quicker to read
_ROWS = tuple(range(2000))  # of a block; all blocks share these objects
_FIELDS = tuple(each.name for each in fields(Sentence))


class PackedSentence:
    """Stands for a `Sentence`, whose 200 bytes a subclass would inherit. Copies of it are plain sentences."""

    __slots__ = ("_block", "_row")

    def __init__(self, block: dict[str, Column], row: int) -> None:
        self._block, self._row = block, row

    @property  # type: ignore[misc]
    def __class__(self) -> type[Sentence]:  # type: ignore[override]
        return Sentence  # for `isinstance`, `dataclasses.replace` and `==`

    def __len__(self) -> int:
        return self._block["length"](self._row)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return Sentence, attrgetter(*_FIELDS)(self)


def _field(name: str) -> property:
    return property(lambda self: self._block[name](self._row))


for _name, _member in vars(Sentence).items():
    if _name in _FIELDS:
        setattr(PackedSentence, _name, _field(_name))
    elif _name not in vars(PackedSentence) and _name not in ("__setattr__", "__delattr__"):
        setattr(PackedSentence, _name, _member)


class _PackedTree(Tree):
    """Its nodes are made when they are first read: most callers only ask whether there is a tree."""

    __slots__ = ("_flatten",)

    def __init__(self, nodes: Column, row: int) -> None:
        object.__setattr__(self, "_flatten", partial(nodes, row))

    def __getattr__(self, name: str) -> Any:
        if name in Tree.__slots__ and isinstance(tree := _unflatten(self._flatten()), Tree):
            Tree.__init__(self, tree.label, tree.children)
        return object.__getattribute__(self, name)


def pack(sentences: Iterable[Sentence], held: int = 0) -> Iterator[Sentence]:
    """Equal sentences, for a corpus that has `held` so far. Packed ones make a field anew each time it is read."""
    yield from islice(stream := iter(sentences), max(0, _LEFT_PLAIN - held))
    while part := list(islice(stream, len(_ROWS))):
        is_new = {Sentence} <= set(map(type, part)) <= {Sentence, PackedSentence}  # a subclass may hold more
        yield from map(_sentences(part), _ROWS[: len(part)]) if is_new else part


def _sentences(sentences: Sequence[Sentence]) -> Column:
    values = {name: list(map(attrgetter(name), sentences)) for name in _FIELDS}
    values["length"] = list(map(len, values["words"]))
    return partial(PackedSentence, {name: _column(each) for name, each in values.items()})


def _column(values: Sequence[Any]) -> Column:
    """The form follows from the values, so a new field of `Sentence` needs nothing here."""
    first = values[0]
    if all(map(is_, values, repeat(first))):
        return lambda _: first
    if type(None) in (kinds := set(map(type, values))):
        places = array("H", accumulate(map(is_not, values, repeat(None)), initial=0))
        given = _column([each for each in values if each is not None])
        return lambda row: given(places[row]) if places[row] < places[row + 1] else None
    if kinds <= {Sentence, PackedSentence}:
        return _sentences(values)
    if kinds <= {Tree, _PackedTree}:
        return partial(_PackedTree, _tuples([tree._flatten() for tree in values]))
    if kinds == {tuple}:
        return _tuples(values)
    return (array("q", values) if kinds == {int} else values).__getitem__


def _tuples(rows: Sequence[Sequence[Any]]) -> Column:
    numbers: dict[Any, int] = defaultdict(count().__next__)
    found = list(map(numbers.__getitem__, chain.from_iterable(rows)))
    flat = array("B" if len(numbers) <= 1 << 8 else "H" if len(numbers) <= 1 << 16 else "I", found)
    ends, items = array("I", accumulate(map(len, rows), initial=0)), list(numbers)
    return lambda row: tuple([items[number] for number in flat[ends[row] : ends[row + 1]]])
