import re
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest

import scheduler
from scheduler.model.options import JobOptions
from scheduler.model.registry import SCHEDULE_OPTIONS, DefinitionOptions
from tests.support.pages import python_blocks, run_examples
from tests.support.processes import exit_code

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
TUTORIAL = DOCS / "tutorial.md"
DJANGO = DOCS / "how-to/use-with-django.md"  # Its examples run in tests/django.
WITH_EXAMPLES = [
    page for page in PAGES if page not in (TUTORIAL, DJANGO) and python_blocks(page.read_text())
]


def page_id(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=page_id)
async def test_a_pages_examples_run(page, deployment):
    assert await run_examples(page.read_text(), deployment) == 0


async def test_the_tutorials_script_prints_what_the_page_says(deployment):
    text = TUTORIAL.read_text()
    assert await run_examples(text, deployment) == 0
    await deployment.ready_worker()
    checkout = deployment.python("checkout.py")
    assert await exit_code(checkout) == 0
    assert f"It prints `{checkout.output().strip()}`" in text


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_pages_that_the_source_names_exist():
    source = "".join(path.read_text() for path in (ROOT / "scheduler").rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", source))
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_index_and_the_sites_menu_list_every_page():
    pages = {path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md")}
    menu = str(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    index = (DOCS / "index.md").read_text()
    assert set(re.findall(r"[\w/-]+\.md", menu)) == pages
    assert set(re.findall(r"[\w/-]+\.md", index)) == pages - {"index.md"}


def test_the_reference_has_every_exported_name():
    reference = "".join(path.read_text() for path in DOCS.glob("reference/*.md"))
    assert set(re.findall(r"^::: scheduler\.(\w+)$", reference, re.M)) == set(scheduler.__all__)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("define-jobs", DefinitionOptions.__optional_keys__ - set(SCHEDULE_OPTIONS)),
        ("add-jobs", JobOptions.__optional_keys__),
        ("repeat-jobs", SCHEDULE_OPTIONS),
        ("find-jobs", [field.name for field in fields(scheduler.Job)]),
    ],
)
def test_a_pages_tables_have_every_option_or_field(page, names):
    first_cells = re.findall(r"^\| (.+?) \|", prose(DOCS / f"how-to/{page}.md"), re.M)
    assert set(names) - set(re.findall(r"`(\w+)", " ".join(first_cells))) == set()
