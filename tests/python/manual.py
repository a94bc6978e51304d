"""The pages of the manual, and the examples in them."""

import re

from programs import ROOT

PAGES = {path.stem: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)


def text_of(page):
    return PAGES[page].read_text()


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(text_of(page)) if kind == language]


def pages_with(language):
    return sorted(page for page in PAGES if blocks(page, language))


def code_words(text):
    """The words that stand between backticks."""
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.+?)`", BLOCK.sub("", text)))))
