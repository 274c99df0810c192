"""The network that sees pixels: MobileNetV4-small, two attention layers, and a U-Net decoder.

The backbone follows Qin et al. (2024), with the parameter names of timm's
`mobilenetv4_conv_small`, so that its ImageNet weights load as they are.
"""

from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from regionmill.tasks.learned.cells import CELL_WIDTH, LAYERS, PROTOTYPES, SCORES, SIDES
from regionmill.tasks.learned.patches import IMAGENET_DEVIATION, IMAGENET_MEAN

FEATURES = 64

# For each inverted bottleneck: the kernel sizes before and after the expansion (0 for none), and
# the expansion ratio. The first block of a stage halves the size.
STAGE_16 = ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4))
STAGE_32 = ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))


class ImageLogits(NamedTuple):
    """The network's outputs, channels first, for images of h by w pixels."""

    contours: Tensor  # (b, 2, h/2, w/2): of any region's outline, and of an object's
    features: Tensor  # (b, FEATURES, h/8, w/8)
    prototypes: Tensor  # (b, PROTOTYPES, h/4, w/4)
    cells: Tensor  # (b, LAYERS * CELL_WIDTH, h/8, w/8): see `tasks.learned.cells`


class ImageNetwork(nn.Module):
    """Takes (b, 3, h, w) RGB from 0 to 255, with sides that are multiples of 32."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _convolution(3, 32, 3, stride=2)
        self.blocks = nn.ModuleList(
            [
                _plain_stage(32, 32, 32),
                _plain_stage(32, 96, 64),
                _bottleneck_stage(64, 96, STAGE_16),
                _bottleneck_stage(96, 128, STAGE_32),
            ]
        )
        self.position = nn.Conv2d(128, 128, 5, padding=2, groups=128)
        self.attention = nn.Sequential(
            OrderedDict(layers=nn.Sequential(TransformerLayer(128), TransformerLayer(128)))
        )
        self.lift32, self.skip16 = _projection(128, 96), _projection(96, 96)
        self.lift16, self.skip8 = _projection(96, 64), _projection(64, 64)
        self.lift8, self.skip4 = _projection(64, 32), _projection(32, 32)
        self.lift4, self.skip2 = _projection(32, 16), _projection(32, 16)
        self.blend16 = nn.Sequential(_convolution(96, 96, 3), _convolution(96, 96, 3))
        self.blend8 = nn.Sequential(_convolution(64, 64, 3), _convolution(64, 64, 3))
        self.blend4 = _convolution(32, 32, 3)
        self.blend2 = _convolution(16, 16, 3)
        self.hidden = _projection(FEATURES, 128)
        self.cells = nn.Conv2d(128, LAYERS * CELL_WIDTH, 1)
        self.prototypes = nn.Conv2d(32, PROTOTYPES, 1)
        self.contours = nn.Conv2d(16, 2, 1)
        for name, values in (("mean", IMAGENET_MEAN), ("deviation", IMAGENET_DEVIATION)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def prepare_new_heads(self) -> None:
        """Start the outputs at what is usual: few contours, low scores, and middling boxes."""
        biases = self.cells.bias.data.view(LAYERS, CELL_WIDTH)
        biases[:, SIDES], biases[:, SCORES] = 1.5, -3
        self.cells.weight.data /= 10
        self.contours.bias.data.fill_(-2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the fields of `ImageLogits`, channels last, with contours as probabilities."""
        contours, *grids = self.logits(pixels)
        return tuple(grid.permute(0, 2, 3, 1) for grid in (contours.sigmoid(), *grids))

    def logits(self, pixels: Tensor) -> ImageLogits:
        """`at8` is the grid at an eighth of the image's size, and so on."""
        at2 = self.stem((pixels - self.mean) / self.deviation)
        at4 = self.blocks[0](at2)
        at8 = self.blocks[1](at4)
        at16 = self.blocks[2](at8)
        at32 = self.blocks[3](at16)

        tokens = (at32 + self.position(at32)).permute(0, 2, 3, 1)
        at32 = self.attention(tokens.flatten(1, 2)).reshape(tokens.shape).permute(0, 3, 1, 2)

        at16 = _join(self.skip16(at16), self.lift32(at32))
        at16 = at16 + self.blend16(at16)
        at8 = _join(self.skip8(at8), self.lift16(at16))
        at8 = at8 + self.blend8(at8)
        at4 = self.blend4(_join(self.skip4(at4), self.lift8(at8)))
        at2 = self.blend2(_join(self.skip2(at2), self.lift4(at4)))
        cells = self.cells(self.hidden(at8).relu())
        return ImageLogits(self.contours(at2), at8, self.prototypes(at4), cells)


class TransformerLayer(nn.Module):
    """Self-attention and an MLP on (b, n, width) tokens.

    It has the weights of `nn.TransformerEncoderLayer`, whose own export fixes the value of n.
    """

    HEADS = 4

    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, self.HEADS)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.linear1, self.linear2 = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        weights = self.self_attn
        projected = F.linear(self.norm1(tokens), weights.in_proj_weight, weights.in_proj_bias)
        heads = projected.view(tokens.shape[0], -1, 3, self.HEADS, weights.head_dim)
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + weights.out_proj(attended.transpose(1, 2).flatten(2))
        return tokens + self.linear2(self.linear1(self.norm2(tokens)).relu())


class InvertedBottleneck(nn.Sequential):
    """Expand the channels and project them back, with optional depthwise convolutions."""

    def __init__(self, inputs: int, outputs: int, before: int, after: int, ratio: int) -> None:
        super().__init__()
        self.residual = inputs == outputs
        wide, stride = inputs * ratio, 1 if self.residual else 2
        if before:
            self.dw_start = _named(_convolution(inputs, inputs, before, groups=inputs, relu=False))
        self.pw_exp = _named(_convolution(inputs, wide, 1))
        if after:
            self.dw_mid = _named(_convolution(wide, wide, after, stride, groups=wide))
        self.pw_proj = _named(_projection(wide, outputs))

    def forward(self, grid: Tensor) -> Tensor:
        result = super().forward(grid)
        return grid + result if self.residual else result


def _convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU() if relu else nn.Identity(),
    )


def _projection(inputs: int, outputs: int) -> nn.Sequential:
    return _convolution(inputs, outputs, 1, relu=False)


def _named(layers: nn.Sequential, norm: str = "bn") -> nn.Sequential:
    """Give a convolution's layers the names that they have in timm."""
    return nn.Sequential(OrderedDict(zip(("conv", norm, "act"), layers, strict=True)))


def _plain_stage(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    halve, mix = _convolution(inputs, middle, 3, stride=2), _convolution(middle, outputs, 1)
    return nn.Sequential(_named(halve, "bn1"), _named(mix, "bn1"))


def _bottleneck_stage(
    inputs: int, outputs: int, blocks: tuple[tuple[int, int, int], ...]
) -> nn.Sequential:
    first, *rest = blocks
    return nn.Sequential(
        InvertedBottleneck(inputs, outputs, *first),
        *(InvertedBottleneck(outputs, outputs, *block) for block in rest),
    )


def _join(fine: Tensor, coarse: Tensor) -> Tensor:
    return (fine + F.interpolate(coarse, scale_factor=2.0)).relu()
