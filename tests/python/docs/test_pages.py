"""The manual's links, paths, commands and tables agree with the repository."""

import argparse
import re
import shlex

import pytest

from docs.manual import GUIDE, INTERNALS, PAGES, ROOT, anchors, blocks, first_column, inline_tokens
from systolic.cli import _parser

MOST_WORDS = 20_000


def sources(*folders):
    suffixes = {".c", ".h", ".cpp", ".py"}
    return [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]


def commands(program):
    """The arguments of each call of the program in the manual's shell blocks."""
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    calls = [re.match(rf"(?:\w+=\S+ )*(?:\.venv/bin/)?{program} (.*)", line) for line in lines]
    return [shlex.split(call[1], comments=True) for call in calls if call]


def is_there(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline_tokens(page)]
    links += re.findall(r'<img src="(.*?)"', page.read_text())
    assert [link for link in links if link and "://" not in link and not is_there(page, link)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*/*.md") if f"({page.relative_to(ROOT)}" not in readme] == []


def test_paths_in_the_manual_exist():
    codes = {token.content for page in PAGES for token in inline_tokens(page) if token.type == "code_inline"}
    paths = [code for code in codes if re.fullmatch(r"(src|python|tests/(c|python)|bench|cmake|docs)/[\w./-]+", code)]
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_pages_that_the_source_names_exist():
    files = [ROOT / "Makefile", *sources("src", "include", "python", "bench", "examples", "tests")]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in GUIDE + INTERNALS) < MOST_WORDS


@pytest.mark.parametrize("arguments", commands("systolic"), ids=" ".join)
def test_the_parser_takes_a_command(arguments):
    assert callable(_parser().parse_args(arguments).run)


def test_make_has_the_targets():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = {
        name for page in PAGES for name in re.findall(r"(?:`|^)make ([a-z-]+)[ `]", page.read_text(), re.MULTILINE)
    }
    assert named and named <= set(targets)


def test_the_table_of_variables_has_ours_and_no_others():
    ours = r"(?:SYSTOLIC|TORCH_TPU)_[A-Z0-9_]+"
    read = {name for file in sources("src", "python") for name in re.findall(f'"({ours})"', file.read_text())}
    listed = first_column((ROOT / "docs/reference/variables.md").read_text())
    assert {name for name in listed if re.fullmatch(ours, name)} == read


def test_the_tables_of_options_are_the_parsers():
    sections = re.split(r"^## systolic (\w+)$", (ROOT / "docs/reference/options.md").read_text(), flags=re.MULTILINE)
    tables = zip(sections[1::2], sections[2::2], strict=True)
    listed = {(command, word) for command, text in tables for word in first_column(text) if word.startswith("-")}
    (subparsers,) = _parser()._subparsers._group_actions
    offered = {
        (command, name)
        for command, parser in subparsers.choices.items()
        for action in parser._actions
        for name in action.option_strings
        if action.help != argparse.SUPPRESS and name not in {"-h", "--help", "--traceback"}
    }
    assert listed == offered
