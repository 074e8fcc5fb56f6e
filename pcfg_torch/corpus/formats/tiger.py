"""TIGER-XML. A document type is refused, so no entity is ever expanded and nothing is ever fetched."""

import re
from collections.abc import Iterable
from xml.parsers import expat

from pcfg_torch.corpus.formats.discontinuous import VIRTUAL_ROOT, Node, continuous_sentence
from pcfg_torch.corpus.formats.file import File, Items, attempt
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError

_has_own_element = re.compile(rb"<(graph|terminals|subcorpus|edgelabel)\b|<corpus\b[^<]*+<head\b").search


def is_tiger(start: bytes) -> bool:
    """From a file's first bytes, in any encoding that XML has."""
    letters = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return letters.startswith(b"<") and bool(_has_own_element(letters))


class _Graphs:
    """Gathers each ``<graph>`` as the parser meets its parts."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.done: list[Sentence | InputError] = []
        self.lines_before = 0
        self.name: str | None = None
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.StartDoctypeDeclHandler = self.refuse_doctype
        self.begin_graph()

    @property
    def line(self) -> int:
        return self.lines_before + self.parser.CurrentLineNumber

    def refuse_doctype(self, *_: object) -> None:
        raise self.file.error(
            "a DOCTYPE may define entities or name other files, so it is not read; remove it", self.line
        )

    def begin_graph(self) -> None:
        self.first_line = self.line
        self.words: list[dict[str, str]] = []
        self.phrases: list[dict[str, str]] = []
        self.edges: list[tuple[str, str, str]] = []  # child, parent, function

    def start(self, element: str, attributes: dict[str, str]) -> None:
        if element == "t":
            self.words.append(attributes)
        elif element == "nt":
            self.phrases.append(attributes)
        elif element == "edge" and self.phrases:
            self.edges.append(
                (attributes.get("idref", ""), self.phrases[-1].get("id", ""), attributes.get("label", ""))
            )
        elif element == "s":
            self.name = attributes.get("id")
        elif element == "graph":
            self.begin_graph()
        elif element == "subcorpus" and "external" in attributes:
            raise self.file.error(
                f"the link to {attributes['external'][:80]!r} is not followed; name that file itself",
                self.line,
            )

    def end(self, element: str) -> None:
        if element == "graph":
            self.done += attempt(self.sentence)

    def sentence(self) -> Sentence:
        labels = {each.get("id", ""): each.get("cat", "X") for each in self.phrases}
        edges = {child: (parent, function) for child, parent, function in self.edges}
        if unknown := edges.keys() - labels.keys() - {each.get("id") for each in self.words}:
            raise self.file.error(
                f"an edge leads to {min(unknown)[:40]!r}, which this graph lacks", self.first_line
            )
        if len(edges) < len(self.edges):
            raise self.file.error("a node has two parents; make one of its edges a secedge", self.first_line)
        tops = {
            key
            for key, label in labels.items()
            if key not in edges and label.upper() in (VIRTUAL_ROOT, "TOP", "ROOT")
        }

        def node(key: str, label: str, word: str = "") -> Node:
            parent, function = edges.get(key, (None, ""))
            return Node(label, None if parent in tops else parent, function, word)

        leaves = [
            node(t.get("id", ""), t.get("pos") or "X", t.get("word") or t.get("form", "")) for t in self.words
        ]
        if not all(leaf.word for leaf in leaves):
            raise self.file.error('a <t> has no word="..."', self.first_line)
        phrases = {key: node(key, label) for key, label in labels.items() if key not in tops}
        return continuous_sentence(self.file, self.first_line, self.name, leaves, phrases)


def read_tiger(file: File, content: Iterable[bytes] = ()) -> Items:
    """The parser decodes ``content`` as its declaration says. Lines are for an encoding that the user named."""
    graphs, begun = _Graphs(file), False
    try:
        for part in content or file.lines:
            if not begun and part.isspace():
                graphs.lines_before += 1  # XML allows nothing before its declaration
                continue
            graphs.parser.Parse(part if begun else part.lstrip())
            begun = True
            yield from graphs.done
            graphs.done.clear()
        graphs.parser.Parse(b"", True)
    except expat.ExpatError as error:
        advice = "is the file truncated, or not in the encoding that it declares (see --encoding)?"
        message = f"not well-formed XML ({expat.ErrorString(error.code)}); {advice}"
        graphs.done.append(file.error(message, graphs.lines_before + error.lineno))
    except InputError:
        raise
    except (ValueError, LookupError):
        raise file.error("the XML parser lacks this file's encoding; name it with --encoding", 1) from None
    yield from graphs.done
