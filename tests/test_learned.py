"""Probabilities and expected counts by name, against counts over all of a sentence's analyses."""

import csv
import io
import json
import math
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.grammars import GrammarModel, parse_grammar
from pcfg_torch.grammars.formats.items import format_item
from pcfg_torch.grammars.grammar import Rule, Word
from pcfg_torch.inference.naming import whole_rules
from pcfg_torch.storage.kinds import KINDS
from tests.fixtures.make_models import FOLDER

TEXT = [
    pt.Sentence(["the", "dog", "saw", "it"], ["DT", "NN", "VB", "PRP"]),
    pt.Sentence(["a", "child"], ["DT", "NN"]),
]
SHORT = [["the", "dog", "saw"], ["a", "child"]]
TREES = """(S (NP (D the) (A old) (N owl)) (V hoots))
(S (NP (D the) (A old) (A old) (N owl)) (V hoots))
(S (NP (D the) (N owl)) (V sees) (NP (D the) (N owl)))"""


def stored(kind):
    return pt.load(FOLDER / f"{kind}.safetensors")


def grammar(text):
    return GrammarModel.from_grammar(parse_grammar(text))


def enumerated(model, sentences, events):
    counts = Counter()
    for parses in pt.nbest(model, sentences, 10_000):
        assert sum(each.posterior for each in parses) == pytest.approx(1, abs=1e-4)
        for each in parses:
            for event in events(each.sentence):
                counts[event] += each.posterior
    return counts


def assert_same(listing, expected):
    found = {row[:-1]: row[-1] for row in listing}
    assert len(found) == len(listing) > 0
    keys = {*found, *expected}
    assert {key: found.get(key, 0) for key in keys} == pytest.approx(
        {key: expected.get(key, 0) for key in keys}, abs=1e-4
    )


def rules_in(tree):
    for node in tree.subtrees():
        children = (Word(each) if isinstance(each, str) else each.label for each in node.children)
        yield node.label, " ".join(map(format_item, children))


def counted(config, folder):
    Path("trees.mrg").write_text(TREES)
    data = {"train": list(pt.corpus.read("trees.mrg")), "dev": [], "test": []}
    return pt.train({"model": config, "output": str(folder / "run")}, data=data).model


@pytest.mark.parametrize("kind", [kind for kind in KINDS if (FOLDER / f"{kind}.safetensors").exists()])
def test_every_kind_is_inspected(kind, pcfg):
    path = FOLDER / f"{kind}.safetensors"
    found = json.loads(pcfg("inspect", path, "--json").out)
    assert (found["kind"], found["parameters"]) == (kind, sum(p.numel() for p in stored(kind).parameters()))
    assert found["labels"] and found["words"]
    assert "@" not in pcfg("inspect", path).out


def test_a_class_of_ones_own_is_inspected_and_counted():
    class Own(pt.models.Model):
        def __init__(self):
            super().__init__(self.Settings(), pt.Vocabulary(["a"], None))
            self.binary = torch.nn.Parameter(torch.zeros(1, 2, 2))

        def forward(self, batch):
            rules = pt.DenseRules(self.binary, torch.zeros(1))
            return pt.Chart(rules, torch.zeros(*batch.tokens.shape, 1), batch.lengths)

    found = pt.inspect(Own())
    assert (found.kind.endswith("Own"), found.parameters, found.words, found.tight) == (True, 4, 1, None)
    expected = {("ROOT", "X0"): 1, ("X0", "X1 X1"): 1, ("X0", "X0 X1"): 0.5, ("X0", "X1 X0"): 0.5}
    assert_same(pt.expected_counts(Own(), ["a a a"])["rules"], expected | {("X1", "'a'"): 3})


@pytest.mark.filterwarnings("ignore:.*do not sum to 1")
def test_a_grammar_file_counts_its_own_rules_under_its_own_weights(caplog):
    model = grammar("S -> A 'x' A [3] | A [1]\nA -> 'x' [1] | [0.5]")
    # "x" weighs 3/4 by the first rule and 1 by the second; the empty sentence has one parse.
    found = pt.expected_counts(model, ["x", "", "y"])["rules"]
    expected = {("S", "A 'x' A"): 3 / 7, ("S", "A"): 4 / 7 + 1, ("A", "'x'"): 4 / 7, ("A", "ε"): 6 / 7 + 1}
    assert_same(found, expected)
    assert "1 of 3 sentences add nothing" in caplog.text
    assert model.table.logits.grad is None and not model.normalized
    assert pt.inspect(model).tables["rules"].columns[-1] == "weight"


@pytest.mark.parametrize("kind", ["pcfg", "neural", "compound"])
def test_dense_rules(kind):
    model = stored(kind)
    expected = enumerated(model, SHORT, lambda each: [("ROOT", each.tree.label), *rules_in(each.tree)])
    assert_same(pt.expected_counts(model, SHORT)["rules"], expected)
    best = pt.expected_counts(model, SHORT, top=1)["rules"]
    assert [row[-1] for row in best if row[0] == "N0"] == pytest.approx(
        [max(count for key, count in expected.items() if key[0] == "N0")], abs=1e-4
    )


@pytest.mark.parametrize("kind", ["simple", "low_rank"])
def test_factored_rules(kind):
    model = stored(kind)
    whole = pt.expected_counts(GrammarModel.from_grammar(model.export()), SHORT)["rules"]
    found, by_child, by_parent = pt.expected_counts(model, SHORT), Counter(), Counter()
    for parent, children, count in whole:
        if len(pair := children.split()) == 2:
            by_parent[parent] += count
            by_child.update(dict.fromkeys(zip(("left", "right"), pair, strict=True), count))
        else:
            assert found["rules"][parent, children] == pytest.approx(count, abs=1e-4)
    for _, side, child, count in found["children"]:
        by_child[side, child] -= count
    for parent, *_, count in found.get("ranks") or [row for row in found["children"] if row[1] == "left"]:
        by_parent[parent] -= count
    assert max(map(abs, [*by_child.values(), *by_parent.values()])) < 1e-4


def test_a_treebank_grammar_has_its_trees_own_rules(pcfg, tmp_path):
    model = counted({"kind": "treebank", "vertical": 1, "horizontal": None, "fallback": False}, tmp_path)
    text = list(pt.corpus.read("trees.mrg"))
    expected = enumerated(model, text, lambda each: [("ROOT", each.tree.label), *rules_in(each.tree)])
    assert_same(pt.expected_counts(model, text)["rules"], expected)
    rules = pt.inspect(model).tables["rules"]
    assert [rules["NP", side] for side in ("D N", "D A N", "D A A N")] == pytest.approx([0.5, 0.25, 0.25])


def test_markovized_rules_are_multiplied_out(pcfg, tmp_path):
    model = counted({"kind": "treebank", "vertical": 1, "horizontal": 0, "fallback": False}, tmp_path)
    # Half of the NPs go on after D, and a third of those after each A.
    found = [row[1:] for row in pt.inspect(model, top=4).tables["rules"] if row[0] == "NP"]
    assert [side for side, _ in found] == ["D N", "D A N", "D A A N", "D A A A N"]
    assert [weight for _, weight in found] == pytest.approx([1 / 2, 1 / 3, 1 / 9, 1 / 27])


def test_a_symbol_has_its_own_name_unless_that_misleads(pcfg):
    Path("g.pcfg").write_text("""S -> @"''" @"a b" [1]\n@"''" -> 'x' [1]\n@"a b" -> 'y' [1]""")
    found = json.loads(pcfg("inspect", "g.pcfg", "--json").out)["likeliest"]
    assert found == {"S": [["'' @\"a b\"", 1]], "''": [["'x'", 1]], "a b": [["'y'", 1]]}


def test_a_whole_rule_sums_over_its_helpers():
    rules = [Rule("S", ("A", "@1"), 0.3), Rule("S", ("A", "@2"), 0.3), Rule("S", ("A",), 0.4)]
    rules += [Rule("@1", ("B", "C")), Rule("@2", ("B", "C"))]
    assert {r.children: r.weight for r in whole_rules(rules, {"@1", "@2"}, 1)} == {
        ("A", "B", "C"): 0.6,
        ("A",): 0.4,
    }


def decisions(sentence, names):
    for head, name in enumerate(names, 1):
        if sentence.heads[head - 1] == 0:
            yield "roots", name
        for side, places in (("left", range(head - 1, 0, -1)), ("right", range(head + 1, len(names) + 1))):
            dependents = [names[place - 1] for place in places if sentence.heads[place - 1] == head]
            for index, dependent in enumerate(dependents):
                valence = "later" if index else "first"
                yield "attachments", name, side, valence, dependent
                yield "stops", name, side, valence, "go"
            yield "stops", name, side, "later" if dependents else "first", "stop"


@pytest.mark.parametrize("kind", ["dmv", "neural_dmv"])
def test_dependencies(kind):
    model = stored(kind)

    def events(sentence):
        pairs = zip(sentence.words, sentence.tags, strict=True)
        names = ["/".join(pair) if pair in getattr(model, "pairs", ()) else pair[1] for pair in pairs]
        for event in decisions(sentence, names):
            yield event[:3] + event[4:] if (kind, event[0]) == ("dmv", "attachments") else event

    expected, tables = enumerated(model, TEXT, events), pt.inspect(model, top=None).tables
    for name, listing in pt.expected_counts(model, TEXT).items():
        assert_same(listing, {key[1:]: count for key, count in expected.items() if key[0] == name})
    ((best,),) = pt.nbest(model, TEXT[:1], 1)
    logs = [math.log(tables[name][tuple(key)]) for name, *key in events(best.sentence)]
    assert sum(logs) == pytest.approx(best.log_probability, abs=1e-4)


def span_events(sentence):
    spans = {(start, end) for _, start, end in sentence.tree.spans()}
    tags = ["<s>", *sentence.tags, "</s>"]
    for start in range(len(sentence) + 1):
        for end in range(start, len(sentence) + 1):
            role = "constituent" if (start, end) in spans or end == start + 1 else "distituent"
            yield "yields", role, end - start, " ".join(sentence.tags[start:end]) or "ε"
            yield "contexts", role, f"{tags[start]} _ {tags[end + 1]}"


@pytest.mark.parametrize("kind", ["ccm", "loglinear_ccm"])
def test_constituents_and_contexts(kind):
    model = stored(kind)
    expected, tables = enumerated(model, TEXT, span_events), pt.inspect(model, top=None).tables
    for name, listing in pt.expected_counts(model, TEXT).items():
        assert_same(listing, {key[1:]: count for key, count in expected.items() if key[0] == name})
        assert sum(row[-1] for row in tables[name]) == pytest.approx(2, abs=1e-4)
    ((best,),) = pt.nbest(model, TEXT[:1], 1)
    logs = [math.log(tables[name][tuple(key)]) for name, *key in span_events(best.sentence)]
    assert sum(logs) - math.log(5) == pytest.approx(best.log_probability, abs=1e-3)  # There are five trees.


def test_the_product_model_counts_both_of_its_factors():
    found, totals = pt.expected_counts(stored("dmv_ccm"), TEXT), defaultdict(float)
    for role, *_, count in found["yields"]:
        totals[role] += count
    assert totals == pytest.approx({"constituent": 7 + 3, "distituent": 8 + 3}, abs=1e-4)
    assert sum(row[-1] for row in found["attachments"]) == pytest.approx(3 + 1, abs=1e-4)


def test_tags():
    model, text = stored("hmm"), [["the", "zebra", "saw", "gnus"], ["a", "child"]]

    def events(sentence):
        tags = ["<s>", "<s>", *sentence.tags, "</s>"]
        yield from (("transitions", " ".join(tags[i : i + 2]), tags[i + 2]) for i in range(len(tags) - 2))
        words = (model.terminals.names[number] for number in model.terminals.encode(sentence.words))
        yield from (("emissions", *pair) for pair in zip(sentence.tags, words, strict=True))

    expected, tables = enumerated(model, text, events), pt.inspect(model, top=None).tables
    for name, listing in pt.expected_counts(model, text).items():
        assert_same(listing, {key[1:]: count for key, count in expected.items() if key[0] == name})
    ((best,),) = pt.nbest(model, text[:1], 1)
    logs = [math.log(tables[name][tuple(key)]) for name, *key in events(best.sentence)]
    assert sum(logs) == pytest.approx(best.log_probability, abs=1e-4)


def test_the_command_prints_counts_as_text_a_table_or_json(pcfg):
    Path("g.pcfg").write_text("S -> S S [0.5] | '=1' [0.5]")
    Path("text.txt").write_text("=1 =1 =1\n\n=1\n")
    assert "S -> '=1' [4] | S S [2]" in pcfg("inspect", "g.pcfg", "text.txt").lines
    printed = pcfg("inspect", "g.pcfg", "-", "--table", "rules", stdin="=1 =1").out
    header, *rows = csv.reader(io.StringIO(printed), delimiter="\t")
    assert header == ["parent", "children", "count"]
    assert {row[1]: float(row[2]) for row in rows} == pytest.approx({"''=1'": 2, "S S": 1})
    (row,) = json.loads(pcfg("inspect", "g.pcfg", "text.txt", "--json", "--top", 1).out)["tables"]["rules"]
    assert row == {"parent": "S", "children": "'=1'", "count": pytest.approx(4)}
    assert "there are: rules" in pcfg("inspect", "g.pcfg", "--table", "roots", status=1).err
    assert "no named rules" in pcfg("inspect", FOLDER / "tree_crf.safetensors", "text.txt", status=1).err


def test_words_stay_text_in_a_notebook():
    word = "<b>&amp;</b>"
    model = grammar(f"S -> A A [1]\nA -> '{word}' [0.25] | 'x' [0.75]")
    shown = pt.inside_outside(model, [word, "x"]), pt.inspect(model), pt.expected_counts(model, [[word, "x"]])
    for each, number in zip(shown, ("S 0.1875", "[0.25]", "[1]"), strict=True):
        page = ElementTree.fromstring(f"<div>{each._repr_html_().replace('<br>', '<br/>')}</div>")
        text = "".join(page.itertext())
        assert page.find(".//b") is None and page.find("table") is not None
        assert word in text and number in text
