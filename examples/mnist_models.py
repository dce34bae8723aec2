"""Two small networks. `ops` is kernels_cuda, kernels_triton or torch.nn.functional: all take the same arguments."""

from types import ModuleType

from torch import Tensor, nn

DROPOUT = 0.25


class MLP(nn.Module):
    """784-128-10. The layers of torch.nn only hold and initialise the parameters."""

    epochs = 5

    def __init__(self, ops: ModuleType) -> None:
        super().__init__()
        self.ops = ops
        self.hidden, self.last = nn.Linear(784, 128), nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = self.ops.relu(self.ops.linear(images.flatten(1), self.hidden.weight, self.hidden.bias))
        return self.ops.linear(x, self.last.weight, self.last.bias)


class CNN(nn.Module):
    """Twice a 5x5 convolution, relu and 2x2 pooling; then dropout and a linear layer."""

    epochs = 10

    def __init__(self, ops: ModuleType) -> None:
        super().__init__()
        self.ops = ops
        self.first, self.second, self.last = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5), nn.Linear(32 * 4 * 4, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = images
        for layer in (self.first, self.second):
            x = self.ops.max_pool2d(self.ops.relu(self.ops.conv2d(x, layer.weight, layer.bias)), 2)
        x = self.ops.dropout(x.flatten(1), DROPOUT, self.training)
        return self.ops.linear(x, self.last.weight, self.last.bias)


MODELS: dict[str, type[MLP | CNN]] = {"mlp": MLP, "cnn": CNN}
