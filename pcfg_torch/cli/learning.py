"""`pcfg train` and `pcfg demo`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pcfg_torch.cli import options
from pcfg_torch.cli.console import tell
from pcfg_torch.locations import find_config, shipped_configs

Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]


def train(
    name: Annotated[
        str,
        Argument(
            metavar="CONFIG", help=f"A YAML file, a run folder, or one of: {', '.join(shipped_configs())}."
        ),
    ],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Settings that replace the config's.")
    ] = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    show_config: Annotated[
        bool, Option("--show-config", help="Print every key with its value, and do not train.")
    ] = False,
    device: Annotated[str | None, Option(metavar="NAME", help="Short for device=NAME.")] = None,
    backend: Annotated[str | None, Option(metavar="NAME", help="Short for backend=NAME.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Short for data.encoding=NAME.")] = None,
) -> None:
    """Train a model, score it, and write its run folder.

    \b
      pcfg train mle data.train=train.mrg data.dev=null data.test=test.mrg
      pcfg train em seed=0,1,2 'grid.model.nonterminals=[8,16]' output=runs/sizes
    """
    file = find_config(name)  # before torch, so that a misspelt name is reported at once

    import yaml

    from pcfg_torch import training

    options.find_classes_here()
    short = {"device": device, "backend": backend, "data.encoding": encoding}
    flags = [f"{key}={value}" for key, value in short.items() if value]
    config = training.load_config(file, [*(overrides or ()), *flags])
    if show_config:
        print(yaml.safe_dump(config.resolved(), sort_keys=False, allow_unicode=True), end="")
        return
    run = training.sweep if config.grid else training.train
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
    seed: Annotated[
        int, Option(min=0, max=options.MAX_SEED, metavar="N", help="Of the sample and of EM.")
    ] = 0,
    device: options.Device = "cpu",
) -> None:
    """Learn a small synthetic grammar by MLE and EM, with no download."""
    from pcfg_torch.demo import run_demo

    for paragraph in run_demo(output, seed=seed, device=device, overwrite=overwrite):
        print(paragraph, end="\n\n", flush=True)
