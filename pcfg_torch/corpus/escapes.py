"""How a word is spelt in a file whose syntax uses some of its characters.

Round brackets take the Penn spellings ``-LRB-`` and ``-RRB-``; any other character is ``-U+XXXX-``.
"""

import re

# Only these separate tokens: no-break, thin and ideographic spaces occur inside the words of real corpora.
SPACE = " \t\n\r\f\v"
split_tokens = re.compile(f"[^{SPACE}]+").findall

_CODE_POINT = r"-U\+(?!D[89A-F])([0-9A-F]{4})-"
_ESCAPE = re.compile(_CODE_POINT)
_BRACKET_ESCAPE = re.compile(rf"-LRB-|-RRB-|{_CODE_POINT}")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}
_needs_care = re.compile(r"[\s()\0\ufeff]|-U\+").search


def _character(match: re.Match[str]) -> str:
    return chr(int(match[1], 16)) if match[1] else _BRACKETS[match[0]]


def escape(word: str, reserved: str = SPACE) -> str:
    """Spell ``word`` without the ``reserved`` characters."""
    reserved += "\0\ufeff-" if "-U+" in word else "\0\ufeff"
    if not any(character in word for character in reserved):
        return word
    return "".join(f"-U+{ord(character):04X}-" if character in reserved else character for character in word)


def unescape(token: str) -> str:
    return _ESCAPE.sub(_character, token) if "-U+" in token else token


def split_words(line: str) -> list[str]:
    """The words of a line of text, wherever it comes from."""
    tokens = line.split() if line.rstrip("\n").isprintable() else split_tokens(line)  # the same, but quicker
    return list(map(unescape, tokens)) if "-U+" in line else tokens


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters are spelt as in JSON."""
    return re.sub("[\0-\x1f\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)


def plain_brackets(word: str) -> str:
    """The one spelling under which words are compared and looked up: ``-LRB-`` is ``(``."""
    return re.sub("-LRB-|-RRB-", lambda match: _BRACKETS[match[0]], word) if "RB-" in word else word


def escape_label(label: str) -> str:
    """Spell a label for a bracketed tree, where ``-LRB-`` is a tag in its own right."""
    return escape(label, "()" + "".join(filter(str.isspace, label))) if _needs_care(label) else label


def escape_leaf(word: str) -> str:
    """Spell a word for a bracketed tree."""
    if not _needs_care(word):
        return word
    token = escape(word).replace("(", "-LRB-").replace(")", "-RRB-")
    if unescape_leaf(token) == plain_brackets(word):
        return token
    return escape(word, SPACE + "()-")  # the word's own hyphens would run into an escape


def unescape_leaf(token: str) -> str:
    return _BRACKET_ESCAPE.sub(_character, token) if "-" in token else token
