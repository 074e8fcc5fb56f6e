"""`pcfg parse`, `score`, `sample` and `export`: commands on a model."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Option

from pcfg_torch.cli import options
from pcfg_torch.cli.console import counted, tell
from pcfg_torch.corpus.tree import MAX_DEPTH

GivenTags = Annotated[bool, Option("--given-tags", help="Hold a model of words to the input's tags.")]
MaxLength = Annotated[
    int | None, Option(min=1, metavar="N", help="The longest sentence to try, in place of the model's limit.")
]


def _read_ahead(files: Sequence[str] | None) -> dict[str, Any]:
    """Someone who types at a terminal wants each answer at once."""
    return {"window": 1} if not files and sys.stdin.isatty() else {}


def parse(
    model_path: options.ModelPath,
    files: options.Files = None,
    to: options.OutputFormat = None,
    decoder: options.Decoder = None,
    given_tags: GivenTags = False,
    head_rules: options.HeadRules = None,
    max_length: MaxLength = None,
    format: options.InputFormat = None,
    encoding: options.Encoding = "utf-8",
    skip_bad: options.SkipBad = False,
    max_depth: options.MaxDepth = MAX_DEPTH,
    device: options.Device = "cpu",
    model_class: options.ModelClass = None,
) -> None:
    """Print one tree a line, in input order, holding every input word.

    A sentence with no parse gets a flat tree and a warning. Use --to conllu for heads.
    """
    from pcfg_torch import corpus, training

    model = options.load_model(model_path, device, encoding, model_class)
    if to in ("conllu", "dependencies") and model.outputs == ("tree",) and head_rules is None:
        tell("warning: this model gives no heads; --head-rules finds them in trees with treebank labels")
    sentences = options.read_input(files, format, encoding, skip_bad, max_depth)
    parses = training.parse(
        model, sentences, decoder=decoder, given_tags=given_tags, max_length=max_length, **_read_ahead(files)
    )
    to = to or ("brackets" if "tree" in model.outputs else "conllu" if "heads" in model.outputs else "tagged")
    for sentence in counted(options.with_heads(parses, head_rules), "parsed", beside_output=True):
        print(corpus.format_sentence(sentence, to), end="")


def score(
    model_path: options.ModelPath,
    files: options.Files = None,
    given_tags: GivenTags = False,
    max_length: MaxLength = None,
    format: options.InputFormat = None,
    encoding: options.Encoding = "utf-8",
    skip_bad: options.SkipBad = False,
    max_depth: options.MaxDepth = MAX_DEPTH,
    device: options.Device = "cpu",
    model_class: options.ModelClass = None,
) -> None:
    """Print each sentence's natural-log probability, one a line.

    It is -inf where there is no parse, and nan for a sentence that is too long to try.
    """
    from pcfg_torch import training

    model = options.load_model(model_path, device, encoding, model_class)
    sentences = options.read_input(files, format, encoding, skip_bad, max_depth)
    scores = training.score(
        model, sentences, given_tags=given_tags, max_length=max_length, **_read_ahead(files)
    )
    for value in counted(scores, "scored", beside_output=True):
        print(value)


def sample(
    model_path: options.ModelPath,
    count: Annotated[int, Option("--count", "-n", min=0, metavar="N", help="How many sentences.")] = 10,
    to: options.OutputFormat = "brackets",
    max_length: Annotated[int, Option(min=1, metavar="N", help="Draw again when one grows longer.")] = 100,
    seed: Annotated[
        int | None, Option(min=0, max=options.MAX_SEED, metavar="N", help="Make the sample repeatable.")
    ] = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "cpu",
    model_class: options.ModelClass = None,
) -> None:
    """Print random sentences from a model, with their trees."""
    import torch

    from pcfg_torch import corpus

    model = options.load_model(model_path, device, encoding, model_class)
    torch.manual_seed(torch.seed() if seed is None else seed)
    corpus.write(map(corpus.Sentence.from_tree, model.sample(count, max_length)), "-", to)


def export(
    model_path: options.ModelPath,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Only the heaviest rules of each symbol.")
    ] = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "cpu",
    model_class: options.ModelClass = None,
) -> None:
    """Print a model as a grammar file, which is a MODEL in its turn."""
    from pcfg_torch.grammars.formats.text import format_grammar

    model = options.load_model(model_path, device, encoding, model_class)
    print(format_grammar(model.export(top)), end="")
