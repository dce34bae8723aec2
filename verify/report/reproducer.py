"""The script behind a finding. It needs only torch and the user's code wherever those suffice to show the fault."""

import pprint
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verify.cases.case import Case
from verify.cases.signature import Slot
from verify.checks.outcome import Claim
from verify.runner.exhibit import Exhibit
from verify.runner.target import Origin

MARK = "kernel-verify finding"

_LOADER = '''\
sys.path[:0] = {folders!r}
spec = importlib.util.spec_from_file_location({module!r}, {path!r})
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
kernel = operator.attrgetter({attribute!r})(module)
inf, nan = float("inf"), float("nan")


def tensor(elements, dtype, shape, strides, offset):
    """A view with these elements and strides. The memory around them holds NaN, or -1."""
    extent = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    memory = torch.full((extent + 4096,), nan if dtype.is_floating_point else -1, device={device!r}).to(dtype)
    view = memory.as_strided(shape, strides, offset)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    view[once] = torch.as_tensor(elements, dtype=dtype).reshape(shape)[once].to(view.device)
    return view
'''


def _comment(text: str) -> str:
    """Users' text stays a comment, whatever line breaks it holds."""
    return "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in text.splitlines())


def replaying_script(heading: str, saved: dict[str, Any]) -> str:
    return (
        f"{_comment(heading)}"
        "# It takes kernel-verify's own checks to see this, so the script replays the case through them.\n"
        "import sys\n\nfrom verify.cli import replay_saved\n\n"
        f"CASE = {pprint.pformat(saved, sort_dicts=False, width=110)}\n\n"
        'if __name__ == "__main__":\n    sys.exit(replay_saved(CASE))\n'
    )


def _expression(name: str) -> str:
    """`out[0]` stands as it is: its keys were written by repr."""
    if name.endswith(" after the call"):
        return f"args[{name.removesuffix(' after the call')!r}]"
    return f"args[{name.removesuffix('.grad')!r}].grad" if name.endswith(".grad") else name


def _test(claim: Claim) -> Iterator[str]:
    subject, said = _expression(claim.subject), f"{MARK}: {claim.subject}"
    if claim.about in ("value", "gradient"):
        element = f"{subject}.flatten()[0]" if not claim.index else f"{subject}[{', '.join(map(str, claim.index))}]"
        yield f"got = {element}.item()" + f" if {subject} is not None else 0.0" * (claim.about == "gradient")
        yield f"expected, tolerance = {claim.expected!r}, {claim.tolerance!r}  # by the reference, in float64"
        yield "right = got == expected or abs(got - expected) <= tolerance or (got != got and expected != expected)"
        said += f"{list(claim.index) if claim.index else ''}"
    elif claim.about == "unchanged":
        yield f"got, expected = args[{claim.subject!r}].detach(), before"
        yield "right = torch.allclose(got, expected, rtol=0, atol=0, equal_nan=True)"
    else:
        expected = f"torch.{claim.expected}" if claim.about == "dtype" else repr(claim.expected)
        got = f"{subject}.dtype" if claim.about == "dtype" else f"tuple({subject}.shape)"
        yield f"got, expected = {got}, {expected}"
        yield "right = got == expected"
    yield f'if not right:\n    raise AssertionError({said!r} + f" is {{got}}, should be {{expected}}")'


def standalone_script(
    heading: str, origin: Origin, slots: tuple[Slot, ...], case: Case, claim: Claim, exhibit: Exhibit, on_gpu: bool
) -> str:
    def made(name: str) -> str:
        literal = exhibit.tensors[name]
        elements = f"stored[{name!r}]" if literal.elements is None else repr(literal.elements)
        layout = literal.geometry
        return f"tensor({elements}, {literal.dtype}, {layout.shape}, {layout.strides}, {layout.offset})"

    lines = ["import importlib.util", "import operator", "import os", "import sys", ""]
    lines += [] if on_gpu else ['os.environ["TRITON_INTERPRET"] = "1"  # found with no GPU', ""]
    folders = list(dict.fromkeys([origin.root, str(Path(origin.path).parent)]))
    lines += [
        "import torch",
        "",
        _LOADER.format(folders=folders, device="cuda" if on_gpu else "cpu", **vars(origin)),
        "",
    ]
    lines += ['stored = torch.load(os.path.splitext(__file__)[0] + ".pt")["tensors"]'] * bool(exhibit.stored)
    lines.append("args = {}")
    for arg in case.args:
        value = f"args[{arg.same_as!r}]" if arg.same_as else exhibit.plain.get(arg.name) or made(arg.name)
        lines.append(f"args[{arg.name!r}] = {value}" + ".requires_grad_()" * (arg.grad and not arg.same_as))
    lines += [f"before = args[{claim.subject!r}].detach().clone()"] * (claim.about == "unchanged")
    lines += ["torch.set_grad_enabled(False)"] * case.no_grad
    passed = [f"args[{s.name!r}]" if isinstance(s.key, int) else f"**{{{s.key!r}: args[{s.name!r}]}}" for s in slots]
    lines.append(f"out = kernel({', '.join(passed)})")
    if exhibit.upstream:
        outputs, gradients = (", ".join(map(spell, exhibit.upstream)) for spell in (_expression, made))
        lines.append(f"torch.autograd.backward([{outputs}], [{gradients}])")
    lines += ['torch.zeros(1, device="cuda").item()  # a failed launch shows only at the next one'] * on_gpu
    lines += _test(claim) if claim.about not in ("runs", "differentiates") else ()
    return _comment(heading) + "\n".join([*lines, 'print("This case passes.")', ""])
