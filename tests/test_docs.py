"""The docs lead somewhere, leave no route out, and agree with the code."""

import re

import pytest

from docs import generate
from tests.compatibility.test_releases import recorded_names
from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in prose(PAGES[0])] == []


def test_pages_that_the_source_names_exist():
    sources = [*ROOT.glob("mastwatch/**/*.py"), *ROOT.glob("examples/*.py"), *ROOT.glob("deploy/**/*.y*ml")]
    named = {path for source in sources for path in re.findall(r"docs/[\w/-]+\.md", source.read_text(encoding="utf-8"))}
    assert "docs/runbook.md" in named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_generated_pages_are_current():
    stale = [page.name for page, content in generate.files().items() if page.read_text(encoding="utf-8") != content]
    assert stale == [], "run `python -m docs.generate`"


def test_every_setting_command_and_route_is_described():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = [name.split() for name in recorded_names()]
    wanted = {words[1].rpartition(".")[2] for words in names if words[0] == "setting"}
    wanted |= {f"mastwatch {words[1]}" for words in names if words[0] == "command"}
    wanted |= {words[2] for words in names if words[0] == "route"}
    assert {name for name in wanted if name not in text} == set()


# Words that the project once used in a sense of its own. docs/glossary.md has the terms to use instead.
PRIVATE_WORDS = re.compile(r"\b(?:beats?|figures?|lately|notebook|stillest|tall(?:y|ies)|twins?)\b", re.IGNORECASE)


def test_no_source_or_doc_uses_a_private_word():
    # The judge's prompt is left as it was measured.
    sources = [path for path in ROOT.glob("mastwatch/**/*.py") if path != ROOT / "mastwatch/judge/instructions.py"]
    found = {path.name: PRIVATE_WORDS.findall(path.read_text(encoding="utf-8")) for path in (*PAGES, *sources)}
    assert {name: words for name, words in found.items() if words} == {}
