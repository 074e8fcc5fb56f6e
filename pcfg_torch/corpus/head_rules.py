"""Head rules: a replaceable table that says which child of a phrase is its head.

A table is text with one search a line, `PARENT DIRECTION LABEL...`, tried in order until one finds a child:

    VP  left       VBD VBZ VP    each label in turn, looking from the left
    NP  right-any  NN NNS        the first child from the right that has any of the labels
    NP  right                    with no label: the side to fall back on

`*` stands for every parent that has no line of its own. `%punctuation TAG...` lists tags that a fallback
passes over. `%conjunctions TAG...` moves the head of `X and HEAD` to X. A line that starts with `#` is a
comment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.files import note_input

_PUNCTUATION = "%punctuation , . : `` '' -LRB- -RRB- HYPH PU PUL PUR PUQ QUOT PUNCT $, $. $(\n"

# Collins 1999, appendix A, with the labels of later Penn-style treebanks (NML, NX) treated as noun phrases.
_NOUN_PHRASE = """\
{0} right-any NN NNP NNPS NNS NX NML POS JJR
{0} left      NP
{0} right-any $ ADJP PRN
{0} right     CD
{0} right-any JJ JJS RB QP
{0} right
"""
_ENGLISH = """\
%conjunctions CC CONJP
ADJP   left  NNS QP NN $ ADVP JJ VBN VBG ADJP JJR NP JJS DT FW RBR RBS SBAR RB
ADVP   right RB RBR RBS FW ADVP TO CD JJR JJ IN NP JJS NN
CONJP  right CC RB IN
FRAG   right
INTJ   left
LST    right LS :
NAC    left  NN NNS NNP NNPS NP NAC EX $ CD QP PRP VBG JJ JJS JJR ADJP FW
PP     right IN TO VBG VBN RP FW
PP     left  PP
PRN    left
PRT    right RP
QP     left  $ IN NNS NN JJ RB DT CD NCD QP JJR JJS
RRC    right VP NP ADVP ADJP PP
S      left  TO IN VP S SBAR ADJP UCP NP
SBAR   left  WHNP WHPP WHADVP WHADJP IN DT S SQ SINV SBAR FRAG
SBARQ  left  SQ S SINV SBARQ FRAG
SINV   left  VBZ VBD VBP VB MD VP S SINV ADJP NP
SQ     left  VBZ VBD VBP VB MD VP SQ
UCP    right
VP     left  TO VBD VBN MD VBZ VB VBG VBP VP ADJP NN NNS NP
WHADJP left  CC WRB JJ ADJP
WHADVP right CC WRB
WHNP   left  WDT WP WP$ WHADJP WHPP WHNP
WHPP   right IN TO FW
*      left
""" + "".join(_NOUN_PHRASE.format(label) for label in ("NP", "NX", "NML"))

TABLES = {
    "english": _PUNCTUATION + _ENGLISH,
    "head-initial": _PUNCTUATION + "* left\n",
    "head-final": _PUNCTUATION + "* right\n",
}
_DIRECTIONS = ("left", "right", "left-any", "right-any")


@dataclass(frozen=True)
class _Search:
    from_left: bool
    any_label: bool
    labels: tuple[str, ...]

    def positions(self, children: Sequence[str]) -> range:
        return range(len(children)) if self.from_left else range(len(children) - 1, -1, -1)

    def find(self, children: Sequence[str]) -> int | None:
        groups = [self.labels] if self.any_label else [(label,) for label in self.labels]
        return next((i for group in groups for i in self.positions(children) if children[i] in group), None)


class HeadRules:
    """A table of head rules. `HeadRules(rules.text)` is the same table, so a model can store it.

    Where no search finds a child, the head is the first child that is not punctuation, from the side of the
    parent's last search. Under a parent that the table does not list, a child whose label starts like the
    parent's (N in NP, V in VP) comes first: most treebanks name a phrase after its head.
    """

    def __init__(self, text: str, source: str = "head rules") -> None:
        self.text = text
        self._searches: dict[str, list[_Search]] = {}
        self._tags: dict[str, set[str]] = {"%punctuation": set(), "%conjunctions": set()}
        for number, line in enumerate(text.splitlines(), start=1):
            parent, *fields = line.split() or ["#"]
            if parent in self._tags:
                self._tags[parent].update(fields)
            elif fields and fields[0] in _DIRECTIONS and not parent.startswith("#"):
                search = _Search(fields[0].startswith("left"), fields[0].endswith("any"), tuple(fields[1:]))
                self._searches.setdefault(parent, []).append(search)
            elif not parent.startswith("#"):
                raise InputError(
                    f"cannot read {line.strip()!r}; write PARENT DIRECTION LABEL..., "
                    f"where DIRECTION is one of {', '.join(_DIRECTIONS)}",
                    source,
                    number,
                )
        if not self._searches:
            raise InputError("no head rules found; write lines such as 'VP left VBD VBZ'", source)

    @classmethod
    def load(cls, name: str | Path = "english") -> "HeadRules":
        """The built-in table `english`, `head-initial` or `head-final`, or the table in a UTF-8 file."""
        if name in TABLES:
            return cls(TABLES[str(name)])
        try:
            note_input(name)
            return cls(Path(name).read_text(encoding="utf-8-sig"), str(name))
        except UnicodeDecodeError as error:
            raise InputError(f"head rules must be saved as UTF-8 ({error.reason})", name) from None
        except OSError as error:
            raise InputError(
                f"cannot read head rules ({error.strerror}); give a file or one of {', '.join(TABLES)}", name
            ) from None

    def head_child(self, parent: str, children: Sequence[str]) -> int:
        """The position of the head among the labels of a phrase's children."""
        searches = self._searches.get(parent) or self._searches.get("*") or [_Search(True, False, ())]
        head = next((i for search in searches if (i := search.find(children)) is not None), None)
        punctuation = self._tags["%punctuation"]
        if head is None:
            positions = searches[-1].positions(children)
            candidates = [i for i in positions if children[i] not in punctuation] or list(positions)
            if parent not in self._searches:
                candidates = [i for i in candidates if children[i][:1] == parent[:1]] or candidates
            head = candidates[0]
        if head >= 2 and children[head - 1] in self._tags["%conjunctions"]:
            return next((i for i in range(head - 2, -1, -1) if children[i] not in punctuation), head)
        return head

    def heads(self, tree: Tree) -> tuple[int, ...]:
        """Each word's head as in CoNLL: words count from 1, and 0 is the root."""
        heads: list[int] = []

        def head_word(node: Tree, words: list[Any]) -> int:
            if node.is_preterminal:
                heads.append(0)
                return len(heads)
            labels = [child.label for child in node.children if isinstance(child, Tree)]
            if len(labels) != len(words):
                raise InputError(
                    f"every word needs a tag of its own, but ({node.label} ...) holds bare words"
                )
            head = words.pop(self.head_child(node.label, labels))
            for word in words:
                heads[word - 1] = head
            return head

        tree.fold(head_word)
        return tuple(heads)
