"""A model's answers for sentences as users have them: cleaned as in training, and given back as they were."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from pcfg_torch.base_model import Model, Parse
from pcfg_torch.chart.cky.chains import label_tables
from pcfg_torch.corpus import Sentence, Tree, clean, restore
from pcfg_torch.corpus.cleaning import clean_annotation
from pcfg_torch.corpus.escapes import split_words
from pcfg_torch.drawing.tables import InsideOutside
from pcfg_torch.errors import InputError
from pcfg_torch.inference.given import BracketReader, with_tags_as_brackets
from pcfg_torch.inference.runner import Failures, Runner, visible
from pcfg_torch.spelling import suggestion

SentenceLike = Sentence | Tree | str | Sequence[str]

_log = logging.getLogger(__name__)

_WINDOW = 1024  # Sentences read ahead, to be batched by length.
_PARSES_AHEAD = 50_000  # Analyses held at once.


def parse(
    model: Model,
    sentences: Iterable[SentenceLike],
    *,
    decoder: str | None = None,
    confidence: bool = False,
    given_tags: bool = False,
    given_brackets: bool = False,
    max_length: int | None = None,
    window: int = _WINDOW,
    failures: Failures | None = None,
) -> Iterator[Sentence]:
    """Each sentence with the model's tree, heads or tags, and every input word as it was spelt.

    A sentence that has no parse, or is too long, gets a flat structure and a counted warning.

    Args:
        sentences: `Sentence`s, lists of words, or strings of words between spaces.
        decoder: one of `model.decoders`; by default the one that the model's config chose.
        confidence: give each parse its `confidence`.
        given_tags: hold a model of words to the input's tags. `_` or None leaves a word free.
        given_brackets: each parse has the brackets of the input's tree, which may be partial and, as `X`,
            unlabelled. A string may hold them: `"I saw (NP the man with (X a hat))"`.
        max_length: the longest sentence to try, in place of `model.max_length`.
        window: how many sentences to read ahead; 1 answers each as it comes.
        failures: filled in as parsing goes.
    """
    runner = Runner(model, given_tags, max_length, window, failures or Failures())
    pairs = runner.parse(
        _cleaned(model, sentences, given_brackets, given_tags), choose_decoder(model, decoder), confidence
    )
    return (restore(sentence, predicted) for sentence, predicted in pairs)


def nbest(
    model: Model,
    sentences: Iterable[SentenceLike],
    k: int,
    *,
    given_tags: bool = False,
    given_brackets: bool = False,
    max_length: int | None = None,
    window: int = _WINDOW,
    failures: Failures | None = None,
) -> Iterator[list[Parse]]:
    """Each sentence's `k` best distinct analyses, best first: fewer if it has fewer, or none. See `parse`."""
    if k < 1:
        raise InputError(f"ask for at least 1 analysis, not {k}")
    runner = Runner(
        model, given_tags, max_length, min(window, 1 + _PARSES_AHEAD // k), failures or Failures()
    )
    return (
        [each._replace(sentence=restore(sentence, each.sentence)) for each in parses]
        for sentence, parses in runner.nbest(_cleaned(model, sentences, given_brackets, given_tags), k)
    )


def score(
    model: Model,
    sentences: Iterable[SentenceLike],
    *,
    given_tags: bool = False,
    given_brackets: bool = False,
    max_length: int | None = None,
    window: int = _WINDOW,
    failures: Failures | None = None,
) -> Iterator[float]:
    """Each sentence's log-probability: `-inf` with no parse, `nan` if too long. See `parse`.

    Unless `model.scores_are_probabilities`, it is only the log of the summed weight of its parses.
    """
    runner = Runner(model, given_tags, max_length, window, failures or Failures())
    return runner.score(_cleaned(model, sentences, given_brackets, given_tags))


def entropy(
    model: Model,
    sentences: Iterable[SentenceLike],
    *,
    given_tags: bool = False,
    given_brackets: bool = False,
    max_length: int | None = None,
) -> Iterator[float]:
    """How unsure the model is of each sentence's derivation, in nats; `nan` with no parse or if too long."""
    runner = Runner(model, given_tags, max_length, _WINDOW, Failures(), warn=False)
    return runner.entropy(_cleaned(model, sentences, given_brackets, given_tags))


def span_marginals(model: Model, sentence: SentenceLike) -> tuple[Sequence[str], torch.Tensor]:
    """The words that the model reads after its cleaning, and their span marginals `[n + 1, n + 1]`."""
    if "tree" not in model.outputs:
        raise InputError("this model gives no trees, so it has no span marginals")
    cleaned, found = _ask(model, sentence, "span marginals", model.span_marginals)
    if not found.any():
        _warn_of_no_parse(model, cleaned, "its marginals are zero")
    return cleaned.words, found.cpu()


def labelled_marginals(model: Model, sentence: SentenceLike) -> tuple[Sequence[str], dict[str, torch.Tensor]]:
    """As `span_marginals`, for each label that the model's trees have. Every label of a unary chain counts."""
    if "tree" not in model.outputs:
        raise InputError("this model gives no trees, so it has no labelled marginals")
    cleaned, found = _ask(model, sentence, "marginals", lambda batch: [model.labelled_marginals(batch)])
    if not any(table.any() for table in found.values()):
        _warn_of_no_parse(model, cleaned, "its marginals are zero")
    return cleaned.words, {label: table[0].cpu() for label, table in found.items()}


def inside_outside(model: Model, sentence: SentenceLike) -> InsideOutside:
    """The tables of the words that the model reads after its cleaning, in the labels that its trees have.

    Inside times outside, over the sentence's total, is the probability of the bracket. Where several symbols stand
    for a label, its outside value is their sum, and its inside value their mean under those weights.
    """

    def fill(batch: Sequence[Sentence]) -> list[InsideOutside]:
        ((_, chart),) = model.charts(batch)
        if (labels := model.chart_labels(chart)) is None:
            raise InputError("only a grammar of phrases has inside and outside tables; try span marginals")
        return [InsideOutside(batch[0].words, *label_tables(chart, labels), chart.log_partition.item())]

    cleaned, tables = _ask(model, sentence, "tables", fill)
    if tables.log_probability == -torch.inf:
        _warn_of_no_parse(model, cleaned, "only inside values are known")
    return tables


def _ask(
    model: Model, sentence: SentenceLike, what: str, run: Callable[[Sequence[Sentence]], Iterable[Any]]
) -> tuple[Sentence, Any]:
    (cleaned,) = _cleaned(model, [sentence])
    if not cleaned.words:
        raise cleaned.error(f"the sentence has no {what}: it has no words to parse")
    ((_, found),) = Runner(model, False, None, 1, Failures(), warn=False).stream([cleaned], run)
    if isinstance(found, MemoryError):
        raise cleaned.error(f"the sentence has no {what}: {found}")
    return cleaned, found


def _warn_of_no_parse(model: Model, sentence: Sentence, outcome: str) -> None:
    cause = model.why_no_parse(visible(sentence, ["tags"])) or "the model gives it no probability"
    _log.warning("%s", sentence.error(f"the sentence has no parse, so {outcome}: {cause}"))


def choose_decoder(model: Model | type[Model], decoder: str | None) -> str:
    decoder = decoder or getattr(model, "default_decoder", None) or model.decoders[0]
    if decoder not in model.decoders:
        raise InputError(
            f"this model has no decoder {decoder!r}.{suggestion(decoder, model.decoders)} "
            f"It has {', '.join(model.decoders)}."
        )
    return decoder


def _cleaned(
    model: Model, sentences: Iterable[SentenceLike], given_brackets: bool = False, given_tags: bool = False
) -> Iterator[Sentence]:
    if isinstance(sentences, str | Sentence | Tree):
        raise TypeError("expected several sentences; put a single one in a list")
    if given_brackets:
        return map(BracketReader(model), map(as_sentence, sentences))
    if given_tags and "tree" in model.outputs and not (model.takes_tags or model.settings.reads_tags):
        bare = (clean_annotation(as_sentence(each), model.cleaning) for each in sentences)
        return (clean(with_tags_as_brackets(each), model.cleaning) for each in bare)
    return (clean(as_sentence(each), model.cleaning) for each in sentences)


def as_sentence(sentence: SentenceLike) -> Sentence:
    if isinstance(sentence, Sentence):
        return sentence
    if isinstance(sentence, Tree):
        return Sentence.from_tree(sentence)
    return Sentence(split_words(sentence) if isinstance(sentence, str) else sentence)
