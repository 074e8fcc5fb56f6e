"""From the files of a source to their sentences, each file in its own format."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO

from pcfg_torch.corpus import sources
from pcfg_torch.corpus.formats import FORMATS, SUFFIX_FORMATS, json_trees, tables, tiger
from pcfg_torch.corpus.formats.file import SAMPLE_LINES, File, Items, Notes, Sample, is_comment
from pcfg_torch.corpus.formats.judging import AS_TEXT, Context, holds_tree, judge
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.files import note_input

_log = logging.getLogger(__name__)

_IN_A_CELL = ("brackets", "square", "tagged", "underscored", "text")


@dataclass
class Opener:
    """The settings of `read` that bear on a file's format."""

    format: str | None
    encoding: str
    column: str | None
    context: Context
    max_depth: int
    notes: Notes

    def read(self, source: sources.Source) -> Items:
        # Find every file first, so that a missing one is reported before any work is done.
        found = [(part, sources.find_files(part)) for part in sources.parts(source)]
        for path in chain(*(paths for _, paths in found)):
            note_input(path)
        for part, paths in found:
            is_treebank = Path(part).is_dir() and any(
                sources.format_suffix(each) in SUFFIX_FORMATS for each in paths
            )
            for path in paths:
                with sources.open_text(path, self.encoding) as stream:
                    yield from self._read_file(path, stream, is_treebank)

    def _read_file(self, path: Path, stream: IO[str], in_treebank: bool) -> Items:
        name, suffix = sources.display_name(path), sources.format_suffix(path)
        lines = sources.decoded(stream, name, self.encoding)
        file = File(name, lines, max_depth=self.max_depth, notes=self.notes)
        raw = getattr(stream, "buffer", None)
        start = raw.peek(8192) if raw and hasattr(raw, "peek") else b""
        if self.format == "tiger" or (self.format is None and tiger.is_tiger(start)):
            yield from tiger.read_tiger(file, raw if raw and self.encoding == "utf-8" else ())
            return
        is_text = self.format == "text" and self.column is None
        head = self._head(lines, 1 if is_text or sources.is_typed(path) else SAMPLE_LINES, name)
        file = replace(file, lines=chain(head, lines), sample=Sample(head))
        if self.column is not None and SUFFIX_FORMATS.get(suffix, "json") == "json":
            yield from self._read_column(file, self.column)
            return
        is_aside = in_treebank and self.format is None and suffix not in SUFFIX_FORMATS
        if is_aside and sum(bool(format.fits(file.sample)) for format in FORMATS.values()) == 1:
            _log.warning("%s: not read, as it is plain text in a folder of trees", name)
            return
        format = self.format or judge(file, self.context._replace(suffix=suffix))
        note_input(path, format)
        if format == "text" and self.format is None:
            file = replace(file, lines=_without_trees(file))
        yield from FORMATS[format].read(file)

    def _read_column(self, file: File, column: str) -> Items:
        """A sentence for each row. The cells are judged together, as a file's lines are."""
        is_json = self.format == "json" or json_trees.is_json(file.sample)
        rows = list((json_trees if is_json else tables).records(file, column))
        cells = [row[1].replace("\n", " ") for row in rows[:SAMPLE_LINES] if not isinstance(row, InputError)]
        file = replace(file, sample=Sample(cells), lines=cells)
        format = None if self.format == "json" else self.format
        format = format or judge(file, self.context, _IN_A_CELL)
        for row in rows:
            if isinstance(row, InputError):
                yield row
                continue
            line, cell, others = row
            item, *more = list(FORMATS[format].read(replace(file, lines=[cell]))) or [Sentence(())]
            if isinstance(item, InputError) or more:
                yield file.error(
                    getattr(item, "reason", "this cell holds more than one tree; keep one"), line
                )
            else:
                yield replace(item, file=file.name, line=line, columns=others)

    def _head(self, lines: Iterator[str], wanted: int, name: str) -> list[str]:
        """The first lines, up to the one that makes ``wanted`` lines of data."""
        head: list[str] = []
        for line in lines:
            head.append(line)
            if "\0" in line:
                raise sources.not_text(name, self.encoding, len(head))
            wanted -= not line.isspace() and not is_comment(line)
            if not wanted or len(head) >= 40 * SAMPLE_LINES:
                break
        return head


def _without_trees(file: File) -> Iterator[str]:
    for number, line in enumerate(file.lines, 1):
        if "))" in line and holds_tree(line):
            raise file.error(
                f"this is a tree, in a file of text; give --format brackets, or {AS_TEXT}", number
            )
        yield line
