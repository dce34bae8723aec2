"""`kernel-verify replay`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from verify.cli.output import EXIT_STATUS, write_json
from verify.model.options import Options
from verify.replay import replay
from verify.report.report import Report
from verify.search.store.cases import SavedCase, read_saved


def register(commands: Any) -> None:
    parser = commands.add_parser("replay", help="run a saved case again")
    parser.add_argument("case", type=Path, metavar="CASE.json")
    parser.add_argument("--json", type=Path, metavar="PATH", help="write the report there")
    parser.add_argument("--sanitize", action="store_true", help="on a GPU, run it under compute-sanitizer too")
    parser.set_defaults(run=_run)


def replay_and_print(saved: SavedCase, json_path: Path | None) -> int:
    subject = replay(saved)
    report = Report(subject.mode, 0, (subject,))
    print(report.text(verbose=True))
    write_json(report, json_path)
    return EXIT_STATUS[report.verdict]


def _run(arguments: argparse.Namespace) -> int:
    saved = read_saved(arguments.case)
    options = Options(sanitize=arguments.sanitize or None).over(saved.options)
    return replay_and_print(replace(saved, options=options), arguments.json)
