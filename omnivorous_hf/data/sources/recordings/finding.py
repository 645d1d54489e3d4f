"""The recordings among a folder's files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from ....model.errors import InputError
from ....model.files import SUFFIXES
from ....model.modalities import PHOTO, declare_sensor
from ..globs import matches
from ..listing import Listing, refuse_special_file, suffix_of
from ..names import OTHER, Vocabulary, words
from ..paths import Frame, parse_folder
from ..splits import Split, settle, split_in, split_of
from .origins import VIDEO_SUFFIXES, is_bag_file, is_video, split_address

METADATA = "metadata.yaml"
SIDE_FILES = ("-wal", "-journal")  # endings of what a recorder that was killed leaves beside its database
_PART = re.compile(r"(_\d+)?\.(db3|mcap)(\.zstd)?$")

type Take = Path | dict[str, Path]  # a bag, or videos of the same moments by modality


def parts_of(bag: Path) -> list[Path]:
    """A ROS 2 bag is a folder of files. One that is being compressed may be there twice."""
    if not bag.is_dir():
        return [bag]
    names = {name for name in os.listdir(bag) if name[0] != "." and _PART.search(name)}
    parts = [bag / name for name in sorted(names - {f"{name}.zstd" for name in names}, key=words)]
    for part in parts:
        refuse_special_file(part)
    return parts


def is_bag_folder(folder: Path) -> bool:
    """A recorder that was killed leaves no metadata, and its parts are named after their folder."""
    if not (parts := parts_of(folder)) or (folder / METADATA).is_file():
        return bool(parts)
    name = folder.resolve().name
    return all(name in (_PART.sub("", part.name), part.name.partition(".")[0]) for part in parts)


def bags_in(root: Path, files: Listing) -> list[Path]:
    folders = defaultdict(list)
    for parts, name in files:
        if is_bag_file(name):
            folders[root.joinpath(*parts)].append(name)
    bags = []
    for folder, names in folders.items():
        is_one = is_bag_folder(folder)
        loose = {folder / name for name in names} - set(parts_of(folder) if is_one else ())
        bags += [folder] * is_one + [path for path in loose if not path.name.endswith(".orig.bag")]  # `reindex`'s copy
    return sorted(bags, key=lambda bag: words(str(bag)))


def videos_in(root: Path, files: Listing) -> list[Frame]:
    """Their paths are read as those of frames are, so `rgb/1.mp4` goes with `thermal/1.mp4`."""
    videos = [(parts, name) for parts, name in files if is_video(name)]
    frames = parse_folder(root, [(parts, os.path.splitext(name)[0] + ".png") for parts, name in videos])
    views, read = Counter(frame[:2] for frame in frames), Vocabulary().read
    found = []
    for frame, (parts, name) in zip(frames, videos, strict=True):
        # With no partner, `mask_factory.mp4` is no mask.
        is_named = views[frame[:2]] > 1 or frame.is_certain or read(os.path.splitext(name)[0]).is_plain
        found.append(
            frame._replace(path=os.path.join(root, *parts, name), modality=frame.modality if is_named else None)
        )
    return found


def take_at(path: Path, is_addressed: bool = False) -> Take | None:
    """The one recording that is at this path. Frames that were saved into a bag's folder are meant before it."""
    if path.is_dir():
        beside = (name for name in os.listdir(path) if suffix_of(name) in SUFFIXES or (path / name).is_dir())
        return path if is_bag_folder(path) and (is_addressed or len(list(beside)) < 2) else None
    if path.name == METADATA and path.is_file():
        return take_at(path.parent, True)
    if path.is_file() and is_video(path):
        return {videos_in(path.parent, [((), path.name)])[0].modality or PHOTO: path}
    return path if path.is_file() and is_bag_file(path) else None


def is_recording(place: str | os.PathLike) -> bool:
    """Whether this is one recording, or an address in one."""
    path = Path(place).expanduser()
    return (take_at(path) if path.exists() else take_at(Path(split_address(str(path))[0]), True)) is not None


def recordings_in(root: Path, files: Listing) -> tuple[list[Take], list[str | None]]:
    """With their splits. Videos beside bags are mostly previews of them."""
    takes: list[Take] = [*(bags_in(root, files) or _takes_of(videos_in(root, files)))]
    read = Vocabulary(valid_is_split=True).read
    paths = [first_path(take).relative_to(root) for take in takes]
    splits = [split_in(read(part).rest for part in path.parent.parts) for path in paths]
    # Many a bag is called `test`, so their own names count only if one is for training.
    own = [split_of(read(path.stem).rest) for path in paths]
    return takes, settle(own if not any(splits) and any(split and split.name == "train" for split in own) else splits)


def takes_by_globs(globs: Mapping[str, str]) -> tuple[list[Take], list[str | None]]:
    """From a video, or a glob of videos, per modality. With their splits."""
    found: list[tuple[Frame, Split | None]] = []
    for name, pattern in globs.items():
        modality, path = declare_sensor(name).name, Path(pattern).expanduser()
        if not is_video(path):
            raise InputError(
                f"{pattern} is no video. Give a video for every modality or for none; and a bag by its path alone, "
                "with --columns rgb=TOPIC,depth=TOPIC to choose among its topics."
            )
        refuse_special_file(path)
        if path.is_file():
            found.append((Frame("", "", modality, str(path)), None))
        elif videos := list(matches(Path(), path.as_posix(), modality, VIDEO_SUFFIXES)):
            found += videos
        else:
            raise InputError(f"{pattern}: no such video. Check the path.")
    takes, splits = _takes_of(frame for frame, _ in found), {Path(frame.path): split for frame, split in found}
    return [*takes], settle([splits[first_path(take)] for take in takes])


def files_of(take: Take) -> list[Path]:
    """All that is read for it."""
    if not isinstance(take, Path):
        return list(take.values())
    files = [part.with_name(part.name + ending) for part in parts_of(take) for ending in ("", *SIDE_FILES)]
    return [file for file in (*files, take / METADATA) if file.is_file()]


def first_path(take: Take) -> Path:
    return take if isinstance(take, Path) else next(iter(take.values()))


def _takes_of(videos: Iterable[Frame]) -> list[dict[str, Path]]:
    takes: dict[tuple, dict[str, Path]] = defaultdict(dict)
    for video in sorted(videos, key=lambda video: video[:2]):
        if video.modality != OTHER:
            modality, path = video.modality or PHOTO, Path(video.path)
            if (other := takes[video.sequence, video.key, video.split].setdefault(modality, path)) != path:
                raise InputError(f"{other} and {path} are both the {modality} of one take. Give one, as in rgb=a.mp4.")
    return list(takes.values())
