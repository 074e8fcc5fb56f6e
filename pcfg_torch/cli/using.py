"""`pcfg parse`, `score`, `sample` and `export`: commands on a model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pcfg_torch.cli import options
from pcfg_torch.cli.console import counted, tell
from pcfg_torch.cli.tables import print_table
from pcfg_torch.errors import InputError

if TYPE_CHECKING:
    from pcfg_torch.base_model import Model, Parse
    from pcfg_torch.corpus import Sentence

GivenTags = Annotated[bool, Option("--given-tags", help="Hold a model of words to the input's tags.")]
MaxLength = Annotated[
    int | None, Option(min=1, metavar="N", help="The longest sentence to try, in place of the model's limit.")
]


def _score_name(model: Model) -> str:
    return "probability" if model.scores_are_probabilities else "weight"


def parse(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    to: options.OutputFormat = None,
    nbest: Annotated[
        int | None,
        Option(
            min=1, max=100_000, metavar="K", help="The K best analyses, with their probabilities or weights."
        ),
    ] = None,
    decoder: options.Decoder = None,
    given_tags: GivenTags = False,
    head_rules: options.HeadRules = None,
    max_length: MaxLength = None,
    others: Annotated[
        list[str] | None,
        Option(
            "--average-with", metavar="MODEL", help="Average the marginals with this model's; repeatable."
        ),
    ] = None,
) -> None:
    """Print one tree a line, in input order, holding every input word.

    A sentence with no parse gets a flat tree and a warning. Use --to conllu for heads.
    """
    from pcfg_torch import corpus, inference

    model = loading.model(model_path)
    if others:
        from pcfg_torch.models.ensemble import Ensemble

        model = Ensemble([model, *(loading.model(each) for each in others)])
    if to in ("conllu", "dependencies") and model.outputs == ("tree",) and head_rules is None:
        tell("warning: this model gives no heads; --head-rules finds them in trees with treebank labels")
    to = to or ("brackets" if "tree" in model.outputs else "conllu" if "heads" in model.outputs else "tagged")
    settings = {"given_tags": given_tags, "max_length": max_length, **reading.ahead}
    if nbest:
        if decoder not in (None, "viterbi"):
            raise InputError(f"--nbest ranks analyses by their weight, so it takes no --decoder {decoder}")
        sentences, carried = reading.with_columns(model, given_tags)
        ranked = inference.nbest(model, sentences, nbest, **settings)
        _print_ranked(
            counted(ranked, "parsed", beside_output=True), _score_name(model), to, head_rules, carried
        )
        return
    parses = inference.parse(model, reading.sentences(model, given_tags), decoder=decoder, **settings)
    spell = corpus.Formatter(to)
    for sentence in counted(options.with_heads(parses, head_rules), "parsed", beside_output=True):
        print(spell(sentence), end="")


def _print_ranked(
    ranked: Iterable[Sequence[Parse]],
    score: str,
    to: str,
    head_rules: str | None,
    carried: Sequence[Mapping[str, str]],
) -> None:
    """The figures go in columns before a one-line analysis, in JSON's keys, or in CoNLL-U's comments."""
    from pcfg_torch.corpus import Formatter
    from pcfg_torch.drawing.tables import format_probability

    if to not in ("brackets", "tagged", "json", "conllu"):
        raise InputError(f"--nbest writes brackets, tagged, conllu or json, not {to}")
    names, spell = ("rank", score, f"log_{score}", "posterior"), Formatter(to)

    def analyses() -> Iterator[tuple[Sentence, tuple[Any, ...]]]:
        for number, parses in enumerate(ranked, 1):
            sentences = options.with_heads((each.sentence for each in parses), head_rules)
            for rank, (sentence, (_, log, posterior)) in enumerate(zip(sentences, parses, strict=True), 1):
                if to == "json":
                    yield sentence, (number, rank, math.exp(log) if log < 700 else math.inf, log, posterior)
                else:
                    yield sentence, (number, rank, format_probability(log), log, f"{posterior:.6g}")

    if to in ("brackets", "tagged"):
        rows = ((*figures, spell(sentence).removesuffix("\n")) for sentence, figures in analyses())
        print_table([*names, "analysis"], rows, carried)
    else:
        for sentence, figures in analyses():
            print(spell(sentence, **dict(zip(["sentence", *names], figures, strict=True))), end="")


def score(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    given_tags: GivenTags = False,
    max_length: MaxLength = None,
) -> None:
    """Print the natural log of each sentence's probability, or of its weight under an unnormalized model.

    It is -inf where there is no parse, and nan for a sentence that is too long to try.
    """
    from pcfg_torch import inference

    model = loading.model(model_path)
    sentences, carried = reading.with_columns(model, given_tags)
    scores = inference.score(model, sentences, given_tags=given_tags, max_length=max_length, **reading.ahead)
    scores = counted(scores, "scored", beside_output=True)
    if reading.column is None:
        for value in scores:
            print(value)
    else:
        print_table([f"log_{_score_name(model)}"], enumerate(scores, 1), carried)


def sample(
    model_path: options.ModelPath,
    loading: options.Loading,
    count: Annotated[int, Option("--count", "-n", min=0, metavar="N", help="How many sentences.")] = 10,
    to: options.OutputFormat = "brackets",
    max_length: Annotated[int, Option(min=1, metavar="N", help="Draw again when one grows longer.")] = 100,
    length: Annotated[
        int | None, Option(min=1, metavar="N", help="Exactly this many words; no draw is dropped.")
    ] = None,
    prefix: Annotated[str | None, Option(metavar="WORDS", help="Continue these words.")] = None,
    seed: Annotated[
        int | None, Option(min=0, max=options.MAX_SEED, metavar="N", help="Make the sample repeatable.")
    ] = None,
) -> None:
    """Print random sentences from a model, with their trees."""
    import torch

    from pcfg_torch import corpus
    from pcfg_torch.inference import as_sentence

    model = loading.model(model_path)
    torch.manual_seed(torch.seed() if seed is None else seed)
    if length is None and prefix is None:
        trees = model.sample(count, max_length)
    else:
        words = corpus.clean(as_sentence(prefix or ""), model.cleaning).words
        drawn = model.language_model().sample(count, max_length, length=length, prefix=words, trees=True)
        trees = drawn.trees or []
    corpus.write(map(corpus.Sentence.from_tree, trees), "-", to)


def export(
    model_path: options.ModelPath,
    loading: options.Loading,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Only the heaviest rules of each symbol.")
    ] = None,
    normalize: Annotated[
        bool, Option("--normalize", help="Give each rule its share of its parent's weight.")
    ] = False,
    tight: Annotated[
        bool, Option("--tight", help="The tight PCFG with the same distribution over trees.")
    ] = False,
) -> None:
    """Print a model as a grammar file, which is a MODEL in its turn."""
    from pcfg_torch.grammars import format_grammar, tighten

    model = loading.model(model_path)
    grammar = model.export(None if normalize or tight else top)
    grammar = grammar.normalized() if normalize else grammar
    grammar = tighten(grammar) if tight else grammar
    print(format_grammar(grammar.heaviest(top) if top else grammar), end="")
