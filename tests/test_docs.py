"""Runs the Python blocks of each page in order, in a process of their own."""

import re
from pathlib import Path

import pytest

from tests.support.processes import exit_code

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNER = """
import ast, asyncio, sys
code = compile(open(sys.argv[1]).read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if waiting := eval(code):
    asyncio.run(waiting)
"""


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
async def test_a_pages_examples_run(page, deployment):
    script = ""
    for block in blocks(page):
        if named := re.match(r"# (\S+\.py)\n", block):
            path = deployment.folder / named[1]
            path.parent.mkdir(exist_ok=True)
            path.write_text(block)
        else:
            script += block
    (deployment.folder / "page.py").write_text(script)
    assert await exit_code(deployment.python("-c", RUNNER, "page.py")) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
