"""Scores kernel-verify on the zoo, beside allclose, gradcheck and opcheck: python tests/zoo/score.py --seeds 5"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from rivals import RIVALS, complains
from test_zoo import is_reported, out_of_reach, pairs

from verify.api import with_defaults
from verify.engine import examine
from verify.model.options import Options
from verify.model.target import Target
from verify.report.text import subject_text

FORMS = ("faulty", "twin")


def kind_of(path):
    return f"{path.parent.name}/{path.stem}"


def target(path, form):
    return Target(f"{kind_of(path)}:{form}", path=str(path), attribute=form)


def our_result(path, form, seed, findings):
    os.environ["KERNEL_VERIFY_DIR"] = f"{findings}/{seed}"  # a seed gets no help from what another one saved
    began = time.monotonic()
    subject = examine(target(path, form), with_defaults(Options(seed=seed)))
    checks = [finding.check for finding in subject.findings]
    checks += ["note"] * any("recompiles" in note for note in subject.notes)
    right = is_reported(path, subject) if form == "faulty" else subject.verdict == "pass" and not checks
    result = {"tool": "kernel-verify", "seed": seed, "right": right, "checks": checks}
    result["unchecked"] = form == "faulty" and out_of_reach(path)
    result["whole"] = round(time.monotonic() - began, 1)
    return result | ({} if right else {"report": subject_text(subject)})


def rival_results(paths):
    """One process serves until a kernel kills it, which counts as a complaint."""
    pool = None
    for path, form, rival in ((path, form, rival) for path in paths for form in FORMS for rival in RIVALS):
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            complained = pool.submit(complains, rival, target(path, form)).result()
        except BrokenProcessPool:
            complained, pool = True, None
        yield path, form, {"tool": rival, "right": complained == (form == "faulty")}


def summary(rows):
    tools = [tool for tool in ("kernel-verify", *RIVALS) if any(row["tool"] == tool for row in rows)]
    kinds = sorted({row["kind"] for row in rows})

    def outcomes(kind, tool, form):
        return [row["right"] for row in rows if (row["kind"], row["tool"], row["form"]) == (kind, tool, form)]

    def cell(kind, tool):
        return " ".join(f"{sum(each)}/{len(each)}" for each in (outcomes(kind, tool, form) for form in FORMS))

    def told_apart(tool):
        tried = [pair for kind in kinds if all(pair := [outcomes(kind, tool, form) for form in FORMS])]
        return f"{sum(all(faulty + twin) for faulty, twin in tried)} of {len(tried)}"

    table = [["found, twin passed", *tools], *([kind, *(cell(kind, tool) for tool in tools)] for kind in kinds)]
    table.append(["told apart", *map(told_apart, tools)])
    lines = [f"{first:<32}" + "".join(f"{text:>15}" for text in rest) for first, *rest in table]
    if unchecked := sorted({row["kind"] for row in rows if row.get("unchecked")}):
        lines.append(f"counted above, though only reported as not checked: {', '.join(unchecked)}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="0 runs only the rivals")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--backend", choices=["cuda", "triton"], default="*")
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--results", type=Path, help="gets a line of JSON for each result; a run resumes from it")
    options = parser.parse_args()
    paths = pairs(options.backend)
    stored = options.results.read_text().splitlines() if options.results and options.results.exists() else []
    rows = [row for row in map(json.loads, stored) if row["tool"] == "kernel-verify"]
    finished = {(row["kind"], row["form"], row["seed"]) for row in rows}

    def keep(path, form, result):
        rows.append(row := {"format": 1, "kind": kind_of(path), "form": form, **result})
        if options.results:
            with options.results.open("a") as file:
                file.write(json.dumps(row) + "\n")

    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as findings, ProcessPoolExecutor(options.jobs, spawn) as pool:
        runs = [(path, form, seed) for seed in range(options.seeds) for path in paths for form in FORMS]
        runs = [(path, *rest) for path, *rest in runs if (kind_of(path), *rest) not in finished]
        waiting = {pool.submit(our_result, *run, findings): run for run in runs}
        for done in as_completed(waiting):
            keep(*waiting[done][:2], done.result())
    for each in rival_results([] if options.no_rivals else paths):
        keep(*each)
    print(summary(rows))
    return int(not all(row["right"] for row in rows if row["tool"] == "kernel-verify"))


if __name__ == "__main__":
    raise SystemExit(main())
