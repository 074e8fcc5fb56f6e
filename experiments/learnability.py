"""Horning 1969 against Gold 1967, on a class of grammars small enough to list."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from experiments.plan import Plan, main
from pcfg_torch.corpus import Sentence
from pcfg_torch.grammars.formats.text import parse_grammar
from pcfg_torch.grammars.grammar import Grammar
from pcfg_torch.models.grammar_model import GrammarModel

Text = Sequence[tuple[str, ...]]


def experiment(plan: Plan) -> None:
    """A Bayesian learner settles on the true PCFG from i.i.d. strings, but not from the same strings sorted."""
    grammars = enumerate_class(plan["systems"], plan["deepest"], plan["probabilities"])
    source, truth = GrammarModel.from_grammar(grammars[plan["truth"]]), list(grammars).index(plan["truth"])
    samples = {
        seed: [
            tuple(tree.words())
            for tree in source.sample(max(plan["sizes"]), generator=torch.Generator().manual_seed(seed))
        ]
        for seed in plan["seeds"]
    }
    learner = Learner(list(grammars.values()), [string for text in samples.values() for string in text])
    rows = []
    with plan.report.figure(rows=2, width=8) as panels:
        for axes, (order, arrange) in zip(
            panels, {"i.i.d.": list, "shortest first": by_length}.items(), strict=True
        ):
            for size in plan["sizes"]:
                beliefs = [learner.posteriors(arrange(text[:size])) for text in samples.values()]
                guesses = [belief.argmax(1) for belief in beliefs]
                wrong = [(guess != truth).nonzero()[:, 0] + 1 for guess in guesses]
                rows.append(
                    {
                        "order": order,
                        "strings": size,
                        "last wrong guess": " / ".join(
                            f"{max(each.tolist(), default=0):,}" for each in wrong
                        ),
                        "changes of mind": " / ".join(
                            str(int(each.diff().count_nonzero())) for each in guesses
                        ),
                    }
                )
                axes.semilogx(
                    range(1, size + 1), beliefs[0][:, truth], label=f"{size:,} strings", zorder=-size
                )
            axes.set(xlabel="strings seen", ylabel="posterior of the true grammar", title=order)
            axes.legend(frameon=False)
    print(f"{len(grammars)} grammars\n")
    plan.report.table(rows)


def enumerate_class(
    systems: Mapping[str, str], deepest: int, probabilities: Sequence[float]
) -> dict[str, Grammar]:
    systems = dict(systems)
    for depth in range(1, deepest + 1):
        levels = [f"S{n} -> 'a' S{n + 1} 'b' [{{p}}] | 'a' 'b' [{{q}}]" for n in range(1, depth)]
        systems[f"n <= {depth}"] = "\n".join([*levels, f"S{depth} -> 'a' 'b' [1]"])
    names = {
        text.format(p=p, q=1 - p): f"{name}, p={p}" for name, text in systems.items() for p in probabilities
    }
    return {name: parse_grammar(text) for text, name in names.items()}


def by_length(text: Text) -> Text:
    """The adversary: it holds each string back until the learner has had every chance to doubt it."""
    return sorted(text, key=len)


class Learner:
    """Bayes' rule over `grammars`, for texts made of `strings`."""

    def __init__(self, grammars: Sequence[Grammar], strings: Text) -> None:
        self.numbers = {string: number for number, string in enumerate(dict.fromkeys(strings))}
        sentences = [Sentence(string) for string in self.numbers]
        self.log_priors = -math.log(2) * torch.tensor([len(grammar.rules) for grammar in grammars])
        with torch.no_grad():
            self.scores = torch.stack(
                [GrammarModel.from_grammar(each).score(sentences) for each in grammars], 1
            )

    def posteriors(self, text: Text) -> Tensor:
        """[strings seen - 1, grammar]"""
        return (self.log_priors + self.scores[[self.numbers[string] for string in text]].cumsum(0)).softmax(1)


if __name__ == "__main__":
    main(experiment, "learnability")
