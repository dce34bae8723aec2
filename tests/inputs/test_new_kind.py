"""The kind of input that docs/architecture.md adds works as it is printed there."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

import verify
from verify.inputs.kinds.base import Drawing, TensorKind
from verify.model.layouts import LAYOUTS, Layout
from verify.model.regimes import NORMAL, Regime


@dataclass(frozen=True)
class Signs(TensorKind):
    """A float tensor of -1 and 1."""

    axes: tuple[str, ...]
    dtype: str | None = None  # the dtype under test
    layouts: tuple[Layout, ...] = LAYOUTS

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        return (NORMAL,)

    def draw(self, drawing: Drawing) -> NDArray[Any]:
        return drawing.rng.choice([-1.0, 1.0], drawing.shape)

    def spelled(self) -> str:
        return f"verify.Signs({self.axes})"


def test_the_docs_show_this_class():
    docs = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    assert re.search(r"a kind of input.*?```python\n(.*?)```", docs, re.DOTALL)[1] in Path(__file__).read_text()


def test_a_kernel_that_is_right_only_on_signs_passes():
    assert verify.check(lambda s: s.clone(), torch.reciprocal, Signs(("n",)), dtypes=["float32"], examples=50)


def test_a_failure_is_shrunk_and_named():
    def kernel(signs):
        return -signs if len(signs) > 20 else signs.clone()

    report = verify.check(kernel, torch.reciprocal, Signs(("n",)), dtypes=["float32"], examples=50)
    assert [finding.id for finding in report.findings] == ["values:large"]
    assert "(21,)" in report.text()
