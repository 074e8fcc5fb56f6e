"""What every drawing offers: text for a terminal, SVG for a file or a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from pcfg_torch.drawing.canvas import SvgCanvas


class Tree(Protocol):
    """What is drawn of a `corpus.Tree`. Trees show themselves in notebooks, so drawing lies below `corpus`."""

    @property
    def label(self) -> str: ...

    @property
    def children(self) -> Sequence["Tree | str"]: ...


class Sentence(Protocol):
    @property
    def words(self) -> Sequence[str]: ...

    @property
    def tags(self) -> Sequence[str] | None: ...

    @property
    def heads(self) -> Sequence[int] | None: ...


class Picture(ABC):
    """Prints as text, and shows as SVG in a notebook."""

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def canvas(self) -> SvgCanvas: ...

    def svg(self) -> str:
        return str(self.canvas())

    def save(self, path: str | Path) -> None:
        """Write SVG if `path` ends in `.svg`, and text otherwise."""
        content = self.svg() if Path(path).suffix.lower() == ".svg" else self.text()
        Path(path).write_text(content + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()


class Stack(Picture):
    def __init__(self, pictures: Iterable[Picture]) -> None:
        self._pictures = list(pictures)

    def text(self) -> str:
        return "\n\n".join(picture.text() for picture in self._pictures)

    def canvas(self) -> SvgCanvas:
        parts = [picture.canvas() for picture in self._pictures]
        canvas = SvgCanvas(max((part.wide for part in parts), default=0), sum(part.high for part in parts))
        top = 0
        for part in parts:
            canvas.paste(part, top)
            top += part.high
        return canvas
