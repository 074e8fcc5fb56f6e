"""A grammar file while it is read: what every format starts from, and the steps that they end with."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pcfg_torch.corpus.sources import read_lines
from pcfg_torch.errors import InputError
from pcfg_torch.grammars import checks
from pcfg_torch.grammars.formats.items import ESCAPED, format_item, read_escaped
from pcfg_torch.grammars.grammar import Grammar, Rule, Word

DIRECTIVES = "the only directives are %start SYMBOL and %format NAME; comments begin with #"
LEXICON_SUFFIXES = (".lex", ".lexicon")
_DIRECTIVE = re.compile(rf"\s*%\s*(start|format)\s+({ESCAPED}|\S+)\s*(?:#.*)?\s*")
_COMMENT = re.compile(r"(?:#|//)(?!\s+-+>)")  # `# -> #` is a treebank's rule.
_QUOTED = re.compile(r"""(?<![^\s|>=→({\[])(?:'[^'|]+'|"[^"]+"|'\|'|‘[^’]+’|“[^”]+”)(?!\w)""")
_WEIGHT_IN_COMMENT = re.compile(r"[^#]*#\s*(\d*\.\d+|1)")
_ITEM = re.compile(r"\S+(?:(?<=\d)[\xa0\u202f]\d\S*)*")
_ROOTS = ("ROOT", "START", "TOP", "VROOT")
_SAMPLE = 50


class Written(NamedTuple):
    """A rule as its file has it, perhaps with no weight."""

    parent: str
    children: tuple[str | Word, ...]
    weight: float | None
    line: int | None


class Source:
    """The lines of a file, its directives with their line numbers, and the doubts raised so far."""

    def __init__(self, lines: Iterable[str], path: Path | None = None, encoding: str = "utf-8") -> None:
        self.lines, self.path, self.encoding = list(lines), path, encoding
        self.doubts: list[checks.Finding] = []
        directives: dict[str, checks.Finding] = {}
        for number, line in enumerate(self.lines, 1):
            if "\0" in line:
                cause = "this is not text, or it is UTF-16; name the file's encoding with --encoding"
                raise InputError(cause, line=number)
            if "%" in line and (found := _DIRECTIVE.fullmatch(line)):
                escaped = re.fullmatch(ESCAPED, found[2]) and found[2][0] == "@"
                name = str(read_escaped(found[2], number)) if escaped else found[2].partition("#")[0]
                directives[found[1]], self.lines[number - 1] = (number, name), ""
        self.start, self.format = directives.get("start"), directives.get("format")
        self.guess = ""  # the format that the lines look like

    @cached_property
    def content(self) -> list[tuple[int, str]]:
        """The numbered lines that are neither blank nor comments."""
        stripped = enumerate(map(str.strip, self.lines), 1)
        return [(number, text) for number, text in stripped if text and not _COMMENT.match(text)]

    @cached_property
    def quoted_lines(self) -> int:
        """How many lines have a word in quotes."""
        return sum(bool(_QUOTED.search(text.partition(" # ")[0])) for _, text in self.content)

    def mostly(self, pattern: re.Pattern[str]) -> bool:
        """Whether most of the first lines match, so that a bad one does not hide the format."""
        sample = self.content[:_SAMPLE]
        return 2 * sum(bool(pattern.fullmatch(text)) for _, text in sample) > len(sample)

    def matches(self, pattern: re.Pattern[str], expected: str) -> Iterator[tuple[int, re.Match[str]]]:
        for number, text in self.content:
            if not (found := pattern.fullmatch(text)):
                raise InputError(f"expected {expected}, but found: {text[:60]!r}", line=number)
            yield number, found

    @cached_property
    def lexicon_path(self) -> Path | None:
        """Beside `x.gram` it is `x.lex` or `x.lexicon`, and beside `grammar.txt`, `lexicon.txt`."""
        if self.path is None:
            return None
        name = re.sub(r"\.(gz|bz2|xz)$", "", self.path.name)
        names = [Path(name).stem + case(suffix) for suffix in LEXICON_SUFFIXES for case in (str, str.upper)]
        names.append(re.sub("grammar|rules", "lexicon", name))
        paths = (self.path.with_name(n + z) for n in names if n != name for z in ("", ".gz", ".bz2", ".xz"))
        return next(filter(Path.is_file, paths), None)

    def lexicon(self, pattern: re.Pattern[str], expected: str) -> Iterator[re.Match[str]]:
        """Each entry of the lexicon that goes with these rules. It has no comments, since # is a word."""
        if self.lexicon_path is None:
            raise InputError("these rules need their lexicon beside them, with the suffix .lex or .lexicon")
        lines = list(read_lines(self.lexicon_path, self.encoding))
        if not any(map(str.strip, lines)):
            raise InputError("the lexicon is empty", self.lexicon_path)
        for number, line in enumerate(lines, 1):
            if found := pattern.fullmatch(text := line.strip(" \t\n")):
                yield found
            elif text:
                raise InputError(f"expected {expected}, but found: {text[:60]!r}", self.lexicon_path, number)

    def refuse(self, line: int | None, cause: str, reading: str) -> None:
        """What has a `reading` in this format, but looks like another, unless the format is named."""
        if not self.format:
            remedy = f"to read it as {reading}, begin the file with %format {self.guess}"
            raise InputError(f"{cause}; {remedy}", line=line)

    def grammar(
        self, written: Sequence[Written], start: str | None = None, relative: bool = False, check: bool = True
    ) -> Grammar:
        """The grammar from `%start`, `start` or the first parent. `relative` weights count as shares of their sum."""
        if not written:
            raise InputError("there are no rules; a rule looks like S -> NP VP [1.0]")
        if self.start and all(rule.parent != self.start[1] for rule in written):
            line, name = self.start
            raise InputError(f"the start symbol {format_item(name)} has no rules", line=line)
        rules = [Rule(p, children, 1.0 if w is None else w, line) for p, children, w, line in written]
        grammar = Grammar(self.start[1] if self.start else start or rules[0].parent, rules)
        if relative:
            if len(written) > 3 and all(rule.weight == number for number, rule in enumerate(written, 1)):
                self.refuse(written[0].line, "1 looks like a numbering (which is written 1.)", "a weight")
            grammar = grammar.normalized()
        unweighted = [] if relative else [r for r, w in zip(rules, written, strict=True) if w.weight is None]
        if len(unweighted) == len(rules) and self.content[1:] and self.mostly(_WEIGHT_IN_COMMENT):
            self.refuse(rules[0].line, "the number after # looks like a weight, written [0.5]", "a comment")
        if check:
            self.doubts += checks.doubts(grammar, unweighted, self.start is not None, format_item)
        # Without weights a grammar is a set of rules, and its score counts distinct parses.
        return Grammar(grammar.start, dict.fromkeys(rules)) if len(unweighted) == len(rules) else grammar


def customary_start(written: Sequence[Written]) -> str | None:
    """The start symbol of a file whose rules may come in any order; None leaves it to the first rule."""
    parents = dict.fromkeys(rule.parent for rule in written)
    children = {child for rule in written for child in rule.children}
    over_s = (rule.parent for rule in written if rule.children == ("S",) and rule.parent not in children)
    return next((name for name in (*_ROOTS, *over_s, "S") if name in parents), None)


def split(text: str) -> tuple[str, ...]:
    """The items between spaces. A no-break space between digits is part of its number."""
    return tuple(_ITEM.findall(text))
