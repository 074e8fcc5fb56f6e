"""Reading time against corpus size: ten times the corpus should take about ten times as long.

    python -m experiments.benchmarks.reading [CORPUS]

CORPUS is a treebank, by default the Penn sample, whose first sentences are written in each format. Times are CPU times.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from xml.sax.saxutils import quoteattr

from experiments.benchmarks.measuring import processor
from pcfg_torch.corpus import Sentence, format_sentence, read
from pcfg_torch.corpus.formats import WRITTEN
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation.baseline_parsers import previous_word_heads
from pcfg_torch.locations import data_folder

SCALE, SENTENCES = 10, 400


def graph(sentence: Sentence) -> list[tuple[str, str, str, str]]:
    """Name, word, label and parent of the words, then of the phrases."""
    nodes = list(sentence.tree.map_words(lambda _, word: word).subtrees())  # a copy, which shares no node
    names = {id(node): str(500 + index) for index, node in enumerate(nodes)}
    parents = {id(child): names[id(node)] for node in nodes for child in node.children}
    return [
        (
            names[id(node)],
            node.children[0] if node.is_preterminal else "",
            node.label,
            parents.get(id(node), "0"),
        )
        for node in sorted(nodes, key=lambda node: not node.is_preterminal)
    ]


def negra(sentence: Sentence) -> str:
    rows = (
        f"{word or '#' + name}\t{label}\t--\t--\t{parent}\n" for name, word, label, parent in graph(sentence)
    )
    return f"#BOS 1\n{''.join(rows)}#EOS 1\n"


def tiger(sentence: Sentence) -> str:
    nodes, lines = graph(sentence), []
    for name, word, label, _ in nodes:
        edges = "".join(f'<edge idref="{child[0]}"/>\n' for child in nodes if child[3] == name)
        leaf = f'<t id="{name}" word={quoteattr(word)} pos={quoteattr(label)}/>\n'
        lines.append(leaf if word else f'<nt id="{name}" cat={quoteattr(label)}>\n{edges}</nt>\n')
    return f"<s><graph>\n{''.join(lines)}</graph></s>\n"


def rows(template: str, sentence: Sentence) -> str:
    columns = enumerate(zip(sentence.words, sentence.tags, sentence.heads, strict=True), 1)
    return "".join(template.format(*row, n=number) + "\n" for number, row in columns) + "\n"


def leaves(template: str, sentence: Sentence) -> str:
    return f"{sentence.tree.map_words(lambda place, word: template.format(word, n=place))}\n".replace(
        "-U+0020-", " "
    )


WRITERS: dict[str, Callable[[Sentence], str]] = {
    **{name: partial(format_sentence, format=name) for name in WRITTEN},
    "negra": negra,
    "tiger": tiger,
    "discbracket": partial(leaves, "{n}={0}"),
    "lemmas": partial(leaves, "{0} {0}"),
    "square": lambda sentence: format_sentence(sentence).replace("(", "[").replace(")", "]"),
    "columns": partial(rows, "{0} {1} B-NP"),
    "conll2009": partial(rows, "{n}\t{0}\t_\t_\t{1}\t_\t_\t_\t{2}\t_\tdep\t_\t_\t_"),
    "conll2012": partial(rows, "doc 0 {n} {0} {1} (X*) -"),
    "pos": lambda sentence: f"=====\n[ {format_sentence(sentence, 'tagged')}]\n",
}


def seconds(path: Path, repeats: int) -> float:
    """The least time to stream a corpus."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        for _ in read(path):
            pass
        times.append(time.process_time() - start)
    return min(times)


def main(source: str | Path) -> None:
    sentences = [replace(each, heads=previous_word_heads(each)) for each in islice(read(source), SENTENCES)]
    words = sum(map(len, sentences))
    print(f"{len(sentences):,} sentences, {words:,} words, on {processor()}\n")
    print(f"| format | once | {SCALE} times | ratio | words a second |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus")
        for format, spell in WRITERS.items():
            text, times = "".join(map(spell, sentences)), []
            for copies, repeats in ((1, 3), (SCALE, 1)):
                path.write_text(
                    f"<corpus>\n{text * copies}</corpus>" if format == "tiger" else text * copies, "utf-8"
                )
                times.append(seconds(path, repeats))
            once, scaled = times
            rate = SCALE * words / scaled
            print(f"| {format} | {once:.3f} s | {scaled:.3f} s | {scaled / once:.1f} | {rate:,.0f} |")


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else data_folder() / "treebank" / "combined")
    except InputError as error:
        sys.exit(str(error))
