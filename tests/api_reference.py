"""Writes docs/api.md from the docstrings of the names chosen here: `python -m tests.api_reference`."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pcfg_torch

PAGE = Path(__file__).parents[1] / "docs/api.md"
HEADER = """# API reference

The public names, as they are spelt after `import pcfg_torch as pt`. A class's inherited members are listed under
its base. Each [kind of model](models.md) is a `Model` in `pt.models`, and `pt.compat` has
[torch-struct's classes](torch-struct.md). What the manual does not show may change in any release.
`python -m tests.api_reference` writes this page from the docstrings."""

# By section, each name, followed by those of its members that are public.
CHOSEN = {
    "Charts": [
        "chart.BaseChart log_partition span_marginals log_span_marginals labelled_marginals expected_counts entropy"
        " cross_entropy kl score log_prob viterbi max_score topk sample straight_through_sample total recomputed",
        "Chart inside outside prefixes mbr best_derivation",
        "SpanChart",
        "DependencyChart arc_marginals inside mbr",
        "LexicalizedChart arc_marginals inside mbr",
        "BilexicalChart arc_marginals inside mbr best_derivation",
        "ChainChart inside mbr",
        "HeadedChart inside mbr",
        "HeadedParts",
        "HeadedRules",
        "HypergraphChart inside edge_marginals mbr max_rule",
        "Hypergraph from_edges",
        "SpanTree from_preorder from_treebank to_treebank labels_of nodes spans to_tree",
        "HeadedTree from_nodes from_heads nodes heads labels to_tree span_tree",
        "semirings.Semiring",
        "use_backend",
    ],
    "Recurrences": [
        "recurrence",
        "recurrence.Recurrence table",
        "recurrence.over",
        "recurrence.starts",
        "RecurrenceChart inside mbr",
        "chart.Uses",
    ],
    "Rules": ["rules.Rules", "DenseRules", "LowRankRules", "SimpleRules", "SparseRules"],
    "Models": [
        "models.Model build describe restore word_axes stages encode forward loss gold score parse nbest annotate"
        " span_marginals labelled_marginals arc_marginals symbols export language_model sample"
        " scores_are_probabilities",
        "models.Settings reads_tags supervision default_protocol",
        "models.Batch pad",
        "models.Stage",
        "models.Data",
        "models.Table",
        "models.PretrainedEncoder",
        "PCFG start_from",
        "models.GrammarModel from_grammar normalize",
        "Ensemble",
        "models.biases.BiasedModel",
        "models.rewards.SpanRewards terms",
    ],
    "Optimizers": ["optim.CountOptimizer step reestimate release", "optim.MLE", "optim.EM", "optim.CCM"],
    "Training": [
        "train",
        "training.sweep",
        "training.fit",
        "training.evaluate",
        "training.load_config",
        "training.Config settings resolved",
        "training.Run",
        "training.Sweep",
        "training.Callback on_step on_evaluation on_epoch state_dict load_state_dict",
        "training.Event",
    ],
    "Using a model": [
        "load",
        "save",
        "parse",
        "nbest",
        "score",
        "entropy",
        "inference.span_marginals",
        "inference.labelled_marginals",
        "inside_outside",
        "inference.Failures",
        "InputError",
    ],
    "Language models": [
        "surprisal",
        "next_words",
        "inspect",
        "expected_counts",
        "LanguageModel from_grammar encode prefixes next_words start sample stream",
    ],
    "Corpora": [
        "corpus.read",
        "corpus.Known",
        "split_sentences",
        "corpus.write",
        "corpus.Cleaning",
        "corpus.clean",
        "corpus.restore",
        "corpus.ReadCounts",
        "corpus.Statistics to_dict",
        "corpus.batch_by_length",
        "Sentence from_tree error",
        "Tree parse subtrees leaves tagged_words spans fold relabel map_words depth",
        "Vocabulary build",
    ],
    "Grammars": [
        "grammars.Grammar by_parent symbols words is_normalized heaviest normalized",
        "grammars.Rule",
        "grammars.Word",
        "grammars.read_grammar",
        "grammars.parse_grammar",
        "grammars.format_grammar",
        "grammars.from_nltk",
        "grammars.to_nltk",
        "grammars.tighten",
        "grammars.total_weights",
        "grammars.GrammarWarning",
    ],
    "Scoring": [
        "evaluation.evaluate",
        "evaluation.evaluate_files",
        "evaluation.baselines",
        "evaluation.analyze",
        "evaluation.Analysis by_label by_length errors compare",
        "evaluation.format_scores",
    ],
    "Drawing": [
        "drawing.draw_tree",
        "drawing.draw_arcs",
        "drawing.draw_marginals",
        "drawing.draw_surprisal",
        "drawing.draw_tables",
        "drawing.stack",
        "drawing.Picture text svg png latex save",
    ],
}


def signature(function, bound=False):
    """Without types. A default that is no plain value reads `...`."""

    def spelt(parameter):
        default = repr(parameter.default)
        if parameter.default is not parameter.empty and ("<" in default or len(default) > 24):
            parameter = parameter.replace(default=...)
        return parameter.replace(annotation=parameter.empty)

    parameters = [spelt(each) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters[bound:])).replace("Ellipsis", "...")


def paragraphs(thing):
    """Of its own docstring, each on one line, with the entries under `Args:` and the like as a list."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if text.startswith(f"{getattr(thing, '__name__', '')}("):  # made up for a tuple or a dataclass
        return []
    found = []
    for block in filter(None, text.split("\n\n")):
        if block.startswith(" "):
            found.append(f"```text\n{inspect.cleandoc(block)}\n```")
        elif section := re.match(r"[A-Z]\w+:\n", block):
            entries = re.split(r"\n(?= {4}\S)", block[section.end() :])
            found.append("\n".join(f"- {' '.join(entry.split())}" for entry in entries))
        else:
            found.append(" ".join(block.split()))
    return found


def member(cls, name):
    found = inspect.getattr_static(cls, name)
    function = getattr(found, "__func__", found)
    arguments = (
        signature(function, not isinstance(found, staticmethod)) if inspect.isfunction(function) else ""
    )
    return ": ".join([f"- `.{name}{arguments}`", *paragraphs(function)[:1]])


def entry(name, members, listed):
    thing = attrgetter(name)(pcfg_torch)
    if inspect.ismodule(thing):
        return [f"### `pt.{name}`", *paragraphs(thing)]
    if not inspect.isclass(thing):
        return [f"### `pt.{name}{signature(thing)}`", *paragraphs(thing)]
    constructed = getattr(thing.__init__, "__module__", "").startswith("pcfg_torch") or issubclass(
        thing, tuple
    )
    bases = [f" ⊂ `{base.__name__}`" for base in thing.__mro__[1:] if base in listed]
    title = f"### `pt.{name}{signature(thing) if constructed else ''}`{''.join(bases[:1])}"
    return [title, *paragraphs(thing), "\n".join(member(thing, each) for each in members)]


def reference():
    listed = [attrgetter(line.split()[0])(pcfg_torch) for lines in CHOSEN.values() for line in lines]
    blocks = [HEADER]
    for section, lines in CHOSEN.items():
        blocks.append(f"## {section}")
        for name, *members in map(str.split, lines):
            blocks += entry(name, members, listed)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
