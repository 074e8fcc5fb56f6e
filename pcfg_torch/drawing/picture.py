"""What every drawing offers: text for a terminal, SVG for a notebook, PNG for slides, LaTeX for a paper."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from pcfg_torch.drawing.canvas import SvgCanvas
from pcfg_torch.drawing.latex import document
from pcfg_torch.errors import InputError
from pcfg_torch.files import write_file

SUFFIXES = (".svg", ".png", ".tex", ".txt")
MAX_WORDS = 1000  # A picture grows with the square of its words.


def require_drawable(words: int, limit: int = MAX_WORDS) -> None:
    if words > limit:
        raise InputError(f"{words:,} words are too many to draw; the limit is {limit:,}")


class Tree(Protocol):
    """What is drawn of a `corpus.Tree`. Trees show themselves in notebooks, so drawing lies below `corpus`."""

    @property
    def label(self) -> str: ...

    @property
    def children(self) -> Sequence["Tree | str"]: ...


class Confidence(Protocol):
    @property
    def posterior(self) -> float: ...

    @property
    def brackets(self) -> Sequence[tuple[str, int, int, float]]: ...

    @property
    def arcs(self) -> Sequence[float | None]: ...


class Sentence(Protocol):
    @property
    def words(self) -> Sequence[str]: ...

    @property
    def tags(self) -> Sequence[str] | None: ...

    @property
    def heads(self) -> Sequence[int] | None: ...

    @property
    def confidence(self) -> Confidence | None: ...


def caption(confidence: Confidence) -> str:
    return f"whole parse: {confidence.posterior:.2g}"


class Picture(ABC):
    """Prints as text, and shows as SVG in a notebook."""

    @abstractmethod
    def text(self) -> str:
        """For a terminal."""

    @abstractmethod
    def canvas(self) -> SvgCanvas: ...

    def latex(self) -> str:
        """An environment to paste into a document, after a comment that names its package."""
        raise InputError("this kind of picture has no LaTeX form; write it as SVG or PNG")

    def png(self) -> bytes:
        """It needs the extra `plot`."""
        return self.canvas().png()

    def svg(self) -> str:
        """A whole image, on white."""
        return str(self.canvas())

    def save(self, path: str | Path) -> None:
        """Write an image if `path` ends in `.svg` or `.png`, a LaTeX document for `.tex`, and otherwise text."""
        suffix = Path(path).suffix.lower()
        if suffix == ".png":
            write_file(path, self.png())
            return
        content = (
            self.svg() if suffix == ".svg" else document(self.latex()) if suffix == ".tex" else self.text()
        )
        write_file(path, content + "\n")

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()


class Stack(Picture):
    def __init__(self, pictures: Iterable[Picture]) -> None:
        self._pictures = list(pictures)

    def text(self) -> str:
        return "\n\n".join(picture.text() for picture in self._pictures)

    def latex(self) -> str:
        return "\n\n".join(picture.latex() for picture in self._pictures)

    def canvas(self) -> SvgCanvas:
        parts = [picture.canvas() for picture in self._pictures]
        canvas = SvgCanvas(max((part.wide for part in parts), default=0), sum(part.high for part in parts))
        top = 0
        for part in parts:
            canvas.paste(part, top)
            top += part.high
        return canvas
