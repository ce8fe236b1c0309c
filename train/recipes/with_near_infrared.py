"""The tiles that the shipped `sentinel-2` learns from: python with_near_infrared.py EUROSAT_RGB EUROSAT_MS OUT

Few tiles of EUROSAT_MS are needed. A small network learns from them what near-infrared goes with a picture, and
draws it for the RGB tiles, with as much error as real tiles show. Only tiles of the train split teach it. It is told
which tiles are water and no more, since a model would read the class from how the band was drawn.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import rasterio
import rasterio.errors
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

BLUE_GREEN_RED_NIR, BANDS = [1, 2, 3, 7], 13
WHITE = 2750  # What 255 stands for in the RGB tiles.
RIVER, SEA, FARMLAND = 8, 9, (0, 5, 6)
SHARE_PLOUGHED = 0.3
TILES = {"train": 16_200, "val": 2000}
COPIES_OF_A_REAL_TILE = 6


def with_class(colours: Tensor, labels: Tensor) -> Tensor:
    planes = F.one_hot(labels, 10)[:, [RIVER, SEA], None, None].expand(-1, -1, *colours.shape[2:])
    detail = colours - colours.mean((2, 3), keepdim=True)
    return torch.cat([colours.clamp(max=WHITE) / 500 - 2, detail.clamp(-1500, 1500) / 300, planes], 1)


def learn_near_infrared(tiles: Tensor, labels: Tensor) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(8, 24, 1), nn.ReLU()]
    for dilation in (1, 3):
        layers += [nn.Conv2d(24, 24, 3, padding="same", dilation=dilation, padding_mode="replicate"), nn.ReLU()]
    network, steps = nn.Sequential(*layers, nn.Conv2d(24, 1, 1)), 1200
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        rows, (top, left) = torch.randint(len(tiles), (16,)), torch.randint(41, (2,))
        inputs = with_class(tiles[rows, :3], labels[rows])[..., top : top + 24, left : left + 24]
        truth = (tiles[rows, 3:, top : top + 24, left : left + 24] / 2000).log()
        optimizer.zero_grad()
        F.l1_loss(network(inputs), truth).backward()
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False)


def drawn(colours: Tensor, label: int, network: nn.Module) -> Tensor:
    """The four bands of one tile. The error has a part for the tile, one for each field, and one for each pixel."""
    logarithm = network(with_class(colours[None], torch.tensor([label])))[0]
    detail = F.avg_pool2d(colours - colours.mean((1, 2), keepdim=True), 3, 1, 1, count_include_pad=False)
    by_field = (torch.randn(3, 1, 1) * detail / (detail.std() + 60)).sum(0).tanh()
    grain = F.interpolate(torch.randn(1, 1, 32, 32), 64, mode="bicubic")[0] * torch.rand(1)
    near_infrared = 2000 * (logarithm + 0.15 * torch.randn(1) + 0.12 * by_field + 0.04 * grain).exp()
    if label in FARMLAND and torch.rand(1) < SHARE_PLOUGHED:
        colours, near_infrared = with_dark_soil(colours, near_infrared)
    clipped = ((colours.mean(0) / WHITE - 0.9) * 10).clamp(0, 1)  # What the picture shows as white was brighter.
    edges = (colours - F.avg_pool2d(colours, 3, 1, 1, count_include_pad=False)).abs().mean(0)
    lost_to_jpeg = torch.randn(3, 64, 64) * (4 + 0.6 * edges) * torch.rand(1)
    return torch.cat([colours + lost_to_jpeg, near_infrared]) * (1 + clipped * 0.6 * torch.rand(1))


def with_dark_soil(colours: Tensor, near_infrared: Tensor) -> tuple[Tensor, Tensor]:
    """The reddest fields as wet ploughed soil, which EuroSAT's summer hardly has. A model would take it for water."""
    redness = F.avg_pool2d(colours[2:] - colours[1:2], 3, 1, 1, count_include_pad=False)
    is_soil = ((redness - redness.quantile(0.4 + 0.5 * torch.rand(()))) / 15).sigmoid()
    haze, kept = 0.9 * colours.amin((1, 2), keepdim=True), 0.15 + 0.6 * torch.rand(1)
    soil = haze + (colours - haze) * kept
    soil_in_infrared = soil[2:] * (1.3 + 0.7 * torch.rand(1))
    return colours.lerp(soil, is_soil), near_infrared.lerp(soil_in_infrared.minimum(near_infrared), is_soil)


def write(path: Path, tile: Tensor) -> None:
    """In the layout of EuroSAT's own GeoTIFFs, so that the model takes those with no options."""
    values = np.zeros((BANDS, 64, 64), np.uint16)
    values[BLUE_GREEN_RED_NIR] = tile.clamp(1, 20_000).numpy()
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", 64, 64, BANDS, dtype="uint16", interleave="band", sparse_ok=True) as file:
        file.write(values)


def main(rgb: Path, multispectral: Path, out: Path) -> None:
    torch.manual_seed(0)
    classes = sorted(path.name for path in (rgb / "train").iterdir())
    real = {path.stem: path for path in sorted(multispectral.glob("*/*.tif"))}
    known = [path for name, path in real.items() if (rgb / "train" / path.parent.name / f"{name}.jpg").exists()]
    tiles = torch.tensor(np.array([rasterio.open(path).read()[BLUE_GREEN_RED_NIR] for path in known], np.float32))
    network = learn_near_infrared(tiles, torch.tensor([classes.index(path.parent.name) for path in known]))
    for path, tile in zip(known, tiles, strict=True):
        for copy in range(COPIES_OF_A_REAL_TILE):
            write(out / "train" / path.parent.name / f"{path.stem}-{copy}.tif", tile)
    for split, count in TILES.items():
        pictures = [path for path in sorted((rgb / split).glob("*/*.jpg")) if path.stem not in real]
        for place in torch.randperm(len(pictures))[:count].tolist():
            path, label = pictures[place], pictures[place].parent.name
            colours = torch.tensor(np.array(Image.open(path))).permute(2, 0, 1).flip(0) * (WHITE / 255)
            write(out / split / label / f"{path.stem}.tif", drawn(colours, classes.index(label), network))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        main(*map(Path, sys.argv[1:]))
