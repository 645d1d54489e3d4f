"""One camera's transform from the matches of many frames, and the frames that need one of their own."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from ..data.cameras.calibration import Size, same_aspect, scaling
from ..data.cameras.rig import Fit
from ..data.cameras.warping import transformed
from .edges import CLEAR, PATCHES, correction
from .pairs import Pair
from .views import Correspondences

AGREEING, INLIER = 1 / 2, 1 / 4  # in patches
BETTER = 1.25  # by this factor, edges must favour a frame's own transform
WORTHWHILE, ROUNDS = 1.01, 3
RIGID_SHARE, PARALLAX_SHARE, SLIPPING_SHARE = 0.6, 0.1, 0.05

type Match = tuple[Pair, Correspondences]


@dataclass(frozen=True)
class Consensus:
    """`homography` is for frames of these `sizes`: the first camera's, and this one's."""

    homography: np.ndarray
    sizes: tuple[Size, Size]
    is_rigid: bool = True
    strays: int = 0  # of the frames that it was fitted to, those that contradict it
    slips: bool = False  # frames stray so often that one with no sign of lining up may well be a stray too

    @classmethod
    def of(cls, matches: list[Match], sizes: tuple[Size, Size]) -> Self:
        """From the largest group of frames that agree. At least one of `matches` has a homography."""
        matched = [match for match in matches if match[1].homography is not None]

        def resizings(pair: Pair) -> list[np.ndarray]:
            return list(map(scaling, pair.sizes, sizes, strict=True))

        def group(candidate: Consensus) -> list[Match]:
            return [(pair, found) for pair, found in matched if candidate.is_near(pair, found)]

        owns = (
            cls(first @ found.homography @ np.linalg.inv(second), sizes)
            for pair, found in matched
            for first, second in [resizings(pair)]
        )
        best = max(owns, key=lambda own: len(group(own)))
        for _ in range(2):
            points = [
                (transformed(second, found.points[:, 0]), transformed(first, found.points[:, 1]))
                for pair, found in group(best) or matched
                for first, second in [resizings(pair)]
            ]
            ours, theirs = map(np.concatenate, zip(*points, strict=True))
            pooled = cv2.findHomography(ours, theirs, cv2.USAC_MAGSAC, INLIER * min(sizes[0]) / PATCHES)[0]
            best = best if pooled is None else cls(pooled, sizes)
        # Views that are registered already stay exactly as they are, and exact points are not overruled.
        pairs, plain = [pair for pair, _ in matches], cls(scaling(sizes[1], sizes[0]), sizes)
        if (polished := best.polished(pairs)).agreement(pairs) > WORTHWHILE * best.agreement(pairs):
            best = polished
        if WORTHWHILE * plain.agreement(pairs) > max(CLEAR, best.agreement(pairs)):
            best = plain
        is_shared = sum(best.suits(*match) for match in matches) >= min(2, len(matches))  # one frame agrees with itself
        is_rigid = is_shared and sum(best.suits(*match) for match in matched) >= RIGID_SHARE * len(matched)
        strays = sum(best.is_contradicted(*match) for match in matched)
        return replace(best, is_rigid=is_rigid, strays=strays, slips=strays > SLIPPING_SHARE * len(matched))

    def polished(self, pairs: list[Pair]) -> Self:
        """Moved to where the edges of all frames line up best, those that could not be matched too."""
        small = Counter(pair.small for pair in pairs).most_common(1)[0][0]
        alike, to_small, best = [pair for pair in pairs if pair.small == small], scaling(self.sizes[0], small), self
        for _ in range(ROUNDS):
            step = correction([pair.fields(best.stretched(pair)) for pair in alike])
            best = replace(best, homography=np.linalg.inv(to_small) @ step @ to_small @ best.homography)
        return best if best.agreement(pairs) > CLEAR / 2 else self

    def agreement(self, pairs: list[Pair]) -> float:
        return float(np.mean([pair.agreement(self.stretched(pair)) for pair in pairs]))

    def stretched(self, pair: Pair) -> np.ndarray:
        return scaling(self.sizes[0], pair.sizes[0]) @ self.homography @ scaling(pair.sizes[1], self.sizes[1])

    def has_shape_of(self, pair: Pair) -> bool:
        return all(map(same_aspect, self.sizes, pair.sizes, strict=True))

    def is_near(self, pair: Pair, found: Correspondences) -> bool:
        return found.homography is not None and pair.distance(found.homography, self.stretched(pair)) < AGREEING

    def suits(self, pair: Pair, found: Correspondences) -> bool:
        """The frame's own match is near, or its edges say that the match is the one at fault."""
        own = 0 if found.homography is None else pair.agreement(found.homography)
        return self.is_near(pair, found) or pair.agreement(self.stretched(pair)) > max(CLEAR, own / BETTER)

    def is_contradicted(self, pair: Pair, found: Correspondences) -> bool:
        own = found.homography
        return own is not None and pair.agreement(own) > CLEAR and not self.suits(pair, found)

    def choose(self, pair: Pair, found: Correspondences) -> np.ndarray | None:
        """The transform for one frame. A rigid rig's is more exact than a frame's own, so it needs refuting."""
        is_turned = any((a[0] > a[1]) != (b[0] > b[1]) for a, b in zip(self.sizes, pair.sizes, strict=True))
        is_doubtful = self.slips and found.homography is None and not self.suits(pair, found)
        if self.is_rigid and not (is_turned or is_doubtful or self.is_contradicted(pair, found)):
            return self.stretched(pair)
        return found.homography

    def has_strays(self, matches: list[Match], tolerated_share: float) -> bool:
        """Whether every frame must be looked at. `matches` are those that it was fitted to."""
        has_one_shape = all(self.has_shape_of(pair) for pair, _ in matches)
        return not (self.is_rigid and has_one_shape) or self.strays > tolerated_share * len(matches)

    def fit(self, matches: list[Match], per_frame: bool) -> Fit:
        """`matches` holds the frames that could not be matched too."""
        errors, misfits = [], []
        for pair, found in (matched := [match for match in matches if match[1].homography is not None]):
            chosen = self.choose(pair, found) if per_frame else self.stretched(pair)
            assert chosen is not None
            errors += np.linalg.norm(transformed(chosen, found.points[:, 0]) - found.points[:, 1], axis=1).tolist()
            misfits += pair.misfits(chosen)
        return Fit(
            error=round(float(np.median(errors)), 2),
            tried=len(matches),
            matched=len(matched),
            agreeing=sum(self.suits(*match) for match in matched),
            parallax=sum(misfits) > max(2, PARALLAX_SHARE * len(misfits)),
        )
