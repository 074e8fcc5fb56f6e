"""The demo: sample a treebank from a known grammar, and learn it back with and without its trees."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from pcfg_torch import corpus, evaluation, training
from pcfg_torch.corpus import Sentence
from pcfg_torch.drawing import draw_tree
from pcfg_torch.errors import InputError
from pcfg_torch.files import write_file
from pcfg_torch.models import Model
from pcfg_torch.training.summaries import format_table

GRAMMAR = Path(__file__).with_name("english.pcfg")

_SIZES = {"train": 600, "dev": 100, "test": 200}
_LONGEST = 14
_PROTOCOL = "klein2004"
_EXAMPLE = "Kim saw the curious dog with a telescope"
_DENSE = {"kind": "pcfg", "nonterminals": 12, "preterminals": 16}
_CONVERGENCE = {"epochs": 50, "tolerance": 1e-4}
_CONFIGS: dict[str, dict[str, Any]] = {
    # Grammar files are float64; with one dtype, the parser is compiled once.
    "mle": {"model": {"kind": "treebank"}, "optimizer": "mle", "dtype": "float64"},
    "em": {"model": _DENSE, "optimizer": "em", "training": _CONVERGENCE | {"restarts": 3}},
    "em_brackets": {
        "model": _DENSE | {"constraints": "brackets"},
        "optimizer": "em",
        "training": _CONVERGENCE,
    },
}


def sample_treebank(seed: int = 0) -> dict[str, list[Sentence]]:
    """Train, dev and test sentences drawn from the demo's grammar."""
    grammar, generator = training.load(GRAMMAR), torch.Generator().manual_seed(seed)
    return {
        split: list(map(Sentence.from_tree, grammar.sample(size, _LONGEST, generator)))
        for split, size in _SIZES.items()
    }


def run_demo(
    folder: Path | None = None, *, seed: int = 0, device: str = "cpu", overwrite: bool = False
) -> Iterator[str]:
    """Run the demo, yielding each paragraph of its report as it is ready. `folder` keeps what it makes."""
    if folder and folder.is_dir() and any(folder.iterdir()) and not overwrite:
        raise InputError("this folder is not empty; choose another, or give --overwrite", folder)
    models = {"true grammar": training.load(GRAMMAR, device)}
    splits = sample_treebank(seed)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        write_file(folder / GRAMMAR.name, GRAMMAR.read_bytes())
        for split, sentences in splits.items():
            corpus.write(sentences, folder / f"{split}.mrg")
    yield (
        f"Sampled a synthetic treebank from a small ambiguous grammar of English: {_SIZES['train']} trees to "
        f"train on,\nand {_SIZES['test']} to test on. For example:\n\n"
        + "\n".join("  " + " ".join(sentence.words) for sentence in splits["train"][:3])
    )

    def learn(name: str) -> training.Run:
        settings = {"seed": seed, "device": device, "output": folder and folder / name}
        return training.train(_CONFIGS[name], settings, data={"train": splits["train"]}, overwrite=overwrite)

    yield "MLE counts the rules in the trees. (The first run also compiles the parser.)"
    models["MLE, from trees"] = learn("mle").model
    (parsed,) = training.parse(models["MLE, from trees"], [_EXAMPLE])
    assert parsed.tree is not None
    yield f"Its parse of a new sentence:\n\n{draw_tree(parsed.tree)}"

    yield "EM sees only the words. It starts from random grammars and keeps the likeliest result."
    run = learn("em")
    models["EM, from words"] = run.model
    losses = ", ".join(f"{restart['loss']:.3f}" for restart in run.metrics["restarts"])
    yield (
        f"Its restarts ended at {losses} nats a word. Many grammars fit the same words,\n"
        "so EM need not find the true brackets. Given unlabelled brackets, it has only the symbols to learn."
    )
    models["EM, with brackets"] = learn("em_brackets").model

    yield f"Unlabelled brackets of the test trees ({_PROTOCOL}):\n\n{_scores(models, splits['test'])}"
    yield "Next: pcfg data get penn && pcfg train mle"


def _scores(models: dict[str, Model], test: list[Sentence]) -> str:
    scores = {
        name: training.evaluate(model, test, _PROTOCOL, likelihood=True) for name, model in models.items()
    }
    baselines = evaluation.baselines(test, _PROTOCOL)
    scores |= {
        name.replace("_", "-"): baselines[name] for name in ("right_branching", "left_branching", "random")
    }
    columns = {"precision": "precision", "recall": "recall", "F1": "f1", "perplexity": "perplexity"}
    columns["perplexity with end"] = "perplexity_with_end"
    return format_table(
        [{"": name} | {title: row.get(key) for title, key in columns.items()} for name, row in scores.items()]
    )
