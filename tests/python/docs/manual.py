"""Reads the Markdown pages of the manual."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[3]
GUIDE = [ROOT / "README.md", *sorted(ROOT.glob("docs/guide/*.md"))]
INTERNALS = sorted(ROOT.glob("docs/internals/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*/*.md"))]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def inline_tokens(page):
    return [child for token in tokens(page) for child in token.children or []]


def blocks(page, language):
    """The page's fenced code. Blank lines are put before each block, so that an error names the page's own line."""
    fences = [token for token in tokens(page) if token.type == "fence" and token.info == language]
    return ["\n" * (fence.map[0] + 1) + fence.content for fence in fences]


def run_python(page):
    """Runs the page's Python blocks in order, as one script."""
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    parts = tokens(page)
    titles = [parts[i + 1].content for i, token in enumerate(parts) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def first_column(text):
    """The words in code font in the first column of the text's tables."""
    cells = re.findall(r"^\| (.*?) \|", text, re.MULTILINE)
    return {word for cell in cells for code in re.findall(r"`(.*?)`", cell) for word in code.split()}
