"""The code in the README and the manual runs, and the package keeps its layers."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from conftest import noisy

import skvalue as sv

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]
LAYERS = "_sklearn _typing, runtime, data, solvers adapters, utility, evidence, weighting, audit base, selection, "
LAYERS += "dvrl games gradients, compose, datasets model_selection metrics, plotting, __init__"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {"__name__": "__main__"})
    assert "nan" not in capsys.readouterr().out.split()


def test_imports_point_one_way():
    height = {name: level for level, names in enumerate(LAYERS.split(", ")) for name in names.split()}
    for path in ROOT.glob("skvalue/**/*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts[1]
        modules = (node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        for used in {module.split(".")[1] for module in modules if module.startswith("skvalue.")} - {own}:
            is_contract = {used, own} == {"audit", "base"}  # the auditor is a valuator, and every valuator has one
            assert height[used] < height[own] or is_contract, f"{path} imports {used}"


def documented(thing, section):
    """The names that have a description in one section of a docstring."""
    found = re.search(rf"^{section}\n-+\n(.*?)(?=^\w+\n---|\Z)", inspect.getdoc(thing), re.DOTALL | re.MULTILINE)
    lines = re.findall(r"^([\w*][\w*, ]*)(?: : .*)?\n    \S", found[1] if found else "", re.MULTILINE)
    return {name.strip("* ") for line in lines for name in line.split(",")}


PUBLIC = [getattr(module, name) for module in (sv, sv.metrics, sv.datasets) for name in module.__all__]


@pytest.mark.parametrize("thing", filter(callable, PUBLIC), ids=lambda thing: thing.__name__)
def test_help_explains_every_parameter(thing):
    assert set(inspect.signature(thing).parameters) == documented(thing, "Parameters")


def test_help_explains_every_result_and_argument_of_fit(valuator):
    valuator.fit_transform(*noisy(60)[:2])
    results = {name for name in vars(valuator) if name.endswith("_") and not name.startswith("_")}
    assert results <= documented(type(valuator), "Attributes")
    assert set(inspect.signature(valuator.fit).parameters) == documented(valuator.fit, "Parameters")
