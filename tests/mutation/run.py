"""Plants faults in a copy of the built-in kernels, one at a time, and counts how many the default check finds."""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from mutants import equivalents, mutants_of

from verify.engine import examine_with
from verify.files import findings_dir, write_atomically
from verify.model.options import Options
from verify.model.symptoms import Symptom
from verify.model.target import Target
from verify.modes.cuda import emulated, toolchain
from verify.modes.cuda.toolchain import BuildError
from verify.modes.device import current_mode
from verify.report.failures import failure_text
from verify.workers.supervisor import Worker

FORMAT = 1
ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("kernels_cuda", "kernels_triton")


class FirstFailure(Exception):
    pass


class Impatient(Worker):
    """Ends the search at its first failing case, before any shrinking."""

    def run(self, *args, **kwargs):
        outcome = super().run(*args, **kwargs)
        if outcome.failures:
            raise FirstFailure(outcome.failures[0])
        return outcome


PART_OF = {
    "attention_backward": ["attention"],
    "stencil": ["conv2d"],
    "rolling": ["conv2d"],
    "repack": ["matmul", "conv2d"],
}


def package_of(path):
    return next(folder for folder in path.parents if folder.name in PACKAGES)


def uses(path, seen=frozenset()):
    """The file, and all in its package that it includes or imports."""
    names = re.findall(r'^#include "(.+)"|^ *from (kernels_triton[.\w]+)', path.read_text(), re.MULTILINE)
    root = package_of(path).parent
    used = (path.with_name(header) if header else root / f"{module.replace('.', '/')}.py" for header, module in names)
    return {path}.union(*(uses(each, seen | {path}) for each in used if each not in seen))


def ops_using(path):
    """Those with the least other code first: they are the quickest to check."""
    files = [*package_of(path).glob("*.cu"), *package_of(path).glob("[a-z]*.py")]
    users = [(len(used), file.stem) for file in files if path in (used := uses(file))]
    return list(dict.fromkeys(op for _, stem in sorted(users) for op in PART_OF.get(stem, [stem])))


def emulated_text(path):
    """What the emulator is given of the smallest .cu file that holds this one."""
    holder = min((file for file in sorted(path.parent.glob("*.cu")) if path in uses(file)), key=lambda x: len(uses(x)))
    command = [toolchain.gxx(), "-E", "-P", "-xc++", *emulated.include_flags(), holder]
    return subprocess.run(command, capture_output=True, check=True).stdout


def judge(mutant, root, seed):
    """The verdict, and a reason for it."""
    backend, ops = mutant.file.split("/")[0].removeprefix("kernels_"), ops_using(root / mutant.file)
    with tempfile.TemporaryDirectory() as folder:
        for package in PACKAGES:
            shutil.copytree(root / package, Path(folder, package))
        path = Path(folder, mutant.file)
        emulates_cuda = backend == "cuda" and current_mode() == "cpu"
        before = emulated_text(path) if emulates_cuda else None
        path.write_text(mutant.apply(path.read_text()))
        if before and before == emulated_text(path):
            return "needs a GPU", ""
        os.environ["KERNEL_VERIFY_DIR"] = folder
        sys.path.insert(0, folder)  # workers start with this process's path
        try:
            for op in ops:
                target = Target(f"{backend}:{op}", op, backend)
                with Impatient(target, Options(seed=seed), lambda activity: None) as worker:
                    report = examine_with(worker, target)
                if report.findings:  # on a GPU, from the emulators' own worker
                    return "killed", f"{op}: {report.findings[0].check}: {report.findings[0].message[:200]}"
                if report.verdict != "pass":
                    return "not checked", f"{op}: {report.error}"
        except FirstFailure as first:
            (failure,) = first.args
            rejected = failure.symptom is Symptom.COMPILE_ERROR or failure.error_type == BuildError.__name__
            return "does not compile" if rejected else "killed", f"{op}: {failure.check}: {failure_text(failure)[:200]}"
        finally:
            sys.path.remove(folder)
    return "survived", ", ".join(ops)


def summary(verdicts, sources):
    lines, counts, entries = [], defaultdict(Counter), equivalents()
    for mutant, verdict in sorted(verdicts.items(), key=lambda item: (item[0].file, item[0].line)):
        equivalent = any(mutant.is_named_by(entry, sources[mutant.file]) for entry in entries)
        if (verdict, equivalent) in (("survived", False), ("killed", True)):
            lines.append(f"{'NOT EQUIVALENT' if equivalent else 'survivor'}: {mutant.name} ({mutant.operator})")
        counts[mutant.operator]["equivalent" if equivalent and verdict == "survived" else verdict] += 1
    for operator, count in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
        share = count["killed"] / max(count["killed"] + count["survived"], 1)
        lines.append(f"{operator:22} {share:6.1%}  " + ", ".join(f"{n} {name}" for name, n in sorted(count.items())))
    return "\n".join(lines)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="how many mutants (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="of the sample and of each search")
    parser.add_argument("--only", default="", metavar="REGEX", help="mutants whose name or operator matches")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--results", type=Path, default=findings_dir() / "mutation.json", help="a run resumes from it")
    return parser.parse_args()


def main(arguments, root):
    # The run works on a snapshot, so that the tree can be edited meanwhile.
    for package in PACKAGES:
        shutil.copytree(ROOT / package, root / package, ignore=shutil.ignore_patterns("__pycache__"))
    sources = {str(path.relative_to(root)): path.read_text() for path in sorted(root.glob("*/**/*.*"))}
    every = [mutant for file, source in sources.items() for mutant in mutants_of(file, source)]
    every = [mutant for mutant in every if re.search(arguments.only, f"{mutant.name} {mutant.operator}")]
    random.Random(arguments.seed).shuffle(every)
    entries = equivalents()  # these go last: a survivor takes longest, and they leave the score as it is
    chosen = sorted(every[: arguments.sample], key=lambda x: any(x.is_named_by(e, sources[x.file]) for e in entries))
    print(f"{len(chosen)} of {len(every)} mutants", flush=True)

    def key(mutant):
        digest = hashlib.sha256(sources[mutant.file].encode()).hexdigest()[:12]
        return f"{mutant.name} {digest} {current_mode()} {arguments.seed}"

    stored = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    results = stored["results"] if stored.get("format") == FORMAT else {}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        waiting = {pool.submit(judge, each, root, arguments.seed): each for each in chosen if key(each) not in results}
        try:
            for future in as_completed(waiting):
                verdict, reason = results[key(waiting[future])] = future.result()
                write_atomically(arguments.results, json.dumps({"format": FORMAT, "results": results}, indent=1))
                print(f"{verdict:16} {waiting[future].name}  {reason}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    print(summary({mutant: results[key(mutant)][0] for mutant in chosen}, sources))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as snapshot:
        main(parse_arguments(), Path(snapshot))
