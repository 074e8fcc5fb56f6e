"""What each process under torchrun runs, for test_distributed."""

import signal
import sys
from pathlib import Path

import pcfg_torch as pt
from pcfg_torch.training import distributed, save, train
from tests.training.toys import SMALL_PCFG, TOY, Toy, send, treebank

STEPWISE = {"kind": "em", "stepwise": True}
# Of 13 sentences, batches of 3 split unevenly and leave a last one that a process has no part of.
CASES = {
    "em": {"model": SMALL_PCFG, "training": {"epochs": 3, "batch_size": 3, "restarts": 2}},
    "em_idle_process": {"model": SMALL_PCFG, "training": {"epochs": 3}},
    "stepwise": {"model": SMALL_PCFG, "optimizer": STEPWISE, "training": {"epochs": 2, "batch_size": 3}},
    "ccm": {"model": "ccm", "training": {"epochs": 3, "batch_size": 3}},
    "sgd": {
        "model": TOY,
        "optimizer": {"kind": "sgd", "lr": 0.1},
        "training": {"epochs": 2, "batch_size": 3},
    },
    "adam": {"model": {"kind": TOY, "grow": True}, "training": {"epochs": 2, "batch_size": 3, "clip": 1.0}},
    "lbfgs": {"model": TOY, "optimizer": {"kind": "lbfgs", "max_iter": 3}, "training": {"epochs": 1}},
}


def run(name, output=None, resume=False):
    data = {"train": treebank(13), "dev": treebank(3, seed=1)}
    return train(CASES[name], {"dtype": "float64", "output": output}, data=data, resume=resume)


def main(folder):
    rank = distributed.rank()
    for name in CASES:
        result = run(name)
        save(result.model, folder / f"{name}-{rank}")
        (folder / f"{name}-{rank}" / "dev").write_text(str(result.metrics["train"]["dev_loss"]))

    Toy.losses, Toy.trap = 0, (7, send(signal.SIGINT)) if rank == 1 else None
    try:
        run("adam", folder / "resumed")
    except KeyboardInterrupt:
        run("adam", folder / "resumed", resume=True)
        (folder / f"interrupted-{rank}").touch()

    try:
        train({"model": TOY}, data={"train": ["a b", "lonely"]})
    except pt.InputError as error:
        (folder / f"error-{rank}").write_text(str(error))


if __name__ == "__main__":
    with distributed.process_group("cpu"):
        main(Path(sys.argv[1]))
