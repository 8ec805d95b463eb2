"""Runs the Python blocks of a page of the docs in order, in a process of their own."""

import re
from pathlib import Path

from tests.support.processes import exit_code

RUNNER = """
import ast, asyncio, sys
code = compile(open(sys.argv[1]).read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if waiting := eval(code):
    asyncio.run(waiting)
"""


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)


def block(page, containing):
    """The one Python block with this text, on a page such as "how-to/add-jobs.md"."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    (found,) = [one for one in python_blocks(text) if containing in one]
    return found


async def run_examples(text, deployment):
    """A block whose first line is a comment such as `# jobs.py` is saved as that file."""
    script = ""
    for block in python_blocks(text):
        if named := re.match(r"# (\S+\.py)\n", block):
            path = deployment.folder / named[1]
            path.parent.mkdir(exist_ok=True)
            path.write_text(block)
        else:
            script += block
    (deployment.folder / "page.py").write_text(script)
    return await exit_code(deployment.python("-c", RUNNER, "page.py"))
