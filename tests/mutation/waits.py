"""Mutants that drop a wait, a fence or a barrier, or that put it after the next statement which does work.

The mutants of CUDA source are all in one build, where a variable picks one. Those of Gluon are compiled one by one.
"""

import ast
import re
from dataclasses import dataclass

SWITCH = """
#pragma once
#include <kernel_verify/launcher.h>
static __constant__ int planted;
static __device__ bool reached[256];
static int shown_processors;
static __device__ __forceinline__ bool is_planted(int number) {
  if (planted < 0) reached[number] = true;
  return planted == number;
}
static void plant(int number, int processors, bool* reached_so_far) {
  static const bool none[256] = {};
  shown_processors = processors;
  cudaMemcpyToSymbol(planted, &number, sizeof number);
  cudaMemcpyFromSymbol(reached_so_far, reached, sizeof none);
  cudaMemcpyToSymbol(reached, none, sizeof none);
}
KV_EXPORT(plant)
"""
_CUDA_WAIT = (
    r"[\w.]+(?:\[[^;\n]*?\])?\.wait|wait_at|wait_for_\w+<[^;\n]*>|Core::template await<\d>|await_\w+"
    r"|fence_copies|(?:begin|commit)_multiplies|__sync(?:threads|warp)|(?:sync|meet)_cluster"
)
_GLUON_WAITS = ("mbarrier.wait", "store_wait", "fence_async_shared", "_order_copies")


@dataclass(frozen=True)
class Wait:
    """A mutant."""

    file: str
    place: str  # the statement, and which of its kind in the file it is
    operator: str  # "drop" or "delay"
    line: int
    number: int = 0  # that plants it in CUDA
    source: str = ""  # of the file, in Gluon

    @property
    def name(self):
        return f"{self.operator} {self.file.rpartition('/')[2]}: {self.place}"


def _place(statement, seen):
    seen.append(statement := " ".join(statement.split()))
    return statement if seen.count(statement) == 1 else f"{statement} #{seen.count(statement)}"


def _statement_end(code, start):
    """None where the block ends first."""
    depth = 0
    for mark in re.finditer(r"[(){};]", code[start:]):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        end = start + mark.end()
        if depth < 0:
            return None
        if depth == 0 and mark[0] in ";}" and not re.match(r"\s*(else\b|[;,)]|while \([^\n]*;)", code[end:]):
            return end
    return None


def _after_next_work(code, start, waits):
    while end := _statement_end(code, start):
        statement = code[start:end].strip()
        if re.match(r"(return|continue|break)\b", statement):
            return None
        if not re.match(rf"(if (constexpr )?\([^\n]*\) )?({waits}|settle)\(", statement):
            return end
        start = end
    return None


def cuda_schemata(file, source, first_number, waits=_CUDA_WAIT):
    """The source with a switch for each of its mutants, and the mutants. Every line stays where it is."""
    code = re.sub(r"//.*|^#.*", lambda found: " " * len(found[0]), source, flags=re.MULTILINE)
    pattern = rf"^ +((?:if (?:constexpr )?\([^\n;]*\) )?)((?:{waits})\([^;\n]*\));"
    mutants, edits, seen = [], [], []
    for found in re.finditer(pattern, code, re.MULTILINE):
        place, line = _place(found[2], seen), code.count("\n", 0, found.end()) + 1
        own = [Wait(file, place, "drop", line, first_number + len(mutants))]
        if later := _after_next_work(code, found.end(), waits):
            own.append(Wait(file, place, "delay", line, own[0].number + 1))
            edits.append((later, later, f" {found[1]}{{ if (is_planted({own[1].number})) {found[2]}; }}"))
        is_kept = " && ".join(f"!is_planted({each.number})" for each in own)
        edits.append((found.start(2), found.end(), f"{{ if ({is_kept}) {found[2]}; }}"))
        mutants += own
    for start, end, new in sorted(edits, reverse=True):
        source = source[:start] + new + source[end:]
    return f'#include "switch.cuh"\n#line 1\n{source}', mutants


def _is_wait(statement):
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return is_call and ast.unparse(statement.value.func).endswith(_GLUON_WAITS)


def gluon_mutants(file, source):
    lines, mutants, seen = source.split("\n"), [], []
    tree = ast.parse(source)
    blocks = [node.body for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.For | ast.If | ast.While)]
    for statement, rest in sorted(
        ((each, block[at + 1 :]) for block in blocks for at, each in enumerate(block) if _is_wait(each)),
        key=lambda pair: pair[0].lineno,
    ):
        place, line = _place(ast.unparse(statement), seen), statement.lineno
        before, own, after = lines[: line - 1], lines[line - 1], lines[line:]
        dropped = [*before, " " * statement.col_offset + "pass", *after]
        mutants.append(Wait(file, place, "drop", line, source="\n".join(dropped)))
        work = next((each for each in rest if not _is_wait(each)), None)
        if work and not isinstance(work, ast.Return):
            after.insert(work.end_lineno - line, own)
            mutants.append(Wait(file, place, "delay", line, source="\n".join([*before, *after])))
    # Sums pass through a wait for products, so it stays, and lets more of them run on than there are.
    for found in re.finditer(r"(?m)^[^#\n]*?(warpgroup_mma_wait\()([\w=]+)(, .*?\)\)?)", source):
        count = "num_outstanding=7" if "=" in found[2] else "7"
        place, line = _place("".join(found.groups()), seen), source.count("\n", 0, found.end()) + 1
        mutants.append(
            Wait(file, place, "drop", line, source=source[: found.start(2)] + count + source[found.end(2) :])
        )
    return mutants
