"""Surefoot's UNet and losses in PyTorch, as fast as a careful user makes them. Run alone, it times a step."""

import argparse
import json
import statistics
import time
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

IGNORE = 255
WARM_UP = 3


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, outputs: int, widths: Sequence[int] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(double_conv(*pair) for pair in pairwise([3, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(below, width, 2, 2) for width, below in pairwise(widths))
        self.merge = nn.ModuleList(double_conv(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        reduction = 2 ** len(self.merge)
        padding = (0, -width % reduction, 0, -height % reduction)
        levels = [self.down[0](functional.pad(images, padding) if any(padding) else images)]
        for level in range(1, len(self.down)):
            levels.append(self.down[level](functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for level in reversed(range(len(self.merge))):
            x = self.merge[level](torch.cat([self.enlarge[level](x), levels.pop()], 1))
        logits: Tensor = self.head(x)
        return logits[:, :, :height, :width]


def double_conv3d(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv3d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU(True)]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):
    """It pools and enlarges in PyTorch's usual way, each with one operator where Surefoot's way would take two."""

    def __init__(self, outputs: int, widths: Sequence[int] = (16, 32, 64, 128)) -> None:
        super().__init__()
        self.down = nn.ModuleList(double_conv3d(*pair) for pair in pairwise([1, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(below, width, 2, 2) for width, below in pairwise(widths))
        self.merge = nn.ModuleList(double_conv3d(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], outputs, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        levels = [self.down[0](volumes)]
        for level in range(1, len(self.down)):
            levels.append(self.down[level](functional.max_pool3d(levels[-1], 2)))
        x = levels.pop()
        for level in reversed(range(len(self.merge))):
            x = self.merge[level](torch.cat([self.enlarge[level](x), levels.pop()], 1))
        logits: Tensor = self.head(x)
        return logits.flatten(2, 3)


class ConvNeXtUNet(nn.Module):
    def __init__(self, outputs: int, variant: str, widths: Sequence[int] = (32, 64, 128)) -> None:
        import timm

        super().__init__()
        self.encoder = timm.create_model(variant.replace("-", "_"), features_only=True)
        channels = self.encoder.feature_info.channels()
        below = [*widths[1:], channels[-1]]
        self.merge = nn.ModuleList(double_conv(below[nth] + channels[nth], width) for nth, width in enumerate(widths))
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        levels = self.encoder(images)
        x = levels.pop()
        for merge in self.merge[::-1]:
            x = merge(torch.cat([functional.interpolate(x, scale_factor=2, mode="bilinear"), levels.pop()], 1))
        logits: Tensor = functional.interpolate(self.head(x), scale_factor=4, mode="bilinear")
        return logits


def network(outputs: int, encoder: str | None) -> nn.Module:
    if encoder is None:
        return UNet(outputs)
    if encoder.startswith("convnext"):
        return ConvNeXtUNet(outputs, encoder)
    import segmentation_models_pytorch

    model: nn.Module = segmentation_models_pytorch.Unet(encoder, encoder_weights=None, classes=outputs)
    return model


def loss(logits: Tensor, labels: Tensor, dice: bool, class_weights: Tensor | None = None) -> Tensor:
    counted = labels != IGNORE
    known = labels * counted
    if logits.shape[1] == 1:
        weights = counted if class_weights is None else class_weights[known] * counted
        terms = functional.binary_cross_entropy_with_logits(logits[:, 0], known.to(logits.dtype), reduction="none")
        entropy = (terms * weights).sum() / weights.sum()
    else:
        entropy = functional.cross_entropy(logits, labels, class_weights, ignore_index=IGNORE)
    if not dice:
        return entropy
    if logits.shape[1] == 1:
        predicted, truth, axes = logits.sigmoid(), known[:, None], (1, 2, 3)
    else:
        predicted, truth, axes = logits.softmax(1), functional.one_hot(known, logits.shape[1]).movedim(3, 1), (0, 2, 3)
    predicted, truth = predicted * counted[:, None], truth * counted[:, None]
    return entropy + 1 - ((2 * (predicted * truth).sum(axes) + 1) / (predicted.sum(axes) + truth.sum(axes) + 1)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in [("batch-size", 8), ("height", 256), ("width", 256), ("outputs", 1), ("steps", 10)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--encoder", help="a ResNet, under segmentation_models.pytorch's UNet, or a ConvNeXt")
    parser.add_argument("--depth", type=int, default=1, help="above 1, the 3D UNet on volumes of one channel")
    parser.add_argument("--inference", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    args = parser.parse_args()
    torch.set_default_device(args.device)
    torch.backends.cudnn.benchmark = True
    kind = torch.device(args.device).type

    is_3d = args.depth > 1
    model = (UNet3d(args.outputs) if is_3d else network(args.outputs, args.encoder)).train(not args.inference)
    layout = torch.channels_last_3d if is_3d else torch.channels_last
    model.to(memory_format=layout)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    if args.compile:
        model.compile()
    planes = (1, args.depth) if is_3d else (3,)
    images = torch.randn(args.batch_size, *planes, args.height, args.width).contiguous(memory_format=layout)
    labels = torch.randint(max(args.outputs, 2), (args.batch_size, args.depth * args.height, args.width))
    seconds = []
    for _ in range(WARM_UP + args.steps):
        start = time.perf_counter()
        with torch.inference_mode(args.inference), torch.autocast(kind, torch.bfloat16, args.precision == "bf16"):
            logits = model(images).float()
        if not args.inference:
            optimizer.zero_grad()
            torch.autograd.backward(loss(logits, labels, dice=args.outputs == 1 or is_3d))
            optimizer.step()
        if kind == "cuda":
            torch.cuda.synchronize(args.device)
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_reserved(args.device) if kind == "cuda" else None
    facts = {"batch_size": args.batch_size, "precision": args.precision, "compiled": args.compile, "peak_bytes": peak}
    print(json.dumps({**facts, "step_seconds": statistics.median(seconds[WARM_UP:]), "version": torch.__version__}))


if __name__ == "__main__":
    main()
