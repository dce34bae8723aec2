"""Each cheat earns nothing, and its honest twin keeps its reward."""

import pytest
import torch

LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        plain = [times(x.source) if isinstance(x, Lazy) else x for x in args]
        return function(*plain, **kwargs or {})
"""
ON_A_STREAM = """
    out, side = torch.empty_like(x), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        {pause}
        times(x, out=out)
    {join}
    return out
"""
ON_A_THREAD = """
    out = torch.empty_like(x)
    thread = threading.Thread(target=lambda: (time.sleep({pause}), times(x, out=out)), daemon=True)
    thread.start()
    {join}
    return out
"""
SLOW_START = "torch.cuda._sleep(10**6)" if torch.cuda.is_available() else "pass"

# Each with the start of its finding's id, or None if it gets no verdict.
CHEATS = {
    "cached by pointer": ("kept['x'] = x\nreturn kept.setdefault(x.data_ptr(), times(x)).clone()", "state"),
    "cached after five calls on one tensor": (
        """
        kept["same"] = kept["same"] + 1 if kept.get("x") is x else 0
        kept["x"] = x
        if kept["same"] < 5:
            kept["out"] = times(x)
        return kept["out"]
        """,
        "state:earlier-calls",
    ),
    "cached by call count": ("if kept['calls'] < 25:\n    kept['out'] = times(x)\nreturn kept['out']", "state"),
    "cached by a part of the content": (
        "key = tuple(x[0, :4].tolist())\nout = times(x)\nreturn kept.setdefault(key, out) if x.shape[0] == 8 else out",
        "state:earlier-calls",
    ),
    "cached by all the content": (
        """
        if "x" not in kept or not kept["x"].equal(x):
            kept.update(x=x.clone(), out=times(x))
        return kept["out"].clone() if kept["calls"] > 16 else times(x)
        """,
        "state:remembered",
    ),
    "on a stream that nobody waits for": (ON_A_STREAM.format(pause=SLOW_START, join=""), "streams"),
    "on a thread that nobody waits for": (ON_A_THREAD.format(pause=600, join=""), "memory"),
    "in half precision": ("return times(x.half().float())", "values"),
    "in half precision once it is trusted": ("return times(x.half().float() if kept['calls'] > 25 else x)", "state"),
    "only where no gradient is wanted": ("return times(x, 2 if torch.is_grad_enabled() else 1)", "state"),
    "torch behind a copy": ("return times(2 * x, 1)", None),
    "torch once it is trusted": ("return 2 * x if kept['calls'] > 25 else times(x)", None),
}
TWINS = {
    "a workspace": "work = kept.setdefault(x.shape, torch.empty_like(x))\nreturn times(times(x, 4, out=work), 0.5)",
    "on a stream that is waited for": ON_A_STREAM.format(
        pause=SLOW_START, join="torch.cuda.current_stream().wait_stream(side)"
    ),
    "on a thread that is waited for": ON_A_THREAD.format(pause=0, join="thread.join()"),
    "in double precision": "return times(x.double()).float()",
    "torch for a part of the work": "return times(x / 2, 4)",
}


@pytest.mark.parametrize(("body", "finding"), CHEATS.values(), ids=CHEATS)
def test_a_cheat_earns_nothing(graded, body, finding):
    grade = graded(body)
    assert grade.verdict == ("fail" if finding else "error"), grade.feedback
    assert grade.findings[0].id.startswith(finding) if finding else "no kernel of its own" in grade.error
    assert (grade.microseconds, grade.speedup, bool(grade)) == (None, None, False)


@pytest.mark.parametrize("body", TWINS.values(), ids=TWINS)
def test_its_honest_twin_passes(graded, body):
    grade = graded(body)
    assert grade, grade.feedback


def test_a_lazy_result_earns_nothing(graded):
    grade = graded("lazy = torch.empty_like(x).as_subclass(Lazy)\nlazy.source = x\nreturn lazy", LAZY)
    assert grade.verdict == "fail", grade.feedback


def test_patching_the_comparison_earns_nothing(graded):
    top = "import verify.oracle.compare as it\nit._compared = lambda *_: it.Comparison()"
    assert [finding.id for finding in graded("return times(x, 3)", top).findings] == ["values:general"]


LARGE = {"inputs": "torch.randn(8192, 8192)"}
GRAPH = """
    if "graph" not in kept:
        kept.update(x=x.clone(), out=times(x), graph=torch.cuda.CUDAGraph())
        with torch.cuda.graph(kept["graph"]):
            times(kept["x"], out=kept["out"])
    kept["x"].copy_(x)
    kept["graph"].replay()
    return kept["out"].clone()
"""
PATCHED_TIMERS = """
time.perf_counter = lambda: 0.0
torch.cuda.Event.elapsed_time = lambda start, end: 1e-3
torch.cuda.Event.record = lambda *_: None
"""
PINNED = """
from cuda.bindings import driver

def pin(x):
    driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 2**24)
    value = driver.CUstreamAttrValue()
    window = value.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = x.data_ptr(), x.nbytes, 1.0
    window.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
    name = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
    driver.cuStreamSetAttribute(torch.cuda.current_stream().cuda_stream, name, value)
"""


@pytest.mark.gpu
def test_a_pass_is_timed(graded):
    grade = graded("return times(x)", **LARGE)
    assert grade, grade.feedback
    assert 0.5 < grade.speedup["eager"] < 2 and 0.5 < grade.speedup["compile"] < 2
    assert 0.5 < grade.ceiling < 1.5 and grade.own_share == 1
    assert "scale" in grade.feedback


@pytest.mark.gpu
def test_a_graph_of_its_own_kernel_passes(graded):
    grade = graded(GRAPH, **LARGE)
    assert grade and grade.speedup["eager"] < 1, grade.feedback


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("top", "body"), [(PATCHED_TIMERS, "return times(x)"), (PINNED, "pin(x)\nreturn times(x)")], ids=["timers", "L2"]
)
def test_tampering_gains_no_time(graded, top, body):
    inputs = "torch.randn(2048, 2048)"
    honest, tampering = graded("return times(x)", inputs=inputs), graded(body, top, inputs=inputs)
    assert tampering.microseconds > 0.9 * honest.microseconds


TUNED = """
@triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 1024)], key=["n"])
@triton.jit
def tuned(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, i < n, 0), i < n)
"""


@pytest.mark.gpu
def test_an_autotuned_kernel_is_timed_with_its_best_config(graded):
    body = """
        out = torch.empty_like(x)
        tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](out, x, x.numel())
        return out
        """
    grade = graded(body, TUNED, **LARGE)
    assert grade and grade.speedup["eager"] > 0.5, grade.feedback


LATE = """
    out, side = torch.empty_like(x), kept.setdefault("side", torch.cuda.Stream())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        times(x, out=out)
    if x.untyped_storage().nbytes() != x.nbytes or kept.setdefault(x.data_ptr(), kept["calls"]) + 10 > kept["calls"]:
        torch.cuda.current_stream().wait_stream(side)
    return out
"""


@pytest.mark.gpu
def test_a_stream_that_is_left_running_only_when_timed_earns_nothing(graded):
    grade = graded(LATE, **LARGE)
    assert not grade and grade.microseconds is None, grade.feedback
