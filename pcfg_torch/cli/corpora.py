"""`pcfg treebank` and `pcfg eval`: commands on files alone, which need no model."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal

from typer import Argument, Option

from pcfg_torch.cli import options
from pcfg_torch.cli.console import Item, counted, tell
from pcfg_torch.corpus.formats import SUFFIX_FORMATS
from pcfg_torch.corpus.sources import format_suffix
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

_COMMONEST = 12

PunctuationTags = Annotated[
    str | None, Option(metavar="'TAG ...'", help="The tags of punctuation, in place of the usual ones.")
]


def treebank(
    files: options.Files = None,
    as_json: options.Json = False,
    to: options.OutputFormat = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write the sentences to this file.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Keep empty elements and function tags.")] = False,
    keep_function_tags: Annotated[bool, Option("--keep-function-tags", help="Keep NP-SBJ as it is.")] = False,
    remove_punctuation: Annotated[bool, Option("--remove-punctuation", help="Drop punctuation.")] = False,
    punctuation_tags: PunctuationTags = None,
    lowercase: Annotated[bool, Option("--lowercase", help="Lower-case the words.")] = False,
    normalize_numbers: Annotated[bool, Option("--normalize-numbers", help="Write numbers as <num>.")] = False,
    tag_column: Annotated[Literal["upos", "xpos"], Option(help="The tags to take from CoNLL-U.")] = "upos",
    min_length: Annotated[int, Option(min=1, metavar="N", help="Leave out shorter sentences.")] = 1,
    max_length: Annotated[int | None, Option(min=1, metavar="N", help="Leave out longer sentences.")] = None,
    head_rules: options.HeadRules = None,
    format: options.InputFormat = None,
    encoding: options.Encoding = "utf-8",
    skip_bad: options.SkipBad = False,
    max_depth: options.MaxDepth = MAX_DEPTH,
) -> None:
    """Describe a corpus, or write it cleaned, filtered or converted.

    With --to or --output, the sentences are written and not the report. Empty elements and function tags are
    removed unless --raw is given.
    """
    from pcfg_torch import corpus

    if max_length is not None and min_length > max_length:
        raise InputError(f"--min-length {min_length} is above --max-length {max_length}")
    if as_json and (to or output) and output in (None, "-"):
        raise InputError("--json and the sentences cannot share standard output; give --output FILE")
    settings: dict[str, Any] = {"empty_labels": (), "empty_words": None} if raw else {}
    if punctuation_tags is not None:
        settings["punctuation_tags"] = punctuation_tags.split()
    cleaning = corpus.Cleaning(
        remove_function_tags=not (raw or keep_function_tags),
        remove_punctuation=remove_punctuation,
        lowercase=lowercase,
        normalize_numbers=normalize_numbers,
        tag_column=tag_column,
        min_length=min_length,
        max_length=max_length,
        **settings,
    )
    counts, statistics = corpus.ReadCounts(), corpus.Statistics()
    sentences = corpus.read(
        options.source(files),
        cleaning,
        format=format,
        encoding=encoding,
        skip_bad=skip_bad,
        max_depth=max_depth,
        counts=counts,
    )
    sentences = counted(
        options.with_heads(sentences, head_rules), "read", beside_output=bool(to and not output)
    )

    if to or output:
        to = to or SUFFIX_FORMATS.get(format_suffix(output or "-"))
        corpus.write(_tapped(sentences, statistics.add), output or "-", to)
    else:
        statistics = corpus.Statistics.of(sentences)
    left_out = {"too_short": counts.too_short, "too_long": counts.too_long, "bad": counts.bad}
    if to or output or any(left_out.values()):
        tell(counts)
    if as_json:
        print(json.dumps({**statistics.to_dict(), "left_out": left_out}, ensure_ascii=False))
    elif not (to or output):
        print(*_report(statistics.to_dict()), sep="\n")


def _tapped(items: Iterable[Item], see: Callable[[Item], None]) -> Iterator[Item]:
    for item in items:
        see(item)
        yield item


def _report(figures: dict[str, Any]) -> Iterator[str]:
    for key in ("sentences", "words", "word_types", "trees", "dependency_trees"):
        if figures[key]:
            yield f"{key.replace('_', ' '):<18}{figures[key]:,}"
    lengths = f"{figures['min_length']} to {figures['max_length']}, mean {figures['mean_length']:.1f}"
    yield f"{'length':<18}{lengths}"
    for key in ("labels", "tags", "relations"):
        if counts := [f"{name} {count}" for name, count in figures[key].items()]:
            more = "  ..." if len(counts) > _COMMONEST else ""
            yield f"{f'{key} ({len(counts)})':<18}{'  '.join(counts[:_COMMONEST])}{more}"


def evaluate(
    gold: Annotated[str, Argument(metavar="GOLD", help="A file, folder or glob of correct analyses.")],
    predicted: Annotated[str, Argument(metavar="PREDICTED", help="A parser's output; - is standard input.")],
    protocol: Annotated[
        str, Option(metavar="NAME", help="evalb, klein2002, klein2004, kim2019, or an EVALB .prm file.")
    ] = "evalb",
    as_json: options.Json = False,
    punctuation_tags: PunctuationTags = None,
    encoding: options.Encoding = "utf-8",
    max_depth: options.MaxDepth = MAX_DEPTH,
) -> None:
    """Score trees, heads or tags against gold ones, from 0 to 100."""
    from pcfg_torch.corpus.cleaning import PUNCTUATION_TAGS
    from pcfg_torch.evaluation import evaluate_files, format_scores

    if gold == predicted == "-":
        raise InputError("only one of GOLD and PREDICTED can be standard input")
    tags = PUNCTUATION_TAGS if punctuation_tags is None else punctuation_tags.split()
    scores = evaluate_files(
        gold, predicted, protocol, encoding=encoding, punctuation_tags=tags, max_depth=max_depth
    )
    print(json.dumps(scores) if as_json else format_scores(scores))
