"""The manual's examples, each page in an empty folder.

Python blocks run on every page, in one namespace a page; `sh` blocks run on the pages in SHELL_PAGES. A comment on
the line before a block holds it back: `<!-- not run -->`, or `<!-- needs corpora -->` to wait for PCFG_DATA.
"""

import itertools
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

from pcfg_torch import __version__, downloads
from pcfg_torch.cli import _build

CHECKOUT = Path(__file__).parents[1]
PAGES = sorted([*CHECKOUT.glob("README.md"), *CHECKOUT.glob("docs/*.md")])
SHELL_PAGES = {"commands.md", "new-language.md", "tutorial.md"}
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """The language, first line and code of each block that can run."""
    text = page.read_text(encoding="utf-8")
    languages = ("python", "sh") if page.name in SHELL_PAGES else ("python",)
    held_back = ("not run",) if os.environ.get("PCFG_DATA") else ("not run", "needs corpora")
    return [
        (block[2], text.count("\n", 0, block.start(3)), block[3])
        for block in BLOCK.finditer(text)
        if block[2] in languages and block[1] not in held_back
    ]


def run_shell(script, pcfg):
    """Pipelines with an optional `> FILE`. `pcfg` runs in this process, which saves importing torch each time."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(os.path.expandvars(line), comments=True)
        words, target = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
        text = ""
        for is_pipe, group in itertools.groupby(words, "|".__eq__):
            program, *arguments = group
            if program == "pcfg":
                text = pcfg(*arguments, stdin=text).out
            elif not is_pipe:
                text = subprocess.check_output([program, *arguments], input=text, encoding="utf-8")
        if target:
            Path(target).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, pcfg, monkeypatch):
    monkeypatch.setattr(downloads, "download", lambda *_, **__: pytest.fail("mark downloads as not run"))
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for language, line, code in examples(page):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), vars(module))
        else:
            run_shell(code, pcfg)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    links = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_option_is_in_the_manual(pcfg):
    manual = (CHECKOUT / "docs/commands.md").read_text(encoding="utf-8")
    for command in _build().registered_commands:
        flags = set(re.findall(r"--[a-z-]+", pcfg(command.name, "--help").out))
        assert {flag for flag in flags if f"`{flag}" not in manual} == set(), command.name


def test_the_changelog_begins_with_this_version():
    assert (
        re.search(r"^## (.*)", (CHECKOUT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)[1]
        == __version__
    )
