"""One table of small programs holds both emulators to the same rules for races between blocks.

Two blocks run each program. `me` is 0 or 1, and `m` is memory that starts as zeros. A step is one of:

    store PLACE VALUE          load PLACE          fence
    add|max|exch PLACE VALUE [ORDER [SCOPE]]       which leaves the old value in `old`
    if CONDITION               the steps after it are taken only if it holds
"""

import importlib.util

import pytest
import torch

from verify.modes import triton as triton_mode
from verify.modes.cuda import library
from verify.modes.observation import Conditions, Observation, observing

pytestmark = pytest.mark.no_gpu

RACE, NONE = True, False
LITMUS = {
    "own places": (NONE, "store me 1; load me"),
    "loads alone": (NONE, "load 0"),
    "equal stores": (NONE, "store 0 7"),
    "equal stores that are read back": (NONE, "store 0 7; load 0"),
    "different stores": (RACE, "store 0 me+1"),
    "a load beside a store": (RACE, "store me 1; load 1-me"),
    "a load before a store": (RACE, "load 1-me; store me 1"),
    "a fence alone": (RACE, "store me 1; fence; load 1-me"),
    "sums": (NONE, "add 0 1"),
    "maxima": (NONE, "max 0 me+1"),
    "a load beside a sum": (RACE, "add me 1; load 1-me"),
    "a first guess beside a maximum": (NONE, "load 0; max 0 me+1"),
    "a store beside a sum": (RACE, "add 0 1; if me==0; store 0 5"),
    "clearing beside a sum": (RACE, "store me 0; add 1-me 1"),
    "sums of block scope on one place": (RACE, "add 0 1 relaxed cta"),
    "sums of block scope on own places": (NONE, "add me 1 relaxed cta"),
    "a ticket": (NONE, "store me 1; add 2 1 acq_rel; if old==1; load 1-me"),
    "a ticket of system scope": (NONE, "store me 1; add 2 1 acq_rel sys; if old==1; load 1-me"),
    "a ticket by exchange": (NONE, "store me 1; exch 2 1 acq_rel; if old==1; load 1-me"),
    "a ticket between fences": (NONE, "store me 1; fence; add 2 1; fence; if old==1; load 1-me"),
    "a ticket, and a store after it": (NONE, "load me; add 2 1 acq_rel; if old==1; store 1-me 1"),
    "a ticket for sums": (NONE, "add 0 1; add 2 1 acq_rel; if old==1; load 0"),
    "a ticket whose last holder resets it": (NONE, "add 2 1 acq_rel; if old==1; store 2 0"),
    "a relaxed ticket": (RACE, "store me 1; add 2 1; if old==1; load 1-me"),
    "a ticket that does not release": (RACE, "store me 1; add 2 1 acquire; if old==1; load 1-me"),
    "a ticket that does not acquire": (RACE, "store me 1; add 2 1 release; if old==1; load 1-me"),
    "a ticket of block scope": (RACE, "store me 1; add 2 1 acq_rel cta; if old==1; load 1-me"),
    "a store after the ticket": (RACE, "add 2 1 acq_rel; store me 1; if old==1; load 1-me"),
}


def in_cuda(step, place="", value="", order="relaxed", scope="gpu"):
    if step in ("add", "max", "exch"):
        atomic = f"atom.{order}.{scope}.global.{step}.{'b32' if step == 'exch' else 's32'} %0, [%1], %2;"
        return f'asm volatile("{atomic}" : "=r"(old) : "l"(m + {place}), "r"({value}));'
    return {
        **{"store": f"m[{place}] = {value};", "load": f"seen[me] = m[{place}];", "fence": "__threadfence();"},
        "if": f"if (!({place})) return;",
    }[step]


def in_triton(step, place="", value="", order="relaxed", scope="gpu"):
    if step in ("add", "max", "exch"):
        return f"old = tl.atomic_{step.replace('exch', 'xchg')}(m + {place}, {value}, sem='{order}', scope='{scope}')"
    return {
        **{"store": f"tl.store(m + {place}, {value})", "load": f"tl.store(seen + me, tl.load(m + {place}))"},
        "fence": "tl.inline_asm_elementwise('fence.acq_rel.gpu;', '=r', [], tl.int32, False, 1)",
        "if": f"if not ({place}): return",
    }[step]


def spelled(program, language):
    return [language(*step.split()) for step in program.split(";")]


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    source = tmp_path_factory.mktemp("litmus") / "litmus.cu"
    cases = (f"case {at}: {' '.join(spelled(each[1], in_cuda))} return;" for at, each in enumerate(LITMUS.values()))
    source.write_text(
        "#include <kernel_verify/launcher.h>\n"
        "__global__ void litmus(int which, int* m, int* seen) {\n  int me = blockIdx.x, old;\n  switch (which) {\n"
        + "\n".join(cases)
        + "\n}}\nstatic void run(int which, int* m, int* seen) { litmus<<<2, 1>>>(which, m, seen); }\nKV_EXPORT(run)\n"
    )
    return lambda at, m, seen: library.load(source).launcher("run", "iPP")(at, m.data_ptr(), seen.data_ptr())


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    source = tmp_path_factory.mktemp("litmus") / "litmus.py"
    kernels = (
        "\n    ".join([f"@triton.jit\ndef litmus{at}(m, seen):", "me = tl.program_id(0)", *spelled(program, in_triton)])
        for at, (_, program) in enumerate(LITMUS.values())
    )
    source.write_text("\n".join(["import triton", "import triton.language as tl", *kernels]))
    spec = importlib.util.spec_from_file_location("litmus", source)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def run(at, m, seen):
        with triton_mode.emulating():
            getattr(module, f"litmus{at}")[(2,)](m, seen)

    return run


@pytest.mark.parametrize("emulator", ["cuda", "triton"])
@pytest.mark.parametrize("name", LITMUS)
def test_both_emulators_agree(request, emulator, name):
    for schedule in range(4):
        m, seen = torch.zeros(4, dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
        with observing(Observation(Conditions(schedule=schedule), [("m", m), ("seen", seen)])) as observation:
            request.getfixturevalue(emulator)(list(LITMUS).index(name), m, seen)
        assert {failure.check for failure in observation.failures} == ({"races"} if LITMUS[name][0] else set())
