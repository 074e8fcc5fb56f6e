"""The dense grammar of a given size that is nearest to any other: EM's informed start."""

import torch
from torch import Tensor

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.compiled import CompiledGrammar, by_source
from pcfg_torch.grammars.export import symbol_names
from pcfg_torch.grammars.grammar import Grammar, unused_name
from pcfg_torch.rules.contraction import SparseContraction
from pcfg_torch.rules.matrices import reciprocal
from pcfg_torch.rules.totals import total_weights

_DEPTH = 60  # Levels of a tree over which symbols are counted: finite even if derivations need not end.


def project(
    grammar: Grammar, nonterminals: int, preterminals: int, vocabulary: Vocabulary, on_tags: bool
) -> tuple[list[str], Tensor, Tensor, Tensor]:
    """Symbol names, and expected counts of root `[S]`, binary `[N, S, S]` and lexical `[T, V]` rules.

    Unary chains are summed out, and the rarest symbols share the last place if there are too many (the
    projection of Petrov and Klein 2007). A grammar that fits keeps its distribution over sentences. Words
    outside the vocabulary count as its unknown word; `on_tags` lets a symbol named for a tag emit that tag.
    """
    compiled = CompiledGrammar(grammar.normalized())
    source, size = compiled.binarized, compiled.size
    weights = by_source(compiled.written_weights().log())
    rules = compiled.rules(weights, compiled.empty_totals(weights))
    (parent, left, right), (above, below) = rules.binary_index.T, rules.unary_index.T
    emitter, word, lexical = compiled.lexicon(weights).entries()
    emitter, binary, unary = emitter + size - source.preterminals, rules.binary, rules.unary
    if source.empty:  # Back to probabilities, now given that each symbol has some words.
        everything = torch.ones(size, dtype=torch.bool)
        totals = total_weights(SparseContraction(rules), compiled.as_written(weights).words, everything)
        binary = binary + totals[left] + totals[right] + reciprocal(totals[parent])
        unary, lexical = (
            unary + totals[below] + reciprocal(totals[above]),
            lexical + reciprocal(totals[emitter]),
        )
    binary, unary, lexical = binary.exp(), unary.exp(), lexical.exp()

    def by_symbol(symbols: Tensor, values: Tensor) -> Tensor:
        return weights.new_zeros(size).index_add(0, symbols, values)

    identity = torch.eye(size, dtype=torch.float64)
    chains = torch.linalg.inv(identity.index_put((above, below), -unary, accumulate=True)).clamp(min=0)
    level = frequency = chains[source.start]
    for _ in range(_DEPTH):
        used = level[parent] * binary
        level = (by_symbol(left, used) + by_symbol(right, used)) @ chains
        level = level / (level.sum() / 1e3).clamp(min=1)
        frequency = frequency + level

    # A symbol that both branches and emits becomes a nonterminal and a preterminal.
    names, places, becomes = symbol_names(nonterminals, preterminals), [], []
    for share, room, offset in (
        (by_symbol(parent, binary), nonterminals, 0),
        (by_symbol(emitter, lexical), preterminals, nonterminals),
    ):
        mass = frequency * share
        present = int((mass > 0).sum())
        kept = mass.topk(present if present <= room else room - 1).indices.sort().values
        place = torch.full((size,), room - 1).index_put((kept,), torch.arange(len(kept)))
        for index, symbol in enumerate(kept.tolist(), offset):
            if (label := source.label(symbol)) is not None:
                names[index] = unused_name(label, names[:index] + names[index + 1 :])
        places.append(place)
        becomes.append(weights.new_zeros(size, room).index_add(1, place, chains * share))
    child = torch.cat(becomes, dim=1)  # [source symbols, S]: what stands at the foot of a symbol's chain.

    binary_counts = weights.new_zeros(nonterminals, child.shape[1], child.shape[1])
    for index in range(nonterminals):
        own = places[0][parent] == index
        binary_counts[index] = (child[left[own]].T * (frequency[parent] * binary)[own]) @ child[right[own]]

    words = list(source.word_index)
    tokens = []
    for symbol, index in zip(emitter.tolist(), word.tolist(), strict=True):
        tag = (source.label(symbol) or "").partition("^")[0] if on_tags else None
        choices = [tag, words[index], plain_brackets(words[index])]
        tokens.append(next((token for token in choices if token in vocabulary), vocabulary.unknown))
    if all(token == vocabulary.unknown for token in tokens):
        raise InputError(f"the starting grammar has none of the corpus's {'tags' if on_tags else 'words'}")
    known = torch.tensor([token is not None for token in tokens])
    columns = torch.tensor(vocabulary.encode(token for token in tokens if token is not None))
    lexical_counts = weights.new_zeros(preterminals, len(vocabulary)).index_put(
        (places[1][emitter][known], columns), (frequency[emitter] * lexical)[known], accumulate=True
    )
    return names, child[source.start], binary_counts, lexical_counts
