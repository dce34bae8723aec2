"""The check on a side stream must itself keep to the order of streams."""

import contextlib
from unittest.mock import Mock

import torch

from verify.checks import streams


def test_results_are_compared_only_once_their_stream_has_made_them(monkeypatch):
    queued = []
    monkeypatch.setattr(torch.cuda, "Stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(streams, "keep_gpu_busy", Mock())
    monkeypatch.setattr(streams, "synchronize", queued.clear)
    trial = Mock(gradient_envelope=None, upstream={})
    trial.prepare().forward.side_effect = lambda: queued.append("a copy of the results") or {}
    seen = []
    trial.mismatch.side_effect = lambda results: seen.append(list(queued))
    assert not list(streams.follows_the_stream.__wrapped__(trial)) and seen == [[]]
