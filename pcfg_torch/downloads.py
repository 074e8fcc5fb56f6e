"""The public corpora that `pcfg data get` fetches, each pinned to a commit and checked by its SHA-256."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from shutil import unpack_archive
from tempfile import TemporaryDirectory

from pcfg_torch.errors import InputError
from pcfg_torch.locations import data_folder


@dataclass(frozen=True)
class Download:
    description: str
    licence: str
    url: str
    checksums: Mapping[str, str]  # by file name under `url`
    folders: tuple[str, ...]  # what the data folder gains: each archive unpacks to one; plain files share one


_GITHUB = "https://raw.githubusercontent.com"

DOWNLOADS = {
    "penn": Download(
        "Penn Treebank sample: 3,914 sentences as trees and as dependencies",
        "(C) LDC 1995, University of Pennsylvania; non-commercial use only, as NLTK distributes it",
        f"{_GITHUB}/nltk/nltk_data/5db857e6f7df11eabb5e5665836db9ec8df07e28/packages/corpora",
        {
            "treebank.zip": "9da92d76c3666cfb6cddeaed0f7e86b344cce0f0928a286d439e555f19c37399",
            "dependency_treebank.zip": "0df483999f1391f32b141d6047d8ce19efd0a5a3e63ca019bfc4af8530f51fbd",
        },
        ("treebank", "dependency_treebank"),
    ),
    "ud_en": Download(
        "Universal Dependencies, English (EWT): 16,622 sentences",
        "CC BY-SA 4.0; Silveira, Manning and others",
        f"{_GITHUB}/UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb",
        {
            "en_ewt-ud-train.conllu": "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b",
            "en_ewt-ud-dev.conllu": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
            "en_ewt-ud-test.conllu": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
        },
        ("ud_en_ewt",),
    ),
    "ud_de": Download(
        "Universal Dependencies, German (GSD), dev and test: 1,776 sentences",
        "CC BY-SA 4.0; Petrov, Seeker, McDonald and others",
        f"{_GITHUB}/UniversalDependencies/UD_German-GSD/297fcf350481058d0737a27f0f8fd03b2eadd67a",
        {
            "de_gsd-ud-dev.conllu": "00431f2624cbbf66796c097a9303bbc8f8e8ca88ef35c4c5664aa396b2d674c9",
            "de_gsd-ud-test.conllu": "bceb8e867ba3ee7f1449d44fb31538d63a514f07e6763e7d9a5ffe794407bed4",
        },
        ("ud_de_gsd",),
    ),
    "ud_zh": Download(
        "Universal Dependencies 1.4, Chinese (GSD): 4,997 sentences",
        "CC BY-NC-SA 4.0; Google",
        f"{_GITHUB}/UniversalDependencies/UD_Chinese-GSD/1daf680fe41f39e71cfe83311121cbd13f954d2e",
        {
            "zh-ud-train.conllu": "94c1ad7f8f7d545169bafbef367852b965ec5eada13d614d8e8b6b9297ee6d0d",
            "zh-ud-dev.conllu": "574a2c826fc4207530be65b9cd9d8d9611a9749716ab1e3349ec681b93c7a42f",
            "zh-ud-test.conllu": "c5fe2733ca4a118725fc06d6a7dbce9952254a4a174f3bd75e13ab4d504e9970",
        },
        ("ud_zh_gsd_r1.4",),
    ),
}


def find_download(name: str) -> Download:
    if name not in DOWNLOADS:
        raise InputError(f"there is no corpus called {name!r}; choose from {', '.join(DOWNLOADS)}")
    return DOWNLOADS[name]


def download_command(path: str | Path) -> str | None:
    """The command that would fetch `path` (a file, folder or glob in the data folder), if one would."""
    for name, corpus in DOWNLOADS.items():
        if any(Path(path).is_relative_to(data_folder() / folder) for folder in corpus.folders):
            return f"pcfg data get {name}"
    return None


def is_present(name: str) -> bool:
    corpus = find_download(name)
    return all(_target(corpus, file).exists() for file in corpus.checksums)


def download(name: str, *, progress: bool = False) -> list[Path]:
    """Fetch a corpus into the data folder, and return its folders. What is there already is kept."""
    corpus, root = find_download(name), data_folder()
    root.mkdir(parents=True, exist_ok=True)
    for file in corpus.checksums:
        target = _target(corpus, file)
        if not file.endswith(".zip"):
            _fetch(corpus, file, target.parent, progress)
        elif not target.exists():
            # Unpack aside, so that an interrupted run leaves no half of a corpus.
            with TemporaryDirectory(dir=root, prefix=".download") as scratch:
                unpack_archive(_fetch(corpus, file, Path(scratch), progress), scratch)
                Path(scratch, target.name).rename(target)
    return [root / folder for folder in corpus.folders]


def _target(corpus: Download, file: str) -> Path:
    return data_folder() / (Path(file).stem if file.endswith(".zip") else Path(corpus.folders[0], file))


def _fetch(corpus: Download, file: str, folder: Path, progress: bool) -> str:
    import pooch
    from requests import RequestException

    url, checksum, target = f"{corpus.url}/{file}", corpus.checksums[file], folder / file
    if target.exists() and pooch.file_hash(str(target)) != checksum:
        raise InputError(f"{target} differs from the published file; move it away to download it again")
    pooch.get_logger().setLevel("WARNING")
    try:
        return pooch.retrieve(url, f"sha256:{checksum}", fname=file, path=folder, progressbar=progress)
    except RequestException as error:
        raise InputError(f"could not download {url}: {error}") from error
    except ValueError as error:
        raise InputError(f"{url} does not match its checksum, so it was not kept; try again") from error
