"""A target's corpus: the cases that earlier fuzzing runs found worth varying."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from verify.errors import UsageError
from verify.files import findings_dir, read_json, validated, write_atomically
from verify.model.plan import Experiment
from verify.model.target import Target
from verify.search.store.cases import FORMAT, identity, require_known_format, slug, stored_experiment
from verify.search.store.recipes import experiment_to_json


class _Corpus(msgspec.Struct):
    format: int
    cases: list[dict[str, Any]]


def corpus_path(target: Target) -> Path:
    return findings_dir() / "corpus" / f"{slug(target)}-{identity(target)}.json"


def corpus_from_json(data: Any) -> list[Experiment]:
    corpus = validated(data, _Corpus)
    require_known_format(corpus.format)
    return [stored_experiment(case, corpus.format) for case in corpus.cases]


def read_corpus(target: Target) -> list[Experiment]:
    if not (path := corpus_path(target)).exists():
        return []
    data = read_json(path)
    try:
        return corpus_from_json(data)
    except UsageError as error:
        raise UsageError(f"{path} is not a corpus: {error}. Move it away to start a new one") from None


def write_corpus(target: Target, experiments: Iterable[Experiment]) -> None:
    cases = [experiment_to_json(experiment) for experiment in experiments]
    write_atomically(corpus_path(target), json.dumps({"format": FORMAT, "cases": cases}))
