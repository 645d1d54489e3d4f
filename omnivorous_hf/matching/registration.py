"""Fitting a rig to a source's scenes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from ..data.cameras.applying import frame_name
from ..data.cameras.calibration import Camera, Size, as_matrix, same_aspect, scaling
from ..data.cameras.calibration_files import read_calibration
from ..data.cameras.rig import FrameTransform, Rig, frame_key
from ..data.cameras.warping import Box, Placement, size_of
from ..data.scenes import Row, Scenes, is_smooth, read_upright
from ..data.skips import SkippedScenes
from ..model.errors import InputError
from ..model.reading import channels_first
from .consensus import Consensus, Match
from .edges import SIGNIFICANT, best_zoom, edge_field, lines_up, thumbnail_size
from .matcher import Matcher
from .pairs import Pair
from .views import Correspondences

DRAWN = ("seg", "normals", "nocs")  # usually made from a camera's frames, and then moved exactly as those are
FEWEST_MATCHED = 0.1  # of the frames; fewer may be chance
MANY_SCENES, STRAY_SHARE = 1000, 0.05  # in so many, so few strays do not repay looking at every frame


@dataclass
class Registration:
    """`parts` are a source's splits. The rig is fitted to the first, and holds for all."""

    matcher: Matcher
    parts: list[Scenes]
    calibration: Mapping[str, Path]
    max_scenes: int
    per_frame: bool
    _lenses: dict[str, Camera] = field(default_factory=dict)
    _found: dict[str, Correspondences] = field(default_factory=dict)

    def fit(self) -> Rig:
        scenes = self.parts[0]
        reference, *others = scenes.modalities
        follows = self._find_followers([name for name in others if name in DRAWN])
        cameras = [name for name in others if name not in follows]
        matches, seen = dict[str, list[Match]]({name: [] for name in cameras}), defaultdict[str, Counter](Counter)
        for row, views in self._read(scenes, self.max_scenes, "Matching"):
            for name, values in views.items():
                seen[name][values.shape[2], values.shape[1]] += 1
            for name in (name for name in cameras if views.keys() >= {reference, name}):
                matches[name].append((Pair.of(views, reference, name), self._match(row, views, name)))
        sizes = {name: counts.most_common(1)[0][0] for name, counts in seen.items()}
        fitted = {name: self._consensus(name, matches[name], sizes) for name in cameras}
        share = STRAY_SHARE * (sum(part.count or math.inf for part in self.parts) > MANY_SCENES)
        loose = {name: one for name, one in fitted.items() if self.per_frame or one.has_strays(matches[name], share)}

        homographies = {reference: np.eye(3)} | {name: fitted[name].homography for name in cameras}
        for name, camera in follows.items():
            homographies[name] = homographies[camera] @ scaling(sizes[name], sizes[camera])
        moving = [name for name in cameras if not fitted[name].is_rigid]
        return Rig(
            reference=reference,
            homographies={name: as_matrix(homographies[name] / homographies[name][2, 2]) for name in others},
            sizes=sizes,
            lenses=self._lenses | {name: self._lenses[of] for name, of in follows.items() if of in self._lenses},
            fits={name: fitted[name].fit(matches[name], name in loose) for name in cameras},
            follows=follows,
            frames=self._fit_each_frame(loose, follows) if loose else {},
            moving=[name for name in others if follows.get(name, name) in moving],
        )

    def _read(
        self, scenes: Scenes, limit: int | None, job: str, undistort: bool = True
    ) -> Iterator[tuple[Row, dict[str, Tensor]]]:
        total, skips = scenes.count and min(scenes.count, limit or scenes.count), SkippedScenes(scenes.count)
        for number, scene in enumerate(tqdm(scenes.spread(limit), job, total, False, unit="scene", disable=None)):
            try:
                row = scenes.fetch(scene)
                names = scenes.present(row)
                views = dict(zip(names, read_upright([scenes.stored_view(row, name) for name in names]), strict=True))
            except InputError as error:
                skips.record(1, {str(number): str(error)})
                continue
            skips.record(1, {})
            for name in views.keys() & self.calibration.keys() if undistort else ():
                views[name] = self._undistorted(views[name], name)
            yield row, {name: channels_first(values) for name, values in views.items()}

    def _undistorted(self, values: np.ndarray, modality: str) -> np.ndarray:
        path, size = self.calibration[modality], size_of(values)
        lens = self._lenses.get(modality) or self._lenses.setdefault(modality, read_calibration(path, size))
        if not same_aspect(size, lens.size):
            raise InputError(
                f"{path} is for {lens.size[0]} x {lens.size[1]}, and the {modality} has frames of {size[0]} x "
                f"{size[1]}. Give that camera's calibration, for the mode that it recorded in."
            )
        return Placement(size, lens=lens.resized(size)).warp(values, Box(0, 0, *size), is_smooth(modality))

    def _match(self, row: Row, views: dict[str, Tensor], camera: str) -> Correspondences:
        reference = self.parts[0].modalities[0]
        if (key := frame_key(row[reference]) + frame_key(row[camera]) + camera) in self._found:
            return self._found[key]
        found = self.matcher.match_values(views[camera], views[reference], (camera, reference))
        if len(self._found) < self.max_scenes * len(views):  # the sample, which the pass over all frames meets again
            self._found[key] = found
        return found

    def _consensus(self, camera: str, matches: list[Match], sizes: dict[str, Size]) -> Consensus:
        scenes, matched = self.parts[0], [match for match in matches if match[1].homography is not None]
        if len(matched) <= FEWEST_MATCHED * len(matches):
            reason = next((f" ({found.reason})" for _, found in matches if found.homography is None), "")
            raise InputError(
                f"{scenes.name}: {len(matched)} of {len(matches)} {camera} frames could be matched to their "
                f"{scenes.modalities[0]}{reason}. Check the pairs with `omnivorous inspect`, try a model that was "
                f"trained on this sensor, or leave it out with --modalities."
            )
        return Consensus.of(matches, (sizes[scenes.modalities[0]], sizes[camera]))

    def _find_followers(self, drawn: list[str]) -> dict[str, str]:
        """For each of these views, the camera whose frames it lines up with as they are stored."""
        scenes, fields, size = self.parts[0], defaultdict(list), None
        cameras = [name for name in scenes.modalities if name not in drawn]
        for _, views in self._read(scenes, self.max_scenes, "Reading", undistort=False) if drawn else ():
            for name, camera in ((a, b) for a in drawn for b in cameras if views.keys() >= {a, b}):
                size = size or thumbnail_size(views[camera])
                if same_aspect(*(pair := Pair.of(views, camera, name, size)).sizes):
                    fields[name, camera].append((edge_field(pair.thumbnails[0]), edge_field(pair.thumbnails[1])))
        strengths = {}
        for names, found in fields.items():
            peak, unmoved = best_zoom(found)
            if lines_up(found) or unmoved >= max(SIGNIFICANT, peak.strength):
                strengths[names] = unmoved
        return dict(sorted(strengths, key=strengths.__getitem__))

    def _fit_each_frame(
        self, cameras: dict[str, Consensus], follows: dict[str, str]
    ) -> dict[str, dict[str, FrameTransform]]:
        """Of a rigid rig, only the frames for which its one transform does not hold."""
        reference, frames = self.parts[0].modalities[0], defaultdict[str, dict](dict)
        for row, views in (read for part in self.parts for read in self._read(part, None, "Registering")):
            for camera in cameras.keys() & views.keys():
                consensus, own = cameras[camera], None
                if reference in views:
                    pair = Pair.of(views, reference, camera)
                    common = consensus.stretched(pair)
                    is_settled = consensus.is_rigid and lines_up([pair.fields(common)])
                    own = common if is_settled else consensus.choose(pair, self._match(row, views, camera))
                    is_usual = own is not None and consensus.has_shape_of(pair) and np.array_equal(own, common)
                if consensus.is_rigid and (reference not in views or is_usual):
                    continue
                for name in (name for name in views if follows.get(name, name) == camera):
                    resizing = scaling(*((views[view].shape[2], views[view].shape[1]) for view in (name, camera)))
                    frames[name][frame_key(row[name])] = FrameTransform(
                        name=Path(frame_name(row[name])).name,
                        homography=None if own is None else as_matrix(own @ resizing),
                    )
        return frames
