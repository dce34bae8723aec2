from pathlib import Path

import pytest

WRITTEN_IN = {"format1": "/project", "format2": "/tmp/project"}


@pytest.fixture
def samples(request):
    """The folder of the format that the test's file is about, or that its parameter names."""
    return Path(__file__).with_name(request.param) if hasattr(request, "param") else request.module.SAMPLES


@pytest.fixture
def project(samples, tmp_path):
    """The samples, moved here."""
    for path in samples.glob("*.*"):
        (tmp_path / path.name).write_text(path.read_text().replace(WRITTEN_IN[samples.name], str(tmp_path)))
    return tmp_path
