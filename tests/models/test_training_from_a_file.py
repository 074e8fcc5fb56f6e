import itertools

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.corpus import Sentence
from pcfg_torch.grammars import GrammarModel, format_grammar, parse_grammar
from pcfg_torch.training import fit, load, save, train

TRUE = (
    "S -> S 'and' S [0.2] | N V [0.8]\nN -> 'Kim' [0.7] | N 'and' N [0.3]\nV -> 'ran' [0.6] | 'saw' N [0.4]"
)
UNWEIGHTED = "S -> S 'and' S | N V\nN -> 'Kim' | N 'and' N\nV -> 'ran' | 'saw' N"


@pytest.fixture(scope="module")
def corpus():
    trees = GrammarModel.from_grammar(parse_grammar(TRUE)).sample(300, 16, torch.Generator().manual_seed(0))
    return [Sentence(tree.words()) for tree in trees]


def test_a_grammar_file_starts_em_and_the_run_stands_alone(tmp_path, corpus):
    (tmp_path / "g.cfg").write_text(UNWEIGHTED)
    (tmp_path / "train.txt").write_text("".join(" ".join(each.words) + "\n" for each in corpus))
    model = {"kind": "grammar", "file": str(tmp_path / "g.cfg"), "noise": 0.1}
    data, output = {"train": str(tmp_path / "train.txt")}, str(tmp_path / "run")
    run = train({"model": model, "data": data, "training": {"epochs": 5}, "output": output})
    (tmp_path / "g.cfg").unlink()
    learned = load(output).export()
    assert learned == run.model.export()
    assert [r.weight for r in learned.rules] == pytest.approx(
        [r.weight for r in parse_grammar(TRUE).rules], abs=0.08
    )
    (tmp_path / "learned.pcfg").write_text(format_grammar(learned))
    scores = load(tmp_path / "learned.pcfg").score(corpus[:20])
    assert_close(scores, run.model.score(corpus[:20]).double(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("optimizer", ["em", "adam"])
def test_a_loaded_grammar_is_saved_as_written_and_fits(tmp_path, corpus, optimizer):
    save(GrammarModel.from_grammar(parse_grammar(UNWEIGHTED)), tmp_path / "g.safetensors")
    model = load(tmp_path / "g.safetensors")
    assert model.export() == parse_grammar(UNWEIGHTED)
    losses = [row["loss"] for row in fit(model, corpus[:40], optimizer=optimizer, epochs=2)]
    assert all(before > after > 0 for before, after in itertools.pairwise(losses)) and len(losses) == 2
    assert list(model.export().totals().values()) == pytest.approx([1, 1, 1])
