"""Whole jobs as users run them, each as a ratio of times from this one run. It needs PCFG_DATA.

python -m experiments.benchmarks.whole_jobs [--only mle markov ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import pcfg_torch as pt
from experiments.benchmarks import single_calls
from experiments.benchmarks.measuring import processor
from pcfg_torch.corpus import read
from pcfg_torch.training.summaries import format_table

_NLTK = """
import pathlib, sys
import nltk

folder, markov, rules = pathlib.Path(sys.argv[1]), sys.argv[2] == "markov", []
for line in (line for file in folder.iterdir() for line in open(file, encoding="utf-8") if line.strip()):
    tree = nltk.Tree.fromstring(line, leaf_pattern=r"[^ ()\\n]+")
    tree.set_label("TOP")
    if markov:
        tree.collapse_unary(collapsePOS=True)
    tree.chomsky_normal_form(horzMarkov=1 if markov else None, vertMarkov=int(markov))
    rules += tree.productions()
nltk.CFG._calculate_leftcorners = lambda _: None  # It serves NLTK's parsers, and takes minutes and gigabytes.
nltk.induce_pcfg(nltk.Nonterminal("TOP"), rules)
"""
# A process inherits its parent's peak memory, so a small one stands between.
_WATCH = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
_COUNT_WORDS = (
    "import collections, sys; collections.Counter(w for line in open(sys.argv[1]) for w in line.split())"
)


class Row(NamedTuple):
    job: str
    ratio: float
    against: str
    notes: str = ""


class Usage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s and {self.gigabytes:.2f} GB"


def run_python(*arguments: str | Path) -> Usage:
    """The CPU time and the peak memory of a new process."""
    done = subprocess.run([sys.executable, "-c", _WATCH, *arguments], stdout=subprocess.PIPE, check=True)
    seconds, peak = map(float, done.stdout.split())
    return Usage(seconds, peak / (1e9 if sys.platform == "darwin" else 1e6))


def _train(config: str, corpus: Path, *overrides: str) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        data = f"data.train={corpus}", "data.dev=null", "data.test=null"
        return run_python("-m", "pcfg_torch", "train", config, *data, f"output={folder}/run", *overrides)


def _data(name: str) -> Path:
    return Path(os.environ["PCFG_DATA"], name).resolve()


def _counting(config: str) -> Row:
    ours, theirs = _train(config, craft := _data("craft/train")), run_python("-c", _NLTK, craft, config)
    notes = f"{ours}, against {theirs}"
    return Row(
        f"`pcfg train {config}` on CRAFT", ours.seconds / theirs.seconds, "NLTK's `induce_pcfg`", notes
    )


def mle() -> Row:
    return _counting("mle")


def markov() -> Row:
    return _counting("markov")


def many_trees(count: int = 200_000) -> Row:
    """CRAFT's trees over and over, so that the grammar stays the same. Linear time is a ratio of at most 4."""
    trees = [f"{sentence.tree}\n" for sentence in read(_data("craft/train"))]
    usages = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (count // 4, count):
            with open(file := Path(folder, "trees.mrg"), "w", encoding="utf-8") as lines:
                lines.writelines(islice(cycle(trees), size))
            usages.append(_train("markov", file))
    few, many = usages
    notes = f"{many}, against {few}"
    return Row(
        f"`pcfg train markov` on {count:,} trees", many.seconds / few.seconds, "a quarter of them", notes
    )


def first_step(count: int = 1_000_000) -> Row:
    """Each line joins halves of two of CRAFT's sentences, so that few repeat."""
    sentences, draw = [each.words for each in read(_data("craft/train")) if len(each) <= 40], Random(0)
    with tempfile.TemporaryDirectory() as folder:
        with open(file := Path(folder, "text.txt"), "w", encoding="utf-8") as lines:
            for first, second in (draw.sample(sentences, 2) for _ in range(count)):
                print(*first[: len(first) // 2], *second[len(second) // 2 :], file=lines)
        ours, floor = _train("neural", file, "training.max_steps=1"), run_python("-c", _COUNT_WORDS, file)
    job = f"the first step of `neural` on {count:,} lines"
    return Row(
        job, ours.seconds / floor.seconds, "counting their words in Python", f"{ours}, against {floor}"
    )


def nbest() -> Row:
    """The worst ratio among Penn's dev sentences."""
    model = pt.train("markov", {"data.dev": None, "data.test": None, "output": None}).model
    dev = list(read(_data("treebank/combined") / "wsj_{0160..0179}.mrg"))

    def seconds(sentence: pt.Sentence, k: int) -> float:
        started = time.process_time()
        list(pt.nbest(model, [sentence.words], k))
        return time.process_time() - started

    seconds(dev[0], 10)
    ratios = sorted((seconds(each, 100) / seconds(each, 10), each.words) for each in dev)
    notes = (
        f"the median is {ratios[len(ratios) // 2][0]:.1f}; the worst sentence has {len(ratios[-1][1])} words"
    )
    return Row("`--nbest 100` with `markov`, at worst", ratios[-1][0], "`--nbest 10`", notes)


JOBS: dict[str, Callable[[], Row]] = {
    job.__name__: job for job in (mle, markov, many_trees, first_step, nbest)
}
CALLS = {job.__name__: job for job in (single_calls.word_by_word, single_calls.charts, single_calls.starting)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*JOBS, *CALLS], default=[*JOBS, *CALLS])
    rows = []
    for name in parser.parse_args().only:
        rows += [JOBS[name]()] if name in JOBS else [Row(*row) for row in CALLS[name]()]
    print(f"{processor()}\n\n{format_table([row._asdict() for row in rows])}")


if __name__ == "__main__":
    main()
