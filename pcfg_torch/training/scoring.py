"""A model's scores on a corpus."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pcfg_torch import evaluation
from pcfg_torch.base_model import Terms
from pcfg_torch.corpus import Sentence, clean
from pcfg_torch.corpus.tree import TOP
from pcfg_torch.evaluation.protocols import resolve_protocol
from pcfg_torch.inference import Failures, Runner, choose_decoder
from pcfg_torch.models import Model
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.training.totals import Totals

_log = logging.getLogger(__name__)

_WINDOW = 4096
_UNLABELLED = "klein2004"


def evaluate(
    model: Model,
    gold: Iterable[Sentence],
    protocol: str | None = None,
    *,
    decoder: str | None = None,
    given_tags: bool = False,
    likelihood: bool | None = None,
    max_length: int | None = None,
    advance: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Parse `gold` with its annotation hidden, and score whichever of the model's outputs it can judge.

    Args:
        protocol: by default `labelled` for a model trained on labelled trees, and otherwise `klein2004`. So it
            is too, and is named in the result, if the parses turn out to have none of gold's labels.
        likelihood: also give the log-likelihood, the `perplexity` per word and the `perplexity_with_end`, which
            counts one more word a sentence. One sentence with no probability makes them infinite; those of the
            `rest` then stand beside them. By default, for a model trained without supervision whose loss gives
            a likelihood.
        advance: called after each sentence is parsed.
    """
    asked, protocol = protocol, choose_protocol(model.settings, protocol)
    sentences = [each for each in (clean(sentence, model.cleaning) for sentence in gold) if each.words]
    scores: dict[str, Any] = {"sentences": len(sentences)}
    if judged := [
        name
        for name in model.outputs
        if name != "relations" and any(getattr(each, name) for each in sentences)
    ]:
        runner, predicted = Runner(model, given_tags, max_length, _WINDOW, Failures()), []
        for _, parse in runner.parse(sentences, choose_decoder(model, decoder)):
            predicted.append(parse)
            advance()
        if "tree" in judged and _is_labelled(protocol) and _share_no_label(sentences, predicted):
            problem = "the model's trees have none of gold's labels (see Model.symbols and Model.annotate)"
            if asked:
                _log.warning(
                    "%s, so %s finds no bracket right; %s ignores labels", problem, asked, _UNLABELLED
                )
            else:
                _log.warning("%s, so they are scored without labels, by %s", problem, _UNLABELLED)
                protocol = scores["protocol"] = _UNLABELLED
        marks = model.cleaning.punctuation_tags
        scores |= evaluation.evaluate(
            sentences, predicted, protocol, annotations=judged, punctuation_tags=marks
        )
        scores |= {"no_parse": runner.failures.no_parse, "too_long": runner.failures.too_long}
    if model.discriminative or not model.scores_are_probabilities:
        if likelihood:
            remedy = "; see `pcfg export --normalize`" * isinstance(model, GrammarModel)
            _log.warning(
                "this model's scores are no probabilities of sentences, so it has no perplexity%s", remedy
            )
    elif not model.settings.supervision if likelihood is None else likelihood:
        runner = Runner(model, given_tags, max_length, _WINDOW, Failures(), warn=False)
        nll = [-value for value in runner.score(sentences)]
        scored = [each for each, value in zip(sentences, nll, strict=True) if math.isfinite(value)]
        if likelihood or not scored or _scores_are_likelihoods(runner, min(scored, key=len)):
            totals = Totals.of(sentences, nll, nll)
            scores |= totals.of_corpus(impossible=math.inf in nll) | {"unscored": totals.skipped}
    return scores


def _is_labelled(protocol: str) -> bool:
    resolved = resolve_protocol(protocol)
    return not isinstance(resolved, str) and resolved.labelled


def _share_no_label(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> bool:
    """Flat trees, which failures get, have no labels to judge by."""
    theirs, own = (
        {span[0] for each in side if each.tree for span in each.tree.spans()} - {TOP}
        for side in (gold, predicted)
    )
    return bool(theirs and own) and theirs.isdisjoint(own)


def _scores_are_likelihoods(runner: Runner, sentence: Sentence) -> bool:
    """The default `Model.score` passes on whatever the loss is, so ask the loss about one sentence."""
    model = runner.model
    if type(model).score is not Model.score:
        return True
    ((_, terms),) = runner.stream([sentence], lambda batch: [model.loss_terms(model.encode(batch))])
    return not isinstance(terms, Terms) or terms.nll is not None


def baselines_for(model: Model, gold: Iterable[Sentence], protocol: str | None) -> dict[str, Any]:
    """The baselines that predict what the model does."""
    wanted = {"f1": "tree" in model.outputs, "directed": "heads" in model.outputs}
    protocol = choose_protocol(model.settings, protocol)
    found = evaluation.baselines(gold, protocol, punctuation_tags=model.cleaning.punctuation_tags)
    if not isinstance(resolve_protocol(protocol), str):
        # Baselines have no labels or tags of their own, and a binary tree bounds no labelled score.
        found = {
            f"{name}_unlabelled" if "f1" in scores else name: {
                k: v for k, v in scores.items() if k != "tag_accuracy"
            }
            for name, scores in found.items()
            if name != "upper_bound"
        }
    return {name: scores for name, scores in found.items() if any(wanted.get(key) for key in scores)}


def choose_protocol(settings: Any, protocol: str | None) -> str:
    protocol = protocol or settings.default_protocol
    resolve_protocol(protocol)
    return protocol
