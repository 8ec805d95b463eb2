"""The reference is generated from the source text, so these tests read the source text too."""

import ast
import inspect
from itertools import zip_longest
from typing import is_typeddict

import pytest

import scheduler
from scheduler import Scheduler, logs, testing, tracing
from scheduler.client.definition import AnyOptions, BlockingScheduled, Definition
from scheduler.client.manage import Target
from scheduler.client.mutex import BlockingLock, Lock
from scheduler.client.sync import BlockingClient
from scheduler.model.options import JobOptions, PushOptions
from scheduler.model.recurring import EveryOptions
from scheduler.model.registry import DefinitionOptions
from scheduler.model.selector import Selection
from scheduler.settings import Settings

PUBLIC = [
    *(getattr(module, name) for module in (scheduler, testing) for name in module.__all__),
    *(BlockingClient, Definition, BlockingScheduled, Lock, BlockingLock, Settings),
    *(AnyOptions, DefinitionOptions, Selection, Target, tracing.instrument, logs.configure_logging),
]
# The worker or pydantic uses these. The reference leaves out what has no docstring.
NOT_FOR_USERS = {"locked", "notes", "secrets", "model_config"}


def members(body):
    """Each name that a class body or its `__init__` defines, with its docstring or None."""
    for node, following in zip_longest(body, body[1:]):
        match node:
            case ast.FunctionDef(name="__init__"):
                yield from ((n, doc) for n, doc in members(node.body) if n.startswith("self."))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield node.name, ast.get_docstring(node)
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
                match following:
                    case ast.Expr(ast.Constant(str(text))):
                        yield ast.unparse(target), text
                    case _:
                        yield ast.unparse(target), None


def undocumented(public):
    (node,) = ast.parse(inspect.getsource(public)).body
    if not ast.get_docstring(node):
        yield public.__name__
    if inspect.isclass(public) and not public.__module__.startswith(
        ("scheduler.tasks", "scheduler.when")
    ):
        yield from undocumented_members(public)


def undocumented_members(cls):
    if not cls.__module__.startswith("scheduler."):
        return
    (node,) = ast.parse(inspect.getsource(cls)).body
    # In a dict, the implementation of an overloaded method replaces its overloads.
    for name, docstring in dict(members(node.body)).items():
        name = name.removeprefix("self.")
        if not docstring and not name.startswith("_") and name not in NOT_FOR_USERS:
            yield f"{cls.__name__}.{name}"
    for base in typed_bases(cls, node) if is_typeddict(cls) else cls.__bases__:
        yield from undocumented_members(base)


def typed_bases(cls, node):
    """A TypedDict does not remember its bases in every version of Python."""
    return [getattr(inspect.getmodule(cls), base.id) for base in node.bases]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_a_public_name_and_all_its_members_have_docstrings(public):
    assert list(undocumented(public)) == []


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (Scheduler.job, DefinitionOptions),
        (Scheduler.now, JobOptions),
        (Scheduler.schedule, JobOptions),
        (Scheduler.every, EveryOptions),
        (Scheduler.push, PushOptions),
        (Definition.options, AnyOptions),
    ],
)
def test_a_call_names_each_of_its_options(call, options):
    assert [name for name in options.__optional_keys__ if f"`{name}`" not in call.__doc__] == []
