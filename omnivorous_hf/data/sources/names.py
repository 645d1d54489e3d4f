"""What one name, of a folder, a file or a column, says about the view that it holds."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

from ...model.modalities import MODALITIES, PHOTO

OTHER = "other"  # a map that is no modality, such as confidence or optical flow
OTHER_WORDS = {"confidence", "confidences", "conf", "uncertainty", "validity", "invalid", "visib", "flow", "flows"}
OTHER_WORDS |= {"pose", "poses", "intrinsic", "intrinsics", "extrinsic", "extrinsics", "albedo"}
MAIN_CAMERAS = {"left", "front"}
SIDE_CAMERAS = {"wrist", "hand", "gripper", "eye", "right", "rear", "back", "side", "top", "overhead", "head"}

_WORD = re.compile(r"(\d+)(\.\d+)?|([^\W\d_]+)")
_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}  # how Python holds the bytes of a name that is not UTF-8
_SYNONYMS = {
    **dict.fromkeys(("vi", "visual"), PHOTO),
    **dict.fromkeys(("tir", "therm", "previewdata"), "thermal"),  # the last is FLIR's
    **dict.fromkeys(("semseg", "gtfine", "gtcoarse", "classgt", "instancegt", "stuffthingmaps"), "seg"),
}
# Beside a modality's word, these say which version of the view a file is. Of two versions, the higher rank is read.
_RANKS = {
    **dict.fromkeys(("map", "maps", "data", "frame", "frames", "file", "files", "path", "name", "id", "ids"), 0),
    **dict.fromkeys(("png", "jpg", "jpeg", "npy", "exr", "tif", "tiff", "eightbit", "lowres", "proj", "rect"), 0),
    **dict.fromkeys(("class", "gt", "groundtruth"), 0),
    **dict.fromkeys(("aligned", "registered", "filt", "widebit", "highres"), 1),
    **dict.fromkeys(("raw", "bfx", "filled", "inpainted", "vga", "trainids", "panoptic", "gtcoarse"), -1),
    **dict.fromkeys(("instance", "instances", "instancegt", "object", "velodyne"), -3),
    **dict.fromkeys(("preview", "annotated", "viz", "colormap", "colormaps", "colored", "coloured", "colorized"), -9),
}
_PLAIN = OTHER_WORDS | MAIN_CAMERAS | SIDE_CAMERAS | _RANKS.keys() | {"forward", "backward", "scene"}
_QUALIFYING_FOLDERS = {"data", "gt", "groundtruth", "raw", "velodyne", "aligned", "registered", "preview", "viz"}
_PAINTED = {"color", "colors", "colour", "colours", "rgb", "vis", "visual"}  # after a map's word, as in depth_vis
_RESPELLINGS = {
    r"leftimg8bit": "rgb",  # Cityscapes' maps are of the left camera
    r"(lowres|vga)_wide": r"\1_rgb",  # ARKitScenes
    r"(?<=depth)[_ -]to[_ -](colou?r|rgb)": "_aligned",
    r"(?<!\d)8[_ -]?bits?": "_eightbit_",
    r"(?<!\d)(1[246]|32)[_ -]?bits?": "_widebit_",
    r"^(dji_.*)_t$": r"\1_thermal",
    r"^(train|test|val)([ab])$": r"\1_\2",
    r"ground[_ -]truth": "groundtruth",
}


class Name(NamedTuple):
    view: tuple[str, ...]  # the words that name the view
    rest: tuple[str, ...]  # the others, which tell sequences, frames or cameras apart
    modality: str | None

    @property
    def is_plain(self) -> bool:
        """It names a view and at most a camera, as `left_depth` does and `mask_factory` does not."""
        numbers = self.modality != OTHER or bool(self.view)  # `pose_1` is a sequence
        return self.modality is not None and all(w in _PLAIN or (numbers and w[0].isdigit()) for w in self.rest)

    @property
    def is_qualifier(self) -> bool:
        return self.modality is None and bool(self.rest) and _QUALIFYING_FOLDERS.issuperset(self.rest)


def words(name: str) -> tuple[str, ...]:
    """Words and numbers, the same whatever the letter case, separators, padding or Unicode form.

    Numbers are padded alike, so that they sort by value.
    """
    plain = name if name.isascii() else unicodedata.normalize("NFKC", name.translate(_LATIN_1))
    return tuple(
        [word or whole.lstrip("0").zfill(20) + fraction for whole, fraction, word in _WORD.findall(plain.casefold())]
    )


class Vocabulary:
    """Reads names. Make one per job, as a modality may be registered at any time."""

    def __init__(self, valid_is_split: bool = False) -> None:
        self.modalities = _SYNONYMS | {name: entry.name for entry in MODALITIES.values() for name in entry.names}
        self.modalities |= {name: name for name in MODALITIES}
        # A sensor such as `t1` or `near_ir` is respelt as one word.
        self.respellings = dict(_RESPELLINGS)
        for name in sorted((name for name in MODALITIES if not name.isalpha()), key=len, reverse=True):
            self.modalities[word := re.sub(r"[^a-z]", lambda found: chr(0x4E00 + ord(found[0])), name)] = name
            self.respellings[rf"(?<![a-z]){re.sub('[_-]', '[_ -]', name)}(?![a-z0-9])"] = f"_{word}_"
        self.needs_respelling = re.compile("|".join(self.respellings))
        self.view_words = self.modalities.keys() | _RANKS.keys()
        self.valid_is_split = valid_is_split
        self._parts = cache(self._split_compound)
        self._shape = cache(self._find_view)
        self.read = lru_cache(4096)(self._read)

    def modality_in(self, named: Collection[str]) -> str | None:
        """`depth_image` is depth, as a word for photos yields to any other. `depth_mask` marks valid depth."""
        kinds = [self.modalities[word] for word in named if word in self.modalities]
        measured = [kind for kind in kinds if kind in ("depth", "disparity", "normals")]
        maps = [kind for kind in kinds if kind != PHOTO]
        marks_validity = (measured and {"mask", "masks"} & {*named}) or (maps and "valid" in named)
        if marks_validity or OTHER_WORDS & ({*named} - self.modalities.keys()):
            return OTHER
        return next(reversed(measured or maps or kinds), None)

    def rank(self, view: Iterable[str]) -> int:
        named = list(view)
        after_map = named[next((i for i, w in enumerate(named) if self.modalities.get(w, PHOTO) != PHOTO), 99) :]
        return sum(_RANKS.get(word, 0) for word in {*named}) + _RANKS["preview"] * bool(_PAINTED & {*after_map})

    def _read(self, name: str) -> Name:
        if self.needs_respelling.search(name := name.lower()):
            for pattern, spelling in self.respellings.items():
                name = re.sub(pattern, spelling, name)
        found = [part for word in words(name) for part in (self._parts(word) if word[0] > "9" else (word,))]
        view, kept, modality = self._shape(tuple([word if word[0] > "9" else "" for word in found]))
        return Name(view, tuple([found[place] for place in kept]), modality)

    def _find_view(self, found: tuple[str, ...]) -> tuple[tuple[str, ...], list[int], str | None]:
        """A qualifier counts only in a run with a modality's word: `depth_raw_1`, but not `raw_1_depth`."""
        related = self.view_words | OTHER_WORDS | (set() if self.valid_is_split else {"valid"})
        view: list[str] = []
        kept: list[int] = []
        for _, group in groupby(range(len(found)), lambda place: found[place] in related):
            run = {place: found[place] for place in group}
            if self.modalities.keys() & run.values():
                view += run.values()
            else:
                kept += run
        return tuple(view), kept, self.modality_in(view or [word for word in found if word in OTHER_WORDS])

    def _split_compound(self, word: str) -> tuple[str, ...]:
        """`jpegimages` is two words, as both are known."""
        known = self.view_words | _PLAIN | {"train", "test", "val", "tr", "ts"}

        def cuts(text: str, most: int) -> tuple[str, ...] | None:
            if text in known:
                return (text,)
            for end in range(len(text) - 2, 1, -1) if most > 1 else ():
                if text[:end] in known and (tail := cuts(text[end:], most - 1)):
                    return text[:end], *tail
            return None

        parts = cuts(word, 3) or (word,)
        return parts if any(part in OTHER_WORDS or part in self.modalities for part in parts) else (word,)


def same_camera(one: Iterable[str], other: Iterable[str]) -> bool:
    """Whether two views with these further words in their names may be registered: `image` and `wrist_depth` not."""
    extras = [{*one} - {*other}, {*other} - {*one}]
    named = [any(word in MAIN_CAMERAS or word[0].isdigit() for word in extra) for extra in extras]
    return not all(named) and not SIDE_CAMERAS & (extras[0] | extras[1])
