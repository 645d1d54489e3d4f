"""Natural colours: the paper's Algorithm 1, for a batch."""

import torch
from torch import Tensor
from torch.nn import functional as F

LEVELS = 64
WINDOW = 5


def natural_colors(maps: Tensor, photos: Tensor) -> Tensor:
    """Paint maps (batch, height, width) with the mean colour that photos (batch, 3, height, width) have at each level.

    Missing values count as the map's lowest level.
    """
    values = maps.flatten(1).float()
    low = values.nan_to_num(torch.inf).amin(1, keepdim=True)
    high = values.nan_to_num(-torch.inf).amax(1, keepdim=True)
    # Dividing by the range alone keeps the levels the same in any unit.
    level = ((values - low) / (high - low) * LEVELS).nan_to_num(0).long().clamp(0, LEVELS - 1)[:, None]
    colours_and_count = F.pad(photos.flatten(2), (0, 0, 0, 1), value=1.0)
    sums = photos.new_zeros(len(photos), 4, LEVELS).scatter_add_(2, level.expand(-1, 4, -1), colours_and_count)
    sums = F.avg_pool1d(sums, WINDOW, stride=1, padding=WINDOW // 2) * WINDOW
    palette = sums[:, :3] / (sums[:, 3:] + 1e-6)
    return palette.gather(2, level.expand(-1, 3, -1)).view(photos.shape)
