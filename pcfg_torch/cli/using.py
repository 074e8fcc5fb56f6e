"""`pcfg parse`, `score`, `sample` and `export`: commands on a model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count, islice
from typing import Annotated, Any

from typer import Option

import pcfg_torch as pt
from pcfg_torch import corpus
from pcfg_torch.cli import options
from pcfg_torch.cli.console import counted, tell
from pcfg_torch.cli.options import name, number
from pcfg_torch.cli.tables import print_table
from pcfg_torch.drawing.tables import format_probability
from pcfg_torch.errors import InputError

Analysis = tuple[corpus.Sentence, tuple[Any, ...]]  # with its sentence's number and its figures
GivenTags = Annotated[
    bool, Option("--given-tags", help="Hold a model of words to the input's tags; _ is any.")
]

# Up to these, plain tensor code has answered before the CPU's compiled kernels would have been loaded.
_TINY_MODEL, _TINY_INPUT, _TINY_SENTENCE = 1000, 500, 40  # numbers, words, words


def _score_name(model: pt.models.Model) -> str:
    return "probability" if model.scores_are_probabilities else "weight"


def parse(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    to: options.OutputFormat = None,
    nbest: Annotated[
        int | None, number("The K best analyses, with scores.", most=100_000, metavar="K")
    ] = None,
    decoder: options.Decoder = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Give the probability of each bracket and arc, and of the whole.")
    ] = False,
    by_entropy: Annotated[
        bool,
        Option("--by-entropy", help="List first the sentences that the model is least sure of, per word."),
    ] = False,
    given_tags: GivenTags = False,
    given_brackets: options.GivenBrackets = False,
    head_rules: options.HeadRulesName = None,
    max_length: options.MaxLength = None,
    average_with: Annotated[
        list[str] | None, name("Average the marginals with this model's; repeatable.", metavar="MODEL")
    ] = None,
) -> None:
    """Print one tree a line, in input order, holding every input word.

    A sentence with no parse gets a flat tree and a warning. Use --to conllu for heads.
    """
    model = loading.model(model_path)
    if average_with:
        model = pt.Ensemble([model, *map(loading.model, average_with)])
    if to in ("conllu", "dependencies") and model.outputs == ("tree",) and head_rules is None:
        tell("warning: this model gives no heads; --head-rules finds them in trees with treebank labels")
    usual = "brackets" if "tree" in model.outputs else "conllu" if "heads" in model.outputs else "tagged"
    to = to or ("json" if confidence else usual)
    asked: dict[str, Any] = {
        "given_tags": given_tags,
        "given_brackets": given_brackets,
        "max_length": max_length,
    }
    if nbest and (confidence or by_entropy):
        raise InputError(
            "--nbest gives each analysis its posterior; it takes no --confidence or --by-entropy"
        )
    if nbest and decoder not in (None, "viterbi"):
        raise InputError(f"--nbest ranks analyses by their weight, so it takes no --decoder {decoder}")
    run: Any = partial(pt.parse, model, decoder=decoder, confidence=confidence, **asked, **reading.ahead)
    if not (nbest or by_entropy or (confidence and to != "json")):
        spell, parses = (
            corpus.Formatter(to),
            options.with_heads(run(reading.sentences(model, given_tags, given_brackets)), head_rules),
        )
        for sentence in counted(parses, "parsed", beside_output=True):
            print(spell(sentence), end="")
        return
    if to not in ("brackets", "tagged", "json", "conllu"):
        flag = "--nbest" if nbest else "--by-entropy" if by_entropy else "--confidence"
        raise InputError(f"{flag} writes brackets, tagged, conllu or json, not {to}")
    sentences, carried = reading.with_columns(model, given_tags, given_brackets)
    if nbest:
        ranked = counted(
            pt.nbest(model, sentences, nbest, **asked, **reading.ahead), "parsed", beside_output=True
        )
        score = _score_name(model)
        _print(_ranked(ranked, to, head_rules), ["rank", score, f"log_{score}", "posterior"], to, carried)
        return
    figures: Iterable[tuple[Any, ...]] = ((place,) for place in count(1))
    if by_entropy:
        sentences, figures = _least_sure_first(model, list(sentences), asked)
    parses = counted(options.with_heads(run(sentences), head_rules), "parsed", beside_output=True)
    names, rows = ["entropy", "entropy_per_word"] * by_entropy, zip(parses, figures, strict=False)
    if not confidence or to == "json":
        _print(rows, names, to, carried)
    else:
        names += ["posterior", "bracket_probabilities", "arc_probabilities"]
        _print(((each, (*own, *_probabilities(each))) for each, own in rows), names, to, carried)


def _ranked(
    ranked: Iterable[Sequence[pt.inference.Parse]], to: str, head_rules: str | None
) -> Iterator[Analysis]:
    for place, parses in enumerate(ranked, 1):
        sentences = options.with_heads((each.sentence for each in parses), head_rules)
        for rank, (sentence, (_, log, posterior)) in enumerate(zip(sentences, parses, strict=True), 1):
            if to == "json":
                yield sentence, (place, rank, math.exp(log) if log < 700 else math.inf, log, posterior)
            else:
                yield sentence, (place, rank, format_probability(log), log, f"{posterior:.6g}")


def _least_sure_first(
    model: pt.models.Model, sentences: Sequence[pt.Sentence], asked: Mapping[str, Any]
) -> tuple[list[pt.Sentence], list[tuple[int, float, float]]]:
    """With each one's number and entropy. Those with no parse lead, and blank lines are left out."""
    found = enumerate(counted(pt.entropy(model, sentences, **asked), "weighed", beside_output=False), 1)
    rows = [(place, total, total / n) for place, total in found if (n := len(sentences[place - 1]))]
    rows.sort(key=lambda row: -math.inf if math.isnan(row[2]) else -row[2])
    return [sentences[place - 1] for place, _, _ in rows], rows


def _probabilities(sentence: pt.Sentence) -> list[str]:
    """Of the whole, of the brackets as they open, and of the arcs."""
    assert sentence.confidence is not None
    posterior, brackets, arcs = sentence.confidence
    columns = [posterior], [each.probability for each in brackets], arcs
    return [" ".join("_" if value is None else f"{value:.4g}" for value in each) for each in columns]


def _print(
    analyses: Iterable[Analysis], names: Sequence[str], to: str, carried: Sequence[Mapping[str, str]]
) -> None:
    """The figures go in columns before a one-line analysis, in JSON's keys, or in CoNLL-U's comments."""
    spell = corpus.Formatter(to)
    if to in ("brackets", "tagged"):
        rows = ((*figures, spell(sentence).removesuffix("\n")) for sentence, figures in analyses)
        print_table([*names, "analysis"], rows, carried)
    else:
        for sentence, figures in analyses:
            print(spell(sentence, **dict(zip(["sentence", *names], figures, strict=True))), end="")


def score(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    given_tags: GivenTags = False,
    given_brackets: options.GivenBrackets = False,
    max_length: options.MaxLength = None,
) -> None:
    """Print the natural log of each sentence's probability, or of its weight under an unnormalized model.

    It is -inf where there is no parse, and nan for a sentence that is too long to try.
    """
    model = loading.model(model_path)
    sentences, carried = reading.with_columns(model, given_tags, given_brackets)
    sentences = iter(sentences)
    first = [] if reading.is_typed else list(islice(sentences, _TINY_INPUT + 1))
    given: dict[str, Any] = {"given_tags": given_tags, "given_brackets": given_brackets}
    scores = pt.score(model, chain(first, sentences), max_length=max_length, **given, **reading.ahead)
    scores = counted(scores, "scored", beside_output=True)
    with pt.use_backend(loading.backend or ("tensor" if _is_tiny(model, first) else "auto")):
        if reading.column is None:
            for value in scores:
                print(value)
        else:
            print_table([f"log_{_score_name(model)}"], enumerate(scores, 1), carried)


def _is_tiny(model: pt.models.Model, sentences: Sequence[pt.Sentence]) -> bool:
    lengths = [max(1, len(sentence)) for sentence in sentences]
    numbers = sum(tensor.numel() for tensor in model.state_dict().values())
    small = 0 < sum(lengths) <= _TINY_INPUT and max(lengths) <= _TINY_SENTENCE
    return small and numbers <= _TINY_MODEL and model.device.type == "cpu"


def sample(
    model_path: options.ModelPath,
    loading: options.Loading,
    count: Annotated[int, number("How many sentences.", "--count", "-n", least=0)] = 10,
    to: options.OutputFormat = "brackets",
    max_length: Annotated[int, number("Draw again when one grows longer.")] = 100,
    length: Annotated[int | None, number("Exactly this many words; no draw is dropped.")] = None,
    prefix: Annotated[str | None, name("Continue these words.", metavar="WORDS")] = None,
    seed: Annotated[int | None, options.seed("Make the sample repeatable.")] = None,
) -> None:
    """Print random sentences from a model, with their trees."""
    model = loading.model(model_path)
    import torch

    torch.manual_seed(torch.seed() if seed is None else seed)
    if length is None and prefix is None:
        trees = model.sample(count, max_length)
    else:
        words = corpus.clean(pt.inference.as_sentence(prefix or ""), model.cleaning).words
        drawn = model.language_model().sample(count, max_length, length=length, prefix=words, trees=True)
        trees = drawn.trees or []
    corpus.write(map(corpus.Sentence.from_tree, trees), "-", to)


def export(
    model_path: options.ModelPath,
    loading: options.Loading,
    top: Annotated[int | None, number("Only the heaviest rules of each symbol.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="Make each parent's weights sum to 1.")] = False,
    tight: Annotated[bool, Option("--tight", help="The tight PCFG with the same tree distribution.")] = False,
) -> None:
    """Print a model as a grammar file, which is a MODEL in its turn."""
    grammar = loading.model(model_path).export(None if normalize or tight else top)
    grammar = grammar.normalized() if normalize else grammar
    grammar = pt.grammars.tighten(grammar) if tight else grammar
    print(pt.grammars.format_grammar(grammar.heaviest(top) if top else grammar), end="")
