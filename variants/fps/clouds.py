"""Point clouds to check and tune on. Each maker takes (batch, points, dims) and uses torch's default device."""

import math
from typing import Any

SCAN_LINES = 32
SENSOR_HEIGHT = 1.8


def normal(batch: int, points: int, dims: int) -> Any:
    import torch

    return torch.randn(batch, points, dims, dtype=torch.float64)


def surface(batch: int, points: int, dims: int) -> Any:
    """A dented sphere."""
    directions = normal(batch, points, dims)
    directions /= directions.norm(dim=-1, keepdim=True)
    return directions * (1 + 0.2 * (5 * directions[..., :1]).sin())


def lidar(batch: int, points: int, dims: int) -> Any:
    """A spinning sensor's view of the ground and of walls, in scan order: dense nearby and sparse far away."""
    import torch

    turns = torch.arange(points) * (SCAN_LINES / points)
    azimuth, elevation = 2 * math.pi * turns, -0.4 + 0.45 * turns.floor() / SCAN_LINES
    to_ground = SENSOR_HEIGHT / (-elevation.sin()).clamp(min=1e-3)
    to_wall = 25 + 15 * (5 * azimuth + 2 * math.pi * torch.rand(batch, 1)).sin()
    ranges = torch.minimum(to_ground, to_wall) + 0.02 * torch.randn(batch, points)
    rays = torch.stack([elevation.cos() * azimuth.cos(), elevation.cos() * azimuth.sin(), elevation.sin()], -1)
    features = torch.rand(batch, points, max(dims - 3, 0))
    return torch.cat([ranges[..., None] * rays, features], -1)[..., :dims]


def padded(batch: int, points: int, dims: int) -> Any:
    """From nine tenths of the first cloud to a tenth of the last are zeros, so distinct points may run out."""
    import torch

    kept = points * torch.linspace(0.1, 0.9, batch)
    return normal(batch, points, dims).masked_fill_((torch.arange(points) >= kept[:, None])[..., None], 0)


def grid(batch: int, points: int, dims: int) -> Any:
    """A lattice, full of ties. Every other cloud has a spacing that floats cannot hold, so that rounding decides."""
    import torch

    side = max(2, math.ceil(points ** (1 / dims)))
    place_values = torch.tensor([min(side**axis, points) for axis in range(dims)])
    spacing = torch.where(torch.arange(batch) % 2 == 0, 0.1, 1.0)
    return spacing[:, None, None] * (torch.arange(points)[:, None] // place_values % side)


def damaged(batch: int, points: int, dims: int) -> tuple[Any, Any, Any]:
    """Points, lengths and starts: ragged clouds with repeated points, ties, NaNs and infinities."""
    import torch

    cloud = (normal(batch, points, dims) * 16).round() / 10
    cloud[:, 1::5] = cloud[:, : points - 1 : 5].clone()
    for value in (torch.nan, torch.inf, -torch.inf):
        cloud.masked_fill_(torch.rand(cloud.shape) < 0.01 / dims, value)
    lengths = (points * torch.rand(batch) ** 2).long()
    lengths[0] = points
    return cloud, lengths, (lengths * torch.rand(batch, dtype=torch.float64)).long()


DISTRIBUTIONS = {maker.__name__: maker for maker in (normal, surface, lidar, padded, grid)}
