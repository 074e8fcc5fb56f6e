import gzip
import random
import warnings

import nltk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcfg_torch.corpus import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.checks import GrammarWarning
from pcfg_torch.grammars.formats.text import format_grammar, parse_grammar, read_grammar
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.grammars.nltk_objects import from_nltk, to_nltk

TEXT = r"""
# A comment, which is not continued \
%start S
V -> "won't" [0.25] | 'a"b' [.25]| '1\/2' [0.25] |'#|[1]'[0.25]
S -> 'if' S 'then' S [0.1] | NP^<S> V [0.5] \
     | S/NP [0.4]
	NP^<S> ->	'niño'	[1.0]
S/NP -> S [0.5] | V V V V [0.5]
"""


def parse_quietly(text):
    with warnings.catch_warnings(action="ignore", category=GrammarWarning):
        return parse_grammar(text)


def test_reads_what_nltk_reads():
    grammar = parse_grammar(TEXT)
    assert grammar == from_nltk(nltk.PCFG.fromstring(TEXT))
    assert grammar.start == "S"
    assert grammar.rules[4] == Rule("S", (Word("if"), "S", Word("then"), "S"), 0.1)
    assert [rule.line for rule in grammar.by_parent["S"]] == [5, 5, 6]


def test_reads_more_than_nltk():
    grammar = parse_quietly("""S->PRP$ , -LRB- @"''" $"'\\"" [1e-05] | A  # why\nA ->S""")
    children = ("PRP$", ",", "-LRB-", "''", Word("'\""))
    assert grammar == Grammar("S", [Rule("S", children, 1e-05), Rule("S", ("A",)), Rule("A", ("S",))])


def test_a_bar_belongs_only_to_a_symbol_that_starts_with_at():
    grammar = parse_quietly("@NP|DT -> A|@NP|DT | B\nB -> 'b'")
    assert [rule.children for rule in grammar.rules[:3]] == [("A",), ("@NP|DT",), ("B",)]
    assert "@NP|DT -> @NP|DT\n" in format_grammar(grammar)


def test_nltk_reads_what_we_write():
    grammar = Grammar("S", [Rule("S", ("S", Word("it's")), 1e-05), Rule("S", (Word("\\"),), 1 - 1e-05)])
    assert from_nltk(nltk.PCFG.fromstring(format_grammar(grammar))) == grammar
    plain = parse_quietly("S -> S S | 'a' | Undefined")
    assert from_nltk(nltk.CFG.fromstring(format_grammar(plain))) == plain


AWKWARD = [",", "PRP$", "-LRB-", "''", "``", "#", "|", "->", "A->B", "%start", "$", "@", "\\", "[1]", "", " "]
AWKWARD += ["ε", "(a)", "0.5", "a*", "a-", "→"]
names = (
    st.sampled_from(AWKWARD) | st.text("ab->|'\"\\#%@$[] \n\r\xa0\ufeff’", max_size=4) | st.text(max_size=4)
)
children = st.lists(names | st.builds(Word, names), max_size=3)
weights = st.sampled_from([1.0, 1e-05]) | st.floats(0, allow_infinity=False)


@settings(max_examples=4 * settings().max_examples)
@given(st.lists(st.builds(Rule, names, children, weights), min_size=1, max_size=4))
def test_every_grammar_survives_the_text(rules):
    grammar = Grammar(rules[-1].parent, rules)
    assert parse_quietly(format_grammar(grammar)) == grammar


def test_damaged_text_is_refused_or_read_as_a_sound_grammar():
    rng = random.Random(0)
    pieces = [*"'\"|[]#\\%$@ \n\r\0e-.1", "->", "%start ", '@"', '$"\\u', "[1e999]", ""]
    outcomes = set()
    for _ in range(50 * settings().max_examples):
        text = TEXT
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 2, 20]) :]
        try:
            grammar = parse_quietly(text)
        except InputError as error:
            assert error.line or "no rules" in error.reason
            outcomes.add("refused")
        else:
            assert parse_quietly(format_grammar(grammar)) == grammar
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("A -> A ''", "empty word"),
        ("A -> 'a", "not closed"),
        ("A 'a'", "one symbol and ->"),
        ("A B -> 'a'", "one symbol and ->"),
        ("'A' -> 'a'", "one symbol and ->"),
        ("-> 'a'", "one symbol and ->"),
        ("A -> 'a' B -> 'b'", "second ->"),
        ("A -> 'a' [0.5] 'b' [0.5]", "two weights"),
        ("A -> 'a' [-2.3]", "not its logarithm"),
        ("A -> 'a' [0,5]", "not a weight"),
        ("A -> 'a' [nan]", "not a weight"),
        ("A -> 'a' [1e999]", "range"),
        ("A -> 'a' [1e-999]", "range"),
        ("A -> 'a' [0.5", "unexpected '\\['"),
        ('A -> $"\\x"', "JSON"),
        ("%begin S", "only directive"),
        ("%start", "only directive"),
        ("%start Q", "Q has no rules"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, line, cause):
    path = tmp_path / "bad.pcfg"
    path.write_text(f"S -> A 's'\n\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"bad.pcfg, line 3: .*{cause}"):
        read_grammar(path)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("S -> 'a'\nS -> dog cat", "line 2: symbols with no rules.*: dog, cat"),
        ("S -> A [1]\nA -> 'a' [0.5] | 'b' [0.49]", r"line 2: weights that do not sum to 1: A \(0.99\)"),
        ("S -> 'a' [0.5]\nS -> 'a' [0.5]", "line 2: repeated rules, which add up: S -> 'a'"),
        ("S -> 'a'\nS -> 'a'", "line 2: repeated rules, which count once"),
        ("S -> 's' A B C D E F G", "E and 2 more"),
    ],
)
def test_a_doubt_gets_one_warning(text, doubt):
    with pytest.warns(GrammarWarning, match=doubt) as caught:
        parse_grammar(text)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_a_rule_with_no_weight_weighs_one():
    assert [rule.weight for rule in parse_grammar("S -> S S | 'a'").rules] == [1, 1]


def test_files_as_users_save_them(tmp_path):
    path = tmp_path / "g.pcfg"
    path.write_bytes(TEXT.strip().replace("\n", " \r\n").encode("utf-8-sig"))
    assert read_grammar(path) == parse_grammar(TEXT)
    (tmp_path / "g.pcfg.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert read_grammar(tmp_path / "g.pcfg.gz") == parse_grammar(TEXT)
    for encoding in ["latin-1", "utf-16", "utf-16-le"]:
        path.write_bytes(TEXT.encode(encoding))
        assert read_grammar(path, encoding) == parse_grammar(TEXT)
        with pytest.raises(InputError, match=r"g\.pcfg, line .*--encoding"):
            read_grammar(path)
    path.write_text("# nothing\n")
    with pytest.raises(InputError, match="no rules"):
        read_grammar(path)


def test_grammars_convert_to_and_from_nltk():
    weighted = Grammar("''", [Rule("''", (",", Word(",")), 1e-05), Rule("''", (Word("a"),), 1 - 1e-05)])
    plain = parse_grammar("S -> S S | 'a'")
    assert [type(to_nltk(grammar)) for grammar in (weighted, plain)] == [nltk.PCFG, nltk.CFG]
    assert [from_nltk(to_nltk(grammar)) for grammar in (weighted, plain)] == [weighted, plain]
    heavy = Grammar("S", [Rule("S", (Word("a"),), 2)])
    with pytest.raises(InputError, match=r"S sum to 2.*normalized"):
        to_nltk(heavy)
    assert to_nltk(heavy.normalized()).productions()[0].prob() == 1
    assert from_nltk(nltk.CFG.fromstring("S -> 'a' S |")) == parse_grammar("S -> 'a' S |")


def test_trees_convert_to_and_from_nltk():
    tree = Tree("S", ["if", Tree("NP", [Tree("-LRB-", ["("]), Tree("N", ["t(est)"])])])
    assert to_nltk(tree).pos() == tree.tagged_words()
    for _ in range(3000):
        tree = Tree("S", [tree, "a"])
    assert from_nltk(to_nltk(tree)) == tree
    assert from_nltk(nltk.Tree("NP", [("dogs", "NNS")])) == Tree.parse("(NP (NNS dogs))")
