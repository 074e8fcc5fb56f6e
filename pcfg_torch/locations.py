"""Where the corpora and the shipped configs are."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from pcfg_torch.errors import InputError
from pcfg_torch.spelling import suggestion


def data_folder() -> Path:
    """`PCFG_DATA`, or else a folder in the user's cache."""
    try:
        return Path(os.environ.get("PCFG_DATA") or user_cache_path("pcfg_torch")).expanduser()
    except RuntimeError:
        raise InputError("there is no home folder to keep corpora in; set PCFG_DATA") from None


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    package = Path(__file__).parent
    # A wheel holds them inside the package; a checkout, beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.yaml"))
    }


def find_config(name: str | Path) -> Path:
    """The file `name`, or the shipped config called so (`mle`, `configs/mle.yaml`), or a run folder's."""
    path = Path(name)
    if path.exists() and not path.is_dir():
        return path
    shipped = shipped_configs()
    key = path.as_posix().removeprefix("configs/").removesuffix(".yaml")
    if key in shipped:
        return shipped[key]
    if (path / "config.yaml").is_file():
        return path / "config.yaml"
    guess = suggestion(key, shipped)
    raise InputError(f"{name}: no such config file.{guess} The shipped configs are: {', '.join(shipped)}.")
