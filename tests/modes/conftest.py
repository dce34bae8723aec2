import pytest
import torch


@pytest.fixture
def on_hopper():
    if torch.cuda.is_available() and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper card, or none")
