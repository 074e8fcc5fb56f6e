"""`pcfg data`: the public corpora."""

from typing import Annotated

from typer import Argument

from pcfg_torch import downloads
from pcfg_torch.cli.console import tell
from pcfg_torch.locations import data_folder


def get(names: Annotated[list[str], Argument(metavar="NAME", help=", ".join(downloads.DOWNLOADS))]) -> None:
    """Download corpora into PCFG_DATA (by default, the user's cache folder)."""
    for name, corpus in {name: downloads.find_download(name) for name in names}.items():
        tell(f"{corpus.description}\nLicence: {corpus.licence}")
        print(*downloads.download(name, progress=True), sep="\n")


def list_corpora() -> None:
    """Show the corpora that can be downloaded, and which are here."""
    print(f"Data folder: {data_folder()}")
    for name, corpus in downloads.DOWNLOADS.items():
        state = "present" if downloads.is_present(name) else "absent"
        print(f"{name:<7}{state:<9}{corpus.description}\n{'':<16}{corpus.licence}")
