"""The dense grammar of a given size that is nearest to any other: EM's informed start."""

import torch
from torch import Tensor

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.binarize import BinarizedGrammar
from pcfg_torch.grammars.export import symbol_names
from pcfg_torch.grammars.grammar import Grammar, unused_name

_DEPTH = 60  # Levels of a tree over which symbols are counted: finite even if derivations need not end.


def project(
    grammar: Grammar, nonterminals: int, preterminals: int, vocabulary: Vocabulary, on_tags: bool
) -> tuple[list[str], Tensor, Tensor, Tensor]:
    """Symbol names, and expected counts of root `[S]`, binary `[N, S, S]` and lexical `[T, V]` rules.

    Unary chains are summed out, and the rarest symbols share the last place if there are too many (the
    projection of Petrov and Klein 2007). A grammar that fits keeps its distribution over sentences. Words
    outside the vocabulary count as its unknown word; `on_tags` lets a symbol named for a tag emit that tag.
    """
    source = BinarizedGrammar(grammar.normalized())
    size = len(source.symbols)
    weights = torch.tensor([*(rule.weight for rule in source.rules), 1.0], dtype=torch.float64)
    parent, left, right, binary = torch.tensor(source.binary, dtype=torch.long).view(-1, 4).T
    above, below, unary = torch.tensor(source.unary, dtype=torch.long).view(-1, 3).T
    emitter, word, lexical = torch.tensor(source.lexical, dtype=torch.long).view(-1, 3).T
    binary, unary, lexical = weights[binary], weights[unary], weights[lexical]
    emitter = emitter + size - source.preterminals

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
