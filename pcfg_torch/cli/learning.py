"""`pcfg train` and `pcfg demo`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pcfg_torch as pt
from pcfg_torch.cli import options
from pcfg_torch.cli.console import tell
from pcfg_torch.locations import find_config, shipped_configs

_CONFIGS = f"A YAML file, a run folder, or one of: {', '.join(shipped_configs())}."
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]


def train(
    name: Annotated[str, Argument(metavar="CONFIG", help=_CONFIGS)],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Replace the config's.")
    ] = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    show_config: Annotated[bool, Option("--show-config", help="Only print every key and value.")] = False,
    device: Annotated[str | None, options.name("Short for device=NAME.")] = None,
    chosen_backend: Annotated[str | None, options.name("Short for backend=NAME.", "--backend")] = None,
    encoding: Annotated[str | None, options.name("Short for data.encoding=NAME.")] = None,
) -> None:
    """Train a model, score it, and write its run folder.

    \b
      pcfg train mle data.train=train.mrg data.dev=null data.test=test.mrg
      pcfg train em seed=0,1,2 'grid.model.nonterminals=[8,16]' output=runs/sizes
    """
    file = find_config(name)  # before torch, so that a misspelt name is reported at once
    options.import_torch()
    options.find_classes_here()
    short = {"device": device, "backend": chosen_backend, "data.encoding": encoding}
    flags = [f"{key}={value}" for key, value in short.items() if value]
    config = pt.training.load_config(file, [*(overrides or ()), *flags])
    if show_config:
        print(config.to_yaml(), end="")
        return
    run = pt.training.sweep if config.grid else pt.train
    result = run(config, overwrite=overwrite, resume=resume, progress=True)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        print(result, flush=True)
        if config.output:
            tell(f"The results are in {config.output}")


def demo(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FOLDER", help="Keep the treebank and the models here.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Annotated[int, options.seed("Of the sample and of EM.")] = 0,
    device: options.Device = "cpu",
    backend: options.Backend = None,
) -> None:
    """Learn a small synthetic grammar by MLE and EM, with no download."""
    from pcfg_torch.demo import run_demo

    for paragraph in run_demo(output, seed=seed, device=device, overwrite=overwrite):
        print(paragraph, end="\n\n", flush=True)
