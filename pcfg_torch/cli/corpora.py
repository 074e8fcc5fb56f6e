"""`pcfg treebank` and `pcfg eval`: commands on files alone, which need no model."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from typer import Argument, Option

import pcfg_torch as pt
from pcfg_torch import corpus
from pcfg_torch.cli import options
from pcfg_torch.cli.console import Item, counted, tell
from pcfg_torch.cli.options import name, number
from pcfg_torch.corpus.escapes import printable
from pcfg_torch.corpus.formats import SUFFIX_FORMATS
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.hidden_tags import without_hidden_tags
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import format_suffix
from pcfg_torch.corpus.transforms import Transform, untransform
from pcfg_torch.corpus.tree import MAX_DEPTH, Tree
from pcfg_torch.errors import InputError

_COMMONEST = 12
_PROTOCOLS = "labelled, evalb, klein2002, klein2004, kim2019, yang2021, or an EVALB .prm file."
_ANNOTATED = ("brackets", "dependencies", "tagged", "underscored")  # Plain text cannot be written in these.


def treebank(
    reading: options.Reading,
    as_json: options.Json = False,
    to: options.OutputFormat = None,
    output: Annotated[str | None, name("Write the sentences here.", "--output", "-o", metavar="FILE")] = None,
    raw: Annotated[bool, Option("--raw", help="Keep empty elements, function tags, all of CoNLL-U.")] = False,
    keep_function_tags: Annotated[bool, Option("--keep-function-tags", help="Keep NP-SBJ as it is.")] = False,
    remove_punctuation: Annotated[bool, Option("--remove-punctuation", help="Drop punctuation.")] = False,
    punctuation_tags: options.PunctuationTags = None,
    lowercase: Annotated[bool, Option("--lowercase", help="Lower-case the words.")] = False,
    normalize_numbers: Annotated[bool, Option("--normalize-numbers", help="Write numbers as <num>.")] = False,
    tag_column: Annotated[Literal["upos", "xpos"], Option(help="The tags to take from CoNLL-U.")] = "upos",
    min_length: Annotated[int, number("Leave out shorter sentences.")] = 1,
    max_length: Annotated[int | None, number("Leave out longer sentences.")] = None,
    head_rules: options.HeadRulesName = None,
    binarize: Annotated[bool, Option("--binarize", help="Give no node more than two children.")] = False,
    binarization: Annotated[
        Literal["right", "left", "head"] | None, Option(help="The side that branches; right by default.")
    ] = None,
    horizontal: Annotated[
        int | None, number("A phrase's parts remember N siblings, not all.", least=0)
    ] = None,
    vertical: Annotated[int, number("2 adds the parent's label, 3 its parent's too.")] = 1,
    collapse_unary: Annotated[bool, Option("--collapse-unary", help="Join unary chains, as S+VP.")] = False,
    unbinarize: Annotated[bool, Option("--unbinarize", help="Undo --binarize, or NLTK's.")] = False,
) -> None:
    """Describe a corpus, or write it cleaned, filtered or converted.

    With --to or --output, the sentences are written and not the report. Empty elements and function tags are
    removed unless --raw is given.
    """
    if max_length is not None and min_length > max_length:
        raise InputError(f"--min-length {min_length} is above --max-length {max_length}")
    if as_json and (to or output) and output in (None, "-"):
        raise InputError("--json and the sentences cannot share standard output; give --output FILE")
    if not binarize and (binarization or horizontal is not None or vertical > 1 or collapse_unary):
        raise InputError("--binarization, --horizontal, --vertical and --collapse-unary need --binarize")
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
        tokenize=reading.tokenizer,
        **settings,
    )
    counts, statistics = corpus.ReadCounts(), corpus.Statistics()
    to = to or SUFFIX_FORMATS.get(format_suffix(output or "-"))
    annotated = binarize or unbinarize or bool(head_rules) or to in _ANNOTATED
    sentences = reading.read(cleaning, counts=counts, annotated=annotated)
    if unbinarize:
        sentences = _changed(sentences, untransform, "--unbinarize")
    sentences = options.with_heads(sentences, head_rules)
    if binarize:
        rules = HeadRules.load(head_rules or "english") if binarization == "head" else None
        transform = Transform(vertical, horizontal, binarization or "right", collapse_unary, head_rules=rules)
        sentences = _changed(sentences, lambda tree: without_hidden_tags(transform(tree)), "--binarize")
    sentences = counted(sentences, "read", beside_output=bool(to and not output))

    if to or output:
        corpus.write(_tapped(sentences, statistics.add), output or "-", to)
    else:
        statistics = corpus.Statistics.of(sentences)
    left_out = {"too_short": counts.too_short, "too_long": counts.too_long, "bad": counts.bad}
    if to or output or any(left_out.values()):
        tell(counts)
    if as_json:
        figures = {**statistics.to_dict(), "left_out": left_out, "discontinuous": counts.discontinuous}
        print(printable(json.dumps(figures, ensure_ascii=False)))
    elif not (to or output):
        print(*_report(statistics.to_dict()), sep="\n")


def _changed(sentences: Iterable[Sentence], change: Callable[[Tree], Tree], flag: str) -> Iterator[Sentence]:
    for sentence in sentences:
        if sentence.tree is None:
            raise sentence.error(f"{flag} needs bracketed trees")
        try:
            tree = change(sentence.tree)
        except InputError as error:
            raise sentence.error(error.reason) from None
        yield replace(sentence, tree=tree, tags=Sentence.from_tree(tree).tags)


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
        if counts := [f"{printable(name)} {count}" for name, count in figures[key].items()]:
            more = "  ..." if len(counts) > _COMMONEST else ""
            yield f"{f'{key} ({len(counts)})':<18}{'  '.join(counts[:_COMMONEST])}{more}"


def evaluate(
    gold: Annotated[str, Argument(metavar="GOLD", help="A file, folder or glob of correct analyses.")],
    predicted: Annotated[str, Argument(metavar="PREDICTED", help="A parser's output; - is standard input.")],
    protocol: Annotated[str, name(_PROTOCOLS)] = "labelled",
    as_json: options.Json = False,
    by_label: Annotated[bool, Option("--by-label", help="Add the scores of each label.")] = False,
    by_length: Annotated[bool, Option("--by-length", help="Add the score by length, in tens.")] = False,
    errors: Annotated[int, number("Add the N commonest errors.", least=0)] = 0,
    compare: Annotated[
        str | None, name("Add a paired bootstrap against this output.", metavar="FILE")
    ] = None,
    samples: Annotated[int, number("The bootstrap's resamplings.", most=10**7)] = 10_000,
    seed: Annotated[int, options.seed("The bootstrap's seed.")] = 0,
    gold_punctuation: Annotated[
        bool, Option("--gold-punctuation", help="With labels, remove punctuation by gold's tags from both.")
    ] = False,
    punctuation_tags: options.PunctuationTags = None,
    format: options.InputFormat = None,
    encoding: options.Encoding = "utf-8",
    max_depth: options.MaxDepth = MAX_DEPTH,
) -> None:
    """Score trees, heads or tags against gold ones, from 0 to 100."""
    from pcfg_torch.evaluation.files import line_up, read_scored
    from pcfg_torch.evaluation.protocols import resolve_protocol
    from pcfg_torch.evaluation.scores import format_table

    if [gold, predicted, compare].count("-") > 1:
        raise InputError("only one of GOLD and PREDICTED can be standard input")
    resolved = resolve_protocol(protocol)
    settings: dict[str, Any] = {"gold_punctuation": gold_punctuation}
    if punctuation_tags is not None:
        settings["punctuation_tags"] = punctuation_tags.split()
    gold_sentences, *systems = (
        read_scored(source, resolved, format, encoding, max_depth)
        for source in (gold, predicted, compare)
        if source is not None
    )
    pairs = [line_up(gold_sentences, system, encoding) for system in systems]
    # Scoring the other system too reports any sentences that it loses.
    scores, *_ = [pt.evaluation.evaluate(*pair, resolved, **settings) for pair in pairs]

    more: dict[str, Any] = {}
    if by_label or by_length or errors or compare:
        analysis, *others = [pt.evaluation.analyze(*pair, resolved, **settings) for pair in pairs]
        more |= {"by_label": analysis.by_label()} if by_label else {}
        more |= {"by_length": analysis.by_length()} if by_length else {}
        more |= {"errors": analysis.errors(errors)} if errors else {}
        more |= {"bootstrap": analysis.compare(others[0], samples, seed)} if others else {}
    if as_json:
        print(printable(json.dumps(scores | more, ensure_ascii=False)))
        return
    print(pt.evaluation.format_scores(scores))
    for title, rows in more.items():
        print(f"\n-- {title.replace('_', ' ').capitalize()} --")
        print(format_table(rows if isinstance(rows, list) else [rows]))
