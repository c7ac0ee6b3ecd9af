"""The ResNet for CIFAR (He et al., 2016, section 4.2)."""

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock

WIDTHS = (16, 32, 64)


class _Shortcut(nn.Module):
    """Halves the size and doubles the width, without parameters."""

    def forward(self, maps: Tensor) -> Tensor:
        return F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, 0, maps.shape[1]))


def cifar_resnet(depth: int = 32) -> nn.Sequential:
    """Return the network of 6n + 2 layers without its last, so that it gives 64 features."""
    layers = [
        nn.Conv2d(3, WIDTHS[0], 3, padding=1, bias=False),
        nn.BatchNorm2d(WIDTHS[0]),
        nn.ReLU(),
    ]
    for width in WIDTHS:
        for index in range((depth - 2) // 6):
            narrows = index == 0 and width != WIDTHS[0]
            layers.append(
                BasicBlock(width // 2, width, 2, _Shortcut())
                if narrows
                else BasicBlock(width, width)
            )
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
    return network
