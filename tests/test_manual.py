"""The API reference covers every keyword, and the README's picture stands alone. `make docs` checks the links."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import verify
from verify.model.options import OPTION_NAMES

DOCS = Path(__file__).parents[1] / "docs"


def public_callables():
    """What docs/api.md shows, with the methods of its classes."""
    page = (DOCS / "api.md").read_text()
    names = re.findall(r"auto(?:function|class):: ([\w.]+)", page)
    for module in re.findall(r"automodule:: ([\w.]+)", page):
        names += [f"{module}.{name}" for name in pkgutil.resolve_name(module).__all__]
    for name in names:
        value = pkgutil.resolve_name(name)
        if inspect.isfunction(value):
            yield pytest.param(value, id=name)
        elif inspect.isclass(value):
            for key, method in vars(value).items():
                if inspect.isfunction(method) and (key == "__call__" or not key.startswith("_")):
                    yield pytest.param(method, id=f"{name}.{key}")


def documented(function):
    section = function.__doc__ and inspect.cleandoc(function.__doc__).partition("\nArgs:\n")[2].partition("\n\n")[0]
    return re.findall(r"^    \**(\w+): \S", section or "", re.MULTILINE)


@pytest.mark.parametrize("function", list(public_callables()))
def test_every_parameter_is_documented(function):
    assert function.__doc__
    assert documented(function) == [name for name in inspect.signature(function).parameters if name != "self"]


def test_every_setting_is_documented():
    others = set(OPTION_NAMES) - set(documented(verify.check))
    assert others <= set(re.findall(r"`(\w+)=", verify.check_file.__doc__))


def test_the_guide_names_every_keyword():
    parameters = inspect.signature(verify.check).parameters.values()
    keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert keywords <= set(re.findall(r"`(\w+)[`=]", (DOCS / "usage.md").read_text()))


def test_the_picture_is_a_report_that_needs_no_other_file():
    picture = (DOCS / "report.svg").read_text()
    assert "FAIL" in picture
    assert re.findall(r"\w+://[^\"')]+", picture) == ["http://www.w3.org/2000/svg"]
