"""Drops or delays one wait, fence or barrier at a time in the kernels for Hopper, and counts how many are found.

With no GPU the emulators judge. On a GPU, compute-sanitizer does, with the tools that `--tools` names.
"""

import argparse
import ctypes
import functools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent))
from hopper_subjects import SUBJECTS

FORMAT = 1
HUNG, FAILED = "hung", "failed"  # with no report


@functools.cache
def equivalents():
    groups = tomllib.loads(Path(__file__).with_name("equivalent_waits.toml").read_text())["group"]
    return {name for group in groups for name in group["mutants"]}


def plant(folder, call, number):
    """Returns the numbers of the mutants that were reached since the last time."""
    from verify.modes.cuda import library

    reached, flags = set(), (ctypes.c_bool * 256)()
    for name in call.libraries:
        (source,) = folder.rglob(f"{name}.cu")
        library.load(source).launcher("plant", "iiP")(number, call.processors, ctypes.addressof(flags))
        reached |= {at for at, flag in enumerate(flags) if flag}
    return reached


def emulate(folder, call, number, schedule):
    """The symptoms, and the mutants that were reached."""
    from verify.modes.active import running_kernels
    from verify.modes.observation import CannotEmulate, Conditions, KernelFault, Observation, lacked, observing

    with running_kernels(), observing(Observation(Conditions(budget=100, schedule=schedule))) as seen:
        plant(folder, call, number)
        try:
            call.run("cpu")
        except KernelFault as fault:
            return {str(fault.failure.symptom)}, set()
        except CannotEmulate:
            if not seen.failures:
                raise
            lacked.clear()
        failures = (failure for failure in seen.failures if not failure.where.startswith("switch.cuh"))
        return {str(failure.symptom) for failure in failures}, plant(folder, call, number)


class Sanitizer:
    """This process runs under compute-sanitizer, which prints to `log`."""

    def __init__(self, log):
        self.log, self.read = log, log.stat().st_size

    def reports(self):
        time.sleep(0.1)  # another process prints them
        text = self.log.read_text(errors="replace")[self.read :]
        self.read += len(text)
        heads = re.findall(r"^========= (\S.*)", text, re.MULTILINE)
        heads = [head for head in heads if not re.search(r"Program hit|SUMMARY|COMPUTE-SANITIZER|process", head)]
        return {re.sub(r"\+?0x[0-9a-f]+|\(\d+,\d+,\d+\)|\[\d+ hazards\]", "", head) for head in heads}

    def __call__(self, folder, call, number, schedule):
        plant(folder, call, number)
        call.run("cuda")
        torch.cuda.synchronize()
        return self.reports(), plant(folder, call, number)


def work(pipe, subject, folder, mutants, judge, baseline):
    """In a child. The first finds the baseline: what each call reports and reaches with no mutant."""
    sys.path.insert(0, str(folder))
    if baseline is None:
        return pipe.send([judge(folder, call, -1, at) for at, call in enumerate(subject.calls)])
    for mutant in mutants:
        if mutant.source:
            (folder / mutant.file).write_text(mutant.source)
        verdict = "not reached"
        for at, (call, (usual, reached)) in enumerate(zip(subject.calls, baseline, strict=True)):
            if mutant.source or mutant.number in reached:
                new = judge(folder, call, mutant.number, at)[0] - usual
                if not new and judge is emulate and not mutant.source:  # with warps and lanes in another order
                    new = judge(folder, call, mutant.number, at + len(baseline))[0] - usual
                verdict = f"found: {min(new)}" if new else "survived"
                if new:
                    break
        pipe.send(verdict)


def answers(patience, *arguments):
    """Of a child, and at last why there are no more. A fault on a GPU ends its process's use of it."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=work, args=(theirs, *arguments))
    child.start()
    theirs.close()
    try:
        while ours.poll(patience):
            yield ours.recv()
        yield HUNG
    except EOFError:
        yield FAILED
    finally:
        child.kill()
        child.join()


def verdicts(subject, judge, chosen, patience):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        waiting = chosen(subject.copy_to(folder))
        if not waiting:
            return
        baseline = next(answers(3600, subject, folder, [], judge(), None))
        assert baseline != FAILED, f"{subject.name} fails with no mutant"
        print(f"{subject.name} with no mutant: {sorted(set().union(*(each[0] for each in baseline)))}", flush=True)
        while waiting:
            first, current = waiting[0], judge()
            original = (folder / first.file).read_text()
            for verdict in answers(patience, subject, folder, [first] if first.source else waiting, current, baseline):
                reports = current.reports() if verdict in (HUNG, FAILED) and current is not emulate else set()
                new = reports.difference(*(each[0] for each in baseline))
                yield waiting.pop(0), f"found: {min(new)}" if new else verdict
                if first.source or not waiting or verdict in (HUNG, FAILED):
                    break
                if current is not emulate:
                    current.reports()
            (folder / first.file).write_text(original)


def run_share(options, subjects):
    index, count = options.share
    tool = options.tools[0] if options.log else "emulator"

    def chosen(mutants):
        mutants = sorted(mutants, key=lambda each: each.name in equivalents())
        return [each for each in mutants if re.search(options.only, each.name)][index::count]

    for subject in (each for each in subjects if re.search(options.subjects, each.name)):
        judge = (lambda: Sanitizer(options.log)) if options.log else (lambda: emulate)
        for mutant, verdict in verdicts(subject, judge, chosen, options.patience):
            row = {"format": FORMAT, "tool": tool, "subject": subject.name, "mutant": mutant.name, "verdict": verdict}
            with options.results.open("a") as file:
                print(json.dumps(row), file=file)
            print(f"{verdict[:60]:60} {mutant.name} (line {mutant.line})", flush=True)


def run_under_the_sanitizer(options):
    with tempfile.TemporaryDirectory() as folder:
        for tool in options.tools:
            workers = []
            for index in range(options.jobs):
                log = Path(folder, f"{tool}{index}")
                share = ["--tools", tool, "--share", str(index), str(options.jobs), "--log", log]
                command = ["compute-sanitizer", "--tool", tool, "--print-limit", "0", "--log-file", log]
                workers.append(subprocess.Popen([*command, sys.executable, *sys.argv, *share]))
            for worker in workers:
                worker.wait()


def summarise(results):
    equivalent = equivalents()
    latest = {(row["tool"], row["mutant"]): row for row in map(json.loads, results.read_text().splitlines())}
    counts = Counter()
    for (tool, name), row in latest.items():
        verdict = "does not compile" if "compile error" in row["verdict"] else row["verdict"].partition(":")[0]
        if name in equivalent and verdict == "found":
            print(f"{tool} finds what is listed as equivalent: {name}")
        counts[tool, row["subject"], "equivalent" if name in equivalent else verdict] += 1
    for key, count in sorted(counts.items()):
        print(*key, count, sep="\t")


def main(subjects):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the mutants' names")
    parser.add_argument("--subjects", default="", help="a pattern for the subjects' names")
    parser.add_argument("--results", type=Path, default=Path(".verify/waits.jsonl"))
    parser.add_argument("--tools", nargs="+", default=[], help="of compute-sanitizer: racecheck, synccheck, memcheck")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes under compute-sanitizer")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a mutant has hung")
    parser.add_argument("--share", nargs=2, type=int, default=(0, 1), help=argparse.SUPPRESS)
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    if options.tools and not options.log:
        run_under_the_sanitizer(options)
    else:
        run_share(options, subjects)
    if not options.log:
        summarise(options.results)


if __name__ == "__main__":
    main(SUBJECTS)
