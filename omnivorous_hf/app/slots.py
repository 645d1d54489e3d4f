"""The inputs of a tab: its examples, and for each view a file, a modality and an encoding.

Gradio's image input would cut 16 bits down to 8, and its file input shows no picture and takes no drop once filled.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr

from ..model.encodings import ENCODINGS
from ..model.errors import InputError
from ..model.modalities import MODALITIES, PHOTO
from .demo import example_name
from .frames import Frame
from .results import STATIC, TEMPLATES, thumbnail

PREVIEW_PIXELS = 200 * 150


class Slots:
    """`examples` have a shot and a modality for each view. `trained` are the modalities that the model knows."""

    def __init__(
        self,
        labels: Sequence[str],
        examples: Mapping[str, list[tuple[str, str]]],
        files: Mapping[str, Path],
        trained: Collection[str],
    ) -> None:
        self.labels, self.files = labels, files
        empty = [{"modality": PHOTO}] * len(labels)
        filled = [
            [{"name": example_name(*view), "modality": view[1]} for view in views] + empty[len(views) :]
            for views in examples.values()
        ]

        def preview(value: dict[str, Any]) -> str:
            with suppress(InputError):  # the tab's answer explains it
                return thumbnail(self._frame(0, value).view, PREVIEW_PIXELS)
            return ""

        self.component = gr.HTML(
            next(iter(filled), empty),
            html_template=TEMPLATES.slots(labels, examples, MODALITIES, trained, ENCODINGS),
            js_on_load=(STATIC / "slots.js").read_text(encoding="utf-8"),
            server_functions=[preview],
            apply_default_css=False,
            examples=filled,
        )

    def frames(self, values: list[dict[str, Any]]) -> list[Frame]:
        """Of the filled slots. Their files start to be read."""
        frames = [self._frame(slot, value) for slot, value in enumerate(values[: len(self.labels)]) if "name" in value]
        for frame in frames:
            frame.read()
        return frames

    def _frame(self, slot: int, value: dict[str, Any]) -> Frame:
        """The browser may name an example or an upload, and no other file of the server's."""
        upload, uploads = Path(value.get("upload", "/")).resolve(), Path(self.component.GRADIO_CACHE).resolve()
        path = upload if uploads in upload.parents else None if "upload" in value else self.files.get(value["name"])
        if not (path and path.is_file()):
            raise InputError(f"{value['name']} is no longer here. Drop it in again.")
        return Frame(
            slot, self.labels[slot], value["name"], str(path), value["modality"], value.get("encoding") or None
        )
