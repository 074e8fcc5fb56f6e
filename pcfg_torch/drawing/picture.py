"""What every drawing offers: text for a terminal, SVG for a file or a notebook."""

from abc import ABC, abstractmethod
from pathlib import Path


class Picture(ABC):
    """Prints as text, and shows as SVG in a notebook."""

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def svg(self) -> str: ...

    def save(self, path: str | Path) -> None:
        """Write SVG if `path` ends in `.svg`, and text otherwise."""
        content = self.svg() if Path(path).suffix.lower() == ".svg" else self.text()
        Path(path).write_text(content + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()
