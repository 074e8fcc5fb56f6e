"""Prefixes against the forward pass, samples against plain Python, and next words against genlm-grammar.

python -m experiments.benchmarks.language_model [prefixes] [kernels] [words] [samples] [peer]

`peer` needs `pip install genlm-grammar`.
"""

import argparse
import itertools
import random
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from scipy.stats import chisquare

from experiments.benchmarks.measuring import processor, seconds
from pcfg_torch import PCFG, Chart
from pcfg_torch.grammars import Grammar, Rule, Word, read_grammar, tighten
from pcfg_torch.language import LanguageModel


def dense_model(nonterminals: int, preterminals: int, dtype: torch.dtype) -> PCFG:
    torch.manual_seed(0)
    return PCFG(nonterminals, preterminals, 50).to(dtype)


def sparse_grammar() -> Grammar:
    """Sixteen symbols, with left recursion, that derive every string of four words."""
    rng = random.Random(0)
    phrases, tags = [f"N{i}" for i in range(12)], [f"T{i}" for i in range(4)]
    rules = [Rule(tag, (Word(word),), rng.random()) for tag in tags for word in "abcd"]
    for parent in phrases:
        rules += [Rule(parent, tuple(rng.choices(choices, k=2)), rng.random()) for choices in (phrases, tags)]
        rules += [Rule(parent, (rng.choice(phrases), rng.choice(tags)), rng.random())]
        rules += [Rule(parent, (rng.choice(tags), rng.choice(phrases)), rng.random())]
    return tighten(Grammar("N0", rules).normalized())


def paired(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[float, float]:
    """Warmed up, and timed in turn."""
    first(), second()
    rounds = [(seconds(first, 0.3), seconds(second, 0.3)) for _ in range(3)]
    return min(each[0] for each in rounds), min(each[1] for each in rounds)


def demo_grammar() -> Grammar:
    return read_grammar(str(files("pcfg_torch.demo") / "english.pcfg"))


def prefix_cases() -> Iterator[tuple[str, Callable[[], Chart]]]:
    cases = {
        "dense, N = 8, T = 16": (dense_model(8, 16, torch.float32).language_model(), 512, 20),
        "dense, N = 30, T = 60": (dense_model(30, 60, torch.float32).language_model(), 64, 30),
        "sparse, 16 symbols": (LanguageModel.from_grammar(sparse_grammar()), 1, 300),
        "sparse, 16 symbols, batched": (LanguageModel.from_grammar(sparse_grammar()), 8, 300),
    }
    for name, (model, batch, length) in cases.items():
        tokens = model.sample(batch, length=length).tokens
        emissions = model.lexicon.looked_up(tokens).to(model.rules.root.dtype)
        yield f"{name}, {batch} x {length} words", partial(Chart, model.rules, emissions)


def _log_partition(chart: Callable[[], Chart]) -> torch.Tensor:
    return chart().log_partition


def _prefixes(chart: Callable[[], Chart]) -> None:
    chart().prefixes()


def compare_prefixes() -> None:
    """Each call makes its own chart, and that of prefixes also solves for the totals and the left corners."""
    for name, chart in prefix_cases():
        found = chart().prefixes()
        whole = found.log_probs[:, -1] + found.next_preterminals[:, -1, -1] + found.log_total
        torch.testing.assert_close(whole, chart().log_partition)
        forward, prefix = paired(partial(_log_partition, chart), partial(_prefixes, chart))
        print(
            f"{name}: forward {forward * 1e3:.1f} ms, "
            f"prefixes {prefix * 1e3:.1f} ms, {prefix / forward:.2f} times the cost"
        )


def compare_kernels() -> None:
    """What earns the CPU's kernels their place. Both sides fill the chart on the CPU's tuned path."""
    from pcfg_torch.kernels.prefixes import cpu

    def without_kernel(chart: Callable[[], Chart]) -> None:
        with patch.object(cpu, "forward", None):
            chart().prefixes()

    for name, chart in prefix_cases():
        plain, ours = paired(partial(without_kernel, chart), partial(_prefixes, chart))
        print(f"{name}: prefixes are {plain / ours:.1f} times as fast with the kernel")


@torch.no_grad()
def word_by_word_ratio(model: LanguageModel | None = None, length: int = 200) -> float:
    """The CPU time of `advance` and `next_words` at every word, over that of one `next_words` pass.

    The model is by default the demo's grammar.
    """
    model = model or LanguageModel.from_grammar(demo_grammar())
    tokens, lengths, _ = model.sample(1, generator=torch.Generator().manual_seed(0), length=length)
    (words,) = model.decode(tokens, lengths)

    def word_by_word() -> torch.Tensor:
        states = itertools.accumulate(words, lambda state, word: state.advance(word), initial=model.start())
        return torch.stack([state.next_words for state in states])

    torch.testing.assert_close(word_by_word(), model.next_words(tokens)[0])
    slow, fast = (
        min(timeit.repeat(work, timer=time.process_time, repeat=5, number=1))
        for work in (word_by_word, partial(model.next_words, tokens))
    )
    return slow / fast


def compare_words() -> None:
    models = {
        "the demo's grammar": LanguageModel.from_grammar(demo_grammar()),
        "sparse, 16 symbols": LanguageModel.from_grammar(sparse_grammar()),
        "dense, N = 8, T = 16": dense_model(8, 16, torch.float32).language_model(),
        "dense, N = 30, T = 60": dense_model(30, 60, torch.float32).language_model(),
    }
    for name, model in models.items():
        print(f"{name}: 200 words one at a time cost {word_by_word_ratio(model):.1f} times one pass")


def plain_sampler(grammar: Grammar) -> Callable[[], list[str]]:
    """The baseline: recursive Python, with its cumulative weights made beforehand."""
    rng = random.Random(0)
    choices = {
        parent: ([rule.children for rule in rules], list(itertools.accumulate(rule.weight for rule in rules)))
        for parent, rules in grammar.by_parent.items()
    }

    def expand(symbol: str) -> list[str]:
        sides, cumulative = choices[symbol]
        words = []
        for child in rng.choices(sides, cum_weights=cumulative)[0]:
            words += [child.text] if isinstance(child, Word) else expand(child)
        return words

    return lambda: expand(grammar.start)


def compare_samples(count: int = 1_000_000, batch: int = 10_000) -> None:
    grammar = demo_grammar()
    model, baseline = LanguageModel.from_grammar(grammar), plain_sampler(grammar)
    stream = model.stream(batch, count // batch, max_length=10_000)
    plain, ours = paired(
        lambda: [baseline() for _ in range(batch)], lambda: [len(each.lengths) for each in stream]
    )
    words = sum(int(each.lengths.sum()) for each in stream)
    print(
        f"samples: {count:,} sentences, {words:,} words, in {ours:.2f} s; "
        f"{plain * count / batch / ours:.0f} times as fast as plain Python"
    )
    # Goodness of fit: the first two words, against their exact prefix probabilities.
    counts = Counter(pair for each in stream for pair in map(tuple, each.tokens[:, :2].tolist()))
    pairs = torch.cartesian_prod(*[torch.arange(len(model.words))] * 2)
    expected = count * model.prefixes(pairs).log_probs[:, 2].exp()
    observed = [counts[tuple(pair)] for pair in pairs[expected > 0].tolist()]
    fit = chisquare(observed, expected[expected > 0])
    print(f"chi-square over {len(observed)} two-word prefixes: p = {fit.pvalue:.2f}")


def compare_peer(batch: int = 256, length: int = 20) -> None:
    if find_spec("genlm") is None:
        print("peer: skipped, as genlm-grammar is not installed")
        return
    from genlm.grammar import CFG, EOS, EarleyLM, Float

    # Its default solver for total weights gives up early on a dense grammar, which puts probabilities 0.01 out.
    CFG.agenda = lambda grammar, **_: grammar.naive_bottom_up(tol=1e-14)
    source = dense_model(8, 16, torch.float64)
    grammar, model = source.export(), source.language_model()
    theirs = CFG(Float, grammar.start, set(grammar.words))
    for rule in grammar.rules:
        theirs.add(rule.weight, rule.parent, *(getattr(child, "text", child) for child in rule.children))
    start = time.perf_counter()
    peer = EarleyLM(theirs)
    set_up = time.perf_counter() - start
    tokens, lengths, _ = model.sample(batch, length=length)
    words = tuple(model.decode(tokens, lengths)[0])

    def predict() -> list[Any]:
        peer.clear_cache()
        return [peer.p_next(words[:k]) for k in range(length + 1)]

    expected = [[row[word] for word in (*model.words, EOS)] for row in predict()]
    error = (model.next_words(tokens)[0].exp() - torch.tensor(expected, dtype=torch.float64)).abs().max()
    assert error < 1e-9, error
    slow, fast = seconds(predict), seconds(lambda: model.next_words(tokens)) / batch
    print(
        f"genlm-grammar: {slow:.2f} s a sentence, after {set_up:.0f} s of set-up; ours {fast * 1e3:.3f} ms in "
        f"batches of {batch}, {slow / fast:,.0f} times as fast; probabilities agree to {error:.0e}"
    )


if __name__ == "__main__":
    parts = {
        "prefixes": compare_prefixes,
        "kernels": compare_kernels,
        "words": compare_words,
        "samples": compare_samples,
        "peer": compare_peer,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    print(processor())
    with torch.no_grad():
        for part in parser.parse_args().parts:
            torch.manual_seed(0)
            parts[part]()
