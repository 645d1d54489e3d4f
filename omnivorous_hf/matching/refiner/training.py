"""Training the refiner: InfoNCE over the cells of two crops of a scene, each from another view."""

import math
from collections.abc import Callable, Iterable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...model.transfer import to_device
from ..views import grid_points
from .network import STRIDE, Refiner, fast_products, from_bytes

CROP, QUERIES, BATCH = 128, 256, 8
REACH, DISTORTION, TURN = 9, 0.03, 0.12  # cells, a share and radians

type Pair = tuple[np.ndarray, np.ndarray]  # RGB bytes of two registered views, of one size
type Batch = tuple[Tensor, Tensor, Tensor]


def draw_batch(pairs: Iterable[Pair], random: np.random.Generator) -> Batch:
    """Crops as bytes, two for each pair; some cells of each first crop; and where those lie in the second, in cells."""
    crops, queries, targets = [], [], []
    cells = CROP // STRIDE
    grid = grid_points((cells, cells))
    for pair in pairs:
        size = np.array(pair[0].shape[1::-1])
        zoom, angle = min(math.exp(random.uniform(-0.4, 0.25)), size.min() / CROP), random.normal(0, TURN)
        linear = zoom * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        centre = size / 2 + random.uniform(-0.5, 0.5, 2) * (size - 0.9 * zoom * CROP)
        frames, shift = [], STRIDE * random.uniform(-REACH - 0.5, REACH + 0.5, 2)
        for picture, share in zip(pair[:: random.choice((1, -1))], (-0.5, 0.5), strict=True):
            own = linear @ (np.eye(2) + random.normal(0, DISTORTION, (2, 2)))
            origin = centre + own @ (share * shift - CROP / 2)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            crops.append(cv2.warpAffine(picture, np.c_[own, origin], (CROP, CROP), None, flags, cv2.BORDER_REPLICATE))
            frames.append((own, origin))
        spots = STRIDE * grid @ frames[0][0].T + frames[0][1]
        there = (spots - frames[1][1]) @ np.linalg.inv(frames[1][0]).T / STRIDE
        is_seen = ((there > 0) & (there < cells - 1) & (spots > 0) & (spots < size - 1)).all(1)
        queries.append(chosen := np.argsort(random.random(len(grid)) - is_seen)[:QUERIES])
        targets.append(there[chosen].clip(0, cells - 1))
    pictures, asked, answers = (torch.from_numpy(np.stack(part)) for part in (crops, queries, targets))
    return pictures, asked, answers.float()


def matching_loss(refiner: Refiner, batch: Batch) -> Tensor:
    """Cross-entropy over the second crop's cells. The target is interpolated, which teaches sub-cell places."""
    crops, queries, targets = (to_device(part, refiner.device) for part in batch)
    cells = refiner(from_bytes(crops)).float().permute(0, 2, 3, 1).unflatten(0, (-1, 2))
    asking, offered = cells[:, 0].flatten(1, 2).take_along_dim(queries[..., None], 1), cells[:, 1]
    spots = (2 * targets / (CROP // STRIDE - 1) - 1)[:, None]
    right = F.grid_sample(offered.permute(0, 3, 1, 2), spots, align_corners=True)[:, :, 0].mT
    with fast_products(crops.device):
        logits = asking @ offered.flatten(1, 2).mT
    # Only cells within reach compete, and each of them is as likely a target. Otherwise the network learns to tell
    # a cell's place from the padding, and then holds on to whatever homography it is given.
    line = torch.arange(CROP // STRIDE, device=crops.device)
    rows, columns = ((line - at[..., None]).abs() > REACH for at in (queries // len(line), queries % len(line)))
    is_far = (rows[..., None] | columns[..., None, :]).flatten(2)
    is_fair = ((targets - torch.stack([queries % len(line), queries // len(line)], 2)).abs() < REACH + 0.5).all(2)
    losses = logits.float().masked_fill(is_far, -torch.inf).logsumexp(2) - (asking * right).sum(2)
    return (losses * is_fair).sum() / is_fair.sum().clamp(min=1)


def fit(refiner: Refiner, draw: Callable[[], Batch], progress: Iterable[float], rate: float) -> Iterable[Tensor]:
    """A step of Muon for each share of the run that `progress` yields. Yields the losses."""
    kernels = [weight for weight in refiner.parameters() if weight.ndim > 1]
    matrices = [kernel.detach().flatten(1) for kernel in kernels]  # Muon takes only matrices; these share the memory
    optimizers = (
        torch.optim.Muon(matrices, rate, weight_decay=0.03, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([weight for weight in refiner.parameters() if weight.ndim == 1], rate),
    )
    for done in progress:
        refiner.zero_grad()
        (loss := matching_loss(refiner, draw())).backward()
        for matrix, kernel in zip(matrices, kernels, strict=True):
            matrix.grad = None if kernel.grad is None else kernel.grad.flatten(1)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate * min(0.1 + 30 * done, 1 - done)
            optimizer.step()
        yield loss.detach()
