"""The Markdown files link only to what exists, and list the reasons as the code has them."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from controller.api.cause import Block, Failure

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def relative_links(page):
    """The file and the anchor of each link and image that stays in the repository."""
    for inline in (child for token in tokens_of(page) for child in token.children or ()):
        target = inline.attrs.get("href") or inline.attrs.get("src")
        if target and not (url := urlsplit(target)).scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def anchors_of(page):
    """GitHub makes one of each heading: in lower case, with hyphens, and without punctuation."""
    tokens = tokens_of(page)
    headings = (tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]

    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in relative_links(ROOT / "README.md")}

    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


@pytest.mark.parametrize(("heading", "reasons"), [("Failed", Failure), ("Blocked", Block)])
def test_every_reason_is_listed_in_the_order_of_the_code(heading, reasons):
    """The order matters, because a job shows the first Blocked reason that applies."""
    page = (ROOT / "docs/reference/reasons.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]

    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(reasons)
