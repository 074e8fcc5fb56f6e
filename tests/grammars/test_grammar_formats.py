import gzip
import math
import random
import shutil
import warnings
from pathlib import Path

import pytest

import pcfg_torch as pt
from pcfg_torch.errors import InputError
from pcfg_torch.grammars import GrammarWarning, Word, format_grammar, parse_grammar, read_grammar

CASES = Path(__file__).parent / "cases"
SENTENCE = "otters see herons"
NO_BREAK = (CASES.parents[1] / "fixtures/corpora/no-break-space.txt").read_text("utf-8").strip()
ONE_GRAMMAR = """weight-first.gr long-arrow.lt rule.counts bitpar.gram cdec.scfg primes.pcfg arrow-unicode.pcfg
    arrow-long.pcfg bare-words.pcfg paren-weights.pcfg"""
pytestmark = pytest.mark.filterwarnings("ignore::pcfg_torch.grammars.GrammarWarning")


@pytest.mark.parametrize(
    ("name", "sentence", "probability"),
    [
        *((name, SENTENCE, 0.75 * 0.6 * 0.25) for name in ONE_GRAMMAR.split()),
        ("no-break-space.pcfg", NO_BREAK, 1),
        ("berkeley.grammar", SENTENCE, 0.75 * 0.6 * 0.5),
        ("fractions.pcfg", SENTENCE, 2 / 9),
        ("optional.cfg", SENTENCE, 1),
        ("missing-weight.pcfg", SENTENCE, 0.25),
        ("epsilon.pcfg", SENTENCE, 0.75 * 0.5 * 0.25 * 0.5),
        ("empty-rule.pcfg", "x x", 0.25 * 0.25 * 0.75),
        ("empty-string.cfg", "x", 1),
        ("empty-string.cfg", "x x", 1),
    ],
)
def test_each_kind_of_file_scores_rightly(pcfg, name, sentence, probability):
    with pt.use_backend("reference"):
        (score,) = pt.score(pt.load(CASES / name), [sentence])
    printed = pcfg("score", CASES / name, "--backend", "reference", stdin=sentence).out
    assert [score, float(printed)] == pytest.approx([math.log(probability)] * 2, abs=1e-6)


def test_a_unary_cycle_has_a_best_tree(pcfg):
    assert pcfg("parse", CASES / "unary-cycle.cfg", stdin=SENTENCE).lines == [
        "(S (NP (N otters)) see (NP (N herons)))"
    ]


def test_a_start_that_is_not_first_is_named_and_mended(pcfg):
    warnings.simplefilter("always", GrammarWarning)
    path = CASES / "start-not-first.cfg"
    assert "cannot be reached from the start symbol NP" in pcfg("parse", path, stdin=SENTENCE).err
    Path("mended.cfg").write_text(f"%start S\n{path.read_text()}")
    assert pcfg("parse", "mended.cfg", stdin=SENTENCE) == ("(S (NP otters) see (NP herons))\n", "")


SPELLINGS = [
    ("S ⇒ a B\nB => b", "S -> 'a' B\nB -> 'b'"),
    ("S→A'|A''\nA'→a\nA''→b A'", """S -> @"A'" | @"A''"\n@"A'" -> 'a'\n@"A''" -> 'b' @"A'" """),
    ("S -> N' N' 'x'\nN' -> ‘a’ | “b”", """S -> @"N'" @"N'" 'x'\n@"N'" -> 'a' | 'b'"""),
    ("S-->A 'b'\nA-->'a'", "S -> A 'b'\nA -> 'a'"),
    ("(1) S → NP 's\n(2) NP → Kim, Sandy", """S -> NP "'s"\nNP -> 'Kim' | 'Sandy'"""),
    ("1. S → A\n2. A → a\n   | b |\n   c", "S -> A\nA -> 'a' | 'b' | 'c'"),
    ("<s> ::= <the noun> sleep\n<the noun> ::= 'we'", """<s> -> @"<the noun>" 'sleep'\n@"<the noun>" -> 'we'"""),
    ("s ::= ('a' | 'b') [t];\nt ::= 'c';", "s -> 'a' t | 'a' | 'b' t | 'b'\nt -> 'c'"),
    ("s ::= 'a' {t}\nt ::= 'c'", "s -> 'a' t+ | 'a'\nt -> 'c'\nt+ -> t | t t+"),
    ("NP → A* dog\nA → big", "NP -> A+ 'dog' | 'dog'\nA -> 'big'\nA+ -> A | A A+"),
    ("VP → V ({NP, S})\nV → a\nNP → b\nS → c", "VP -> V NP | V S | V\nV -> 'a'\nNP -> 'b'\nS -> 'c'"),
    ("VP -> 'go' ('on' ('up')) [0.75] | 'be' [25%]",
     "VP -> 'go' 'on' 'up' [0.25] | 'go' 'on' [0.25] | 'go' [0.25] | 'be' [0.25]"),
    ("E → E + T | T\nT → ( E ) | id", "E -> E '+' T | T\nT -> '(' E ')' | 'id'"),
    ("E → E + T | T\nT → (E) | id", "E -> E '+' T | T\nT -> '(' E ')' | 'id'"),
    ("S → aSb | (S) | ε", "S -> 'a' S 'b' | '(' S ')' |"),
    ("E → E '+' T | id", "E -> E '+' T | 'id'"),
    ("1 S A\xa0A\n1 A a", "S -> A A [1]\nA -> 'a' [1]"),
    ("T\nA -> a # 1\nT -> A A # 1.0", "%start T\nA -> 'a' [1]\nT -> A A [1]"),
    ("S → 0S1 | 01", "S -> '0' S '1' | '0' '1'"),
    ("S → 0 S 1 [0.5] | 2.5 [0.5]", "S -> '0' S '1' [0.5] | '2.5' [0.5]"),
    ("S → the empty set | e S | $\"0,5\"", "S -> 'the' 'empty' 'set' | 'e' S | '0,5'"),
    ("S -> 'a'? 'b'", "S -> 'a' 'b' | 'b'"),
    ("S -> 'a' S 3\nS -> 'b' 1", "S -> 'a' S [3] | 'b' [1]"),
    ("<s> ::= <lost> a | b", "<s> -> <lost> 'a' | 'b'"),
    ("S -> N N 1.0\nN -> <unk> 0.25\nN -> 1,5 0.25\nN -> ... 0.25\nN -> null 0.25",
     "S -> N N [1]\nN -> '<unk>' [0.25] | '1,5' [0.25] | '...' [0.25] | 'null' [0.25]"),
    ("1\tS\tN\tN\n1\tN\t7", "S -> N N [1]\nN -> '7' [1]"),
    ("S → a S | λ", "S -> 'a' S |"),
    ("S → a S 25% | eps 75%", "S -> 'a' S [0.25] | [0.75]"),
    ("S → a S {0.25} | b {0.75} // two ways", "S -> 'a' S [0.25] | 'b' [0.75]"),
    ("S → S 0 | S 1 | 1", "S -> S '0' | S '1' | '1'"),
    ("S → a S 0.25 | b 0.75", "S -> 'a' S [0.25] | 'b' [0.75]"),
    ("S -> 'a' S : 0.25\nS -> 'b' : 0.75", "S -> 'a' S [0.25] | 'b' [0.75]"),
    ("S -> A '' 1.0\nA -> # , 1.0\n'' -> '' 1.0\n# -> # 1.0\n, -> , 1.0",
     """S -> A @"''" [1]\nA -> @"#" , [1]\n@"''" -> "''" [1]\n@"#" -> '#' [1]\n, -> ',' [1]"""),
    ("T ; 1.0\nA -> a ; 1.0\nT -> A A ; 1.0", "%start T\nA -> 'a' [1]\nT -> A A [1]"),
    ("A -> a # 1.0\nS -> A A # 1.0", "%start S\nA -> 'a' [1]\nS -> A A [1]"),
    ("3 1 W --> C W\n1 1 W --> C\nC --> #", "W -> C W [0.75] | C [0.25]\nC -> '#' [1]"),
    ("1 N -> {a | b}\n1 START -> N (N)", "%start START\nN -> 'a' [0.5] | 'b' [0.5]\nSTART -> N N [0.5] | N [0.5]"),
    ("1\tX\n3\tX\tit 's X # why\n1\tROOT\tX #", """%start ROOT\nX -> [0.25] | 'it' "'s" X [0.75]\nROOT -> X '#' [1]"""),
    ("%start A\n1 ROOT A\n1 A 10\xa0000", "%start A\nROOT -> A [1]\nA -> '10\xa0000' [1]"),
    ("% Prolog\ns --> n,\n  [saw, 'Kim'] ; n.\nn --> [we]. % we\nn --> [].", "s -> n 'saw' 'Kim' | n\nn -> 'we' |"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "plain"), SPELLINGS)
def test_other_spellings_mean_the_plain_one(text, plain):
    grammar = parse_grammar(text)
    assert grammar == parse_grammar(plain, "nltk") == parse_grammar(format_grammar(grammar))


@pytest.mark.parametrize(
    "text",
    [
        "S -> (A) ε 0.5 A*\n(A) -> 'a'\nε -> 'e'\n0.5 -> 'b'\nA* -> 'c'",
        "S -> 'a' | क्रिया | Rie\u0308",
        "S -> A'b' dog\nA -> 'a'",
        "0 -> 1 2\n1 -> 1 3 | 'a'\n2 -> 'b'",
        "S -> ( S ) | 'a' # 0.5",
        "S -> → 'a'\n→ -> '→'",
    ],
)
def test_nltk_text_keeps_its_meaning(text):
    assert parse_grammar(text) == parse_grammar(text, "nltk")


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ((CASES / "optional.cfg").read_text(), r"line 2: \(Det\) has no rules.*%format nltk"),
        (
            (CASES / "missing-weight.pcfg").read_text(),
            "line 2: alternatives with no weight.*: NP -> 'otters'$",
        ),
        (
            (CASES / "start-not-first.cfg").read_text(),
            "line 2: .*reached from the start symbol NP.*%start.*: S$",
        ),
        ("S → NP VP\nNP → Kim", "line 1: read as words.*: VP$"),
        ("2 UNARYRULE S a\n1 UNARYRULE Q b", "commonest, S; a line such as %start Q"),
    ],
)
def test_what_was_probably_not_meant_is_named(text, doubt):
    with pytest.warns(GrammarWarning, match=doubt):
        parse_grammar(text)


def test_a_named_format_settles_the_doubt():
    text = (CASES / "optional.cfg").read_text()
    with warnings.catch_warnings(action="error"):
        assert len(parse_grammar(f"%format textbook\n{text}").rules) == 8
    assert "(Det)" in parse_grammar(f"%format nltk\n{text}").symbols


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 S A\n1 A a\nS a", "expected a weight, a parent"),
        ("1 S A\n1 A a\n-0.3 A b", "not its logarithm"),
        ("1 NONTERMINAL S\n1 UNARYRULE S a\n1 WORDTAG O a", "expected a count"),
        ("[S] ||| a ||| b ||| LogP=0\n\n[S] ||| b ||| c ||| F=1 G=2", "cdec rule"),
        ("s --> n.\nn --> [a].\nn(X) --> [b].", "Prolog rule with no arguments"),
        ("S → A\n\nA[NUM=sg] → a", "feature grammars"),
        ("S → A\n\nA[NUM=sg, CASE=nom] → a", "feature grammars"),
        ("S → A\n\nA → a [1/0]", "not a weight"),
        ("S → A\n\nA → 'a' ('b'", r"unexpected '\('"),
        ("S → A\n\nA → 'a' " + " ".join(f"('{i}')" for i in range(40)), "over 10,000 rules"),
        ("S → A\n\nA → " + "(" * 5000 + "'a'" + ")" * 5000, "nest"),
        ("S → a\n\n%format yacc", "no format 'yacc'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_in_the_terms_of_its_format(text, cause):
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        parse_grammar(text)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("decimal-commas.pcfg", "line 1: '0,25' looks like a weight"),
        ("named-empty.pcfg", "line 1: '_EPSILON_' looks like an empty rule"),
        ("fourth-column.gr", "line 2: a further column"),
        ("bracketed-children.grammar", "line 1: a right side needs no brackets"),
        ("character-class.gbnf", "line 2: [a-z] looks like a class of characters"),
        ("escaped-quote.bnf", "line 1: a backslash is no escape"),
    ],
)
def test_a_file_in_another_notation_is_refused(pcfg, name, cause):
    out, err = pcfg("export", CASES / name, status=1)
    assert not out and f"{name}, {cause}" in err


OTHER_NOTATIONS = {
    "a weight": ["A → a 0.5 | b | c", "A → a p=0.5", "A → 0.5 a | 0.5 b", "A -> 'a' 0,25", "A→aA:0.5", "A → 2.5"],
    "an empty rule": ["A → a A | e", "A → a | null", "A→aA|lambda", "A -> 'a' | EPS", "A → a | ''", "A → %empty"],
    "a range": ["A → 0 | ... | 9", "A → a-z", 'A → "0".."9"'],
    "a class of characters or a feature": ["A → [0-9]+", "A → 'a' [01]", "A → [abc]", "A → S[sg]", "A → id(S)"],
    "a mark of another notation": [
        "A → S, S", "A → a* b", "A → 'a', S", "A → 'a' - 'z'", "A -> 'a' {% id %}", "A → a % why", "A → a /* why */",
        "A → 'a'{3}", "A → #x20",
    ],
    "a list of alternatives": ["A → cat / dog", "A → cat , dog , owl"],
    "put spaces between all items": ["A → aS b"],
    "another notation than": ["A ::= a", "A → a [0.5] | b (0.5)", "1 A → 'a' | 'b' [1]"],
    "a symbol, but has no rules": ["A → a | b | Det S"],
    "backslash": ['A → "\\n"'],
    "straight quotes": ["A → ‘(‘ S ‘)’"],
    "expected one symbol": ["; a comment"],
}  # fmt: skip


@pytest.mark.parametrize(
    ("cause", "line"), [(cause, line) for cause, lines in OTHER_NOTATIONS.items() for line in lines]
)
def test_a_token_of_another_notation_is_refused(cause, line):
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        parse_grammar(f"S -> A\n\n{line}")


@pytest.mark.parametrize(
    ("text", "format", "child"),
    [
        ("1 S a S\n1 S *EMPTY*", "eisner", Word("*EMPTY*")),
        ("1 S A\n1 A a 3", "eisner", Word("3")),
        ("1\tS\tA A\n1\tA\ta\tnoun", "eisner", Word("noun")),
        ('1 S A\n1 A "a"', "eisner", Word('"a"')),
        ("S -> a S 0.5\nS -> NULL 0.5", "weight-last", Word("NULL")),
        ("S -> A 1.0\nA -> [a] 1.0", "weight-last", Word("[a]")),
        ("1 S -> A\n2 A -> a\n3 A -> b\n4 A -> c", "johnson", Word("c")),
        ("S -> 'a' # 0.3\nS -> 'b' # 0.7", "textbook", Word("b")),
        ("S → [a] b", "textbook", Word("b")),
        ("S -> 'a' | null", "nltk", "null"),
    ],
)
def test_the_refusal_names_the_format_that_settles_it(text, format, child):
    with pytest.raises(InputError, match=f"%format {format}"):
        parse_grammar(text)
    assert parse_grammar(f"%format {format}\n{text}").rules[-1].children[-1] == child


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S -> 0 S 1 | 0 1", "line 1: all rules end in numbers"),
        ("S -> A 1.0\nLexicon\nA -> a 1.0", "line 2: expected a rule and its weight"),
        ("1 UNARYRULE S a 0.5", "line 1: expected a count"),
        ("n --> [a].\ns --> [X], n.", "line 2: expected a Prolog rule"),
    ],
)
def test_nothing_is_guessed_or_dropped(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_grammar(text)


def test_a_lexicon_is_found_beside_its_rules(tmp_path):
    rules, lexicon = tmp_path / "x.grammar", tmp_path / "x.lexicon.gz"
    rules.write_text((CASES / "berkeley.grammar").read_text() + "ROOT_0 -> ROOT_0 1.0\n")
    with pytest.raises(InputError, match="need their lexicon"):
        read_grammar(rules)
    lexicon.write_bytes(gzip.compress((CASES / "berkeley.lexicon").read_bytes()))
    assert read_grammar(rules) == read_grammar(CASES / "berkeley.grammar")
    shutil.copy(CASES / "bitpar.gram", tmp_path / "y.GRAM")
    (tmp_path / "y.LEX").write_text("\n")
    with pytest.raises(InputError, match=r"y\.LEX: the lexicon is empty"):
        read_grammar(tmp_path / "y.GRAM")
    shutil.copy(CASES / "bitpar.gram", rules)
    with pytest.raises(InputError, match=r"x\.lexicon\.gz, line 1: expected a word, then"):
        read_grammar(rules)
    with pytest.raises(InputError, match="give the file of rules"):
        read_grammar(CASES / "bitpar.lex")


def test_bitpar_has_the_tag_hash_and_no_comments(tmp_path):
    (tmp_path / "x.gram").write_text("2 QP # CD\n")
    (tmp_path / "x.lex").write_text("#\t# 1\n5\tCD 1\n")
    assert read_grammar(tmp_path / "x.gram").rules[0].children == ("#", "CD")


def test_damaged_files_are_refused_or_read_as_sound_grammars():
    rng = random.Random(0)
    texts = [text for text, _ in SPELLINGS] + [path.read_text() for path in sorted(CASES.iterdir())]
    pieces = [*"'\"|[](){}<>#%*+,;./ \t\n0ε", "->", "::=", ""]
    outcomes = set()
    for text in texts * 30:
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 2, 20]) :]
        try:
            grammar = parse_grammar(text)
        except InputError:
            outcomes.add("refused")
        else:
            assert parse_grammar(format_grammar(grammar)) == grammar
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
