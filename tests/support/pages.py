"""Runs the Python blocks of a page of the docs in order, in a process of their own."""

import re

from tests.support.processes import exit_code

RUNNER = """
import ast, asyncio, sys
code = compile(open(sys.argv[1]).read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if waiting := eval(code):
    asyncio.run(waiting)
"""


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)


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
