"""Reading time against corpus size: ten times the corpus should take about ten times as long.

    python experiments/benchmarks/reading.py [CORPUS]

CORPUS is a treebank, by default the Penn sample. Times are CPU times.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from pcfg_torch.corpus import read, write
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation.baseline_parsers import previous_word_heads
from pcfg_torch.locations import data_folder

SCALE = 10


def seconds(load: Callable[[], Iterable[object]], repeats: int = 1) -> float:
    """The mean time to stream a corpus."""
    start = time.process_time()
    for _ in range(repeats):
        for _ in load():
            pass
    return (time.process_time() - start) / repeats


def main(source: str | Path) -> None:
    sentences = [replace(sentence, heads=previous_word_heads(sentence)) for sentence in read(source)]
    words = sum(map(len, sentences))
    print(f"{len(sentences):,} sentences, {words:,} words\n")
    print(f"| format | once | {SCALE} times | ratio | words a second |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        for format in ("brackets", "conllu", "dependencies", "tagged", "text"):
            write(sentences, small, format)
            large.write_bytes(small.read_bytes() * SCALE)
            once, scaled = seconds(partial(read, small), repeats=3), seconds(partial(read, large))
            rate = SCALE * words / scaled
            print(f"| {format} | {once:.2f} s | {scaled:.2f} s | {scaled / once:.1f} | {rate:,.0f} |")


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else data_folder() / "treebank" / "combined")
    except InputError as error:
        sys.exit(str(error))
