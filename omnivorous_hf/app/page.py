"""The Gradio page. Each tab answers whenever its inputs change."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import gradio as gr

from ..checkpoints.matchers import load_matcher
from ..data.sources.frames import find_frames
from ..heads.predicting import Predictor
from ..indexing.encoder import Encoder
from ..indexing.index import Index, spec_of
from ..matching.matcher import Matcher
from ..matching.views import View
from ..model.errors import InputError
from ..model.modalities import MODALITIES
from ..model.provenance import knows_modality, trained_modalities
from ..utils.devices import Device, get_device
from . import demo, results
from .explorer import Explorer
from .frames import Frame, Problem
from .results import STATIC, TEMPLATES
from .slots import Slots

HITS = 8
INTRODUCTION = """<h1>Omnivorous DINOv2</h1>
<p>One model for photos, depth, masks and thermal frames. Try the generated examples, or drop in files as your sensor
wrote them.</p>"""

type Answer = Callable[..., Iterator[str]]  # from the filled slots, and any further inputs
type MakeSlots = Callable[..., Slots]


def build_app(
    model: str | PathLike | None = None,
    *,
    index: str | PathLike | None = None,
    heads: Sequence[str | PathLike] = (),
    teacher: str | None = None,
    precision: str = "auto",
    device: Device = None,
) -> gr.Blocks:
    """`index` is from `embed` and `heads` are from `probe`; without them, it makes its own of generated scenes.

    Without a `model`, it takes the index's, or else the ready one.
    """
    device, gallery = get_device(device), None if index is None else Index.load(index)
    predictors = {
        f"{n}: {Path(head).resolve().name}": Predictor(head, precision, device) for n, head in enumerate(heads, 1)
    }
    if gallery:
        encoder = gallery.encoder(model, precision, device)
        model = model or "@".join(filter(None, (gallery.maker.model, gallery.maker.revision)))
    else:
        encoder = Encoder(model := model or demo.ready_model(device), precision=precision, device=device)
    explorer = Explorer(model, teacher, precision, device)
    made_for = model, spec_of(encoder).digest, precision, device
    known = trained_modalities(explorer.model)
    trained = [name for name in MODALITIES if known is None or knows_modality(known, name)]
    slots = partial(Slots, files=demo.example_files(), trained=trained)
    with gr.Blocks(title="Omnivorous DINOv2", analytics_enabled=False, delete_cache=(600, 3600)) as app:
        _text(INTRODUCTION)
        with gr.Tab("Compare", elem_id="compare"):
            _compare_tab(slots, explorer)
        with gr.Tab("Match", elem_id="match"):
            _match_tab(slots, load_matcher(model, precision=precision, device=device))
        with gr.Tab("Search", elem_id="search"):
            _search_tab(slots, gallery or demo.generated_index(*made_for), encoder, is_generated=not gallery)
        with gr.Tab("Heads", elem_id="heads"):
            _heads_tab(slots, predictors, cache(lambda: Predictor(demo.generated_head(*made_for), precision, device)))
    return app


def launch(app: gr.Blocks, **settings: Any) -> None:
    # With the system's fonts, the page asks no other server for anything.
    theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"])
    style = f"<style>{(STATIC / 'page.css').read_text(encoding='utf-8')}</style>"
    app.launch(theme=theme, head=style, max_file_size="400mb", footer_links=[], ssr_mode=False, **settings)


def _text(html: str, **settings: Any) -> gr.HTML:
    return gr.HTML(html, apply_default_css=False, **{"elem_classes": "ours", "js_on_load": None} | settings)


def _connect(name: str, slots: Slots, answer: Answer, *others: gr.Radio) -> gr.HTML:
    """Gives the place of the answers, where an error takes the place of the last one."""
    script = (STATIC / "result.js").read_text(encoding="utf-8")
    result = _text("", elem_classes=["ours", "answer"], js_on_load=script, min_height=200)

    def respond(values: list[dict[str, Any]], *choices: str) -> Iterator[str]:
        frames: list[Frame] = []
        try:
            frames = slots.frames(values)
            yield from answer(frames, *choices) if frames else [TEMPLATES.hint("Drop in a file.")]
        except InputError as error:
            yield TEMPLATES.problem(Problem.of(error, frames))

    inputs = [slots.component, *others]
    triggers = [slots.component.input, *(other.change for other in others)]
    answering = gr.on(triggers, respond, inputs, result, api_name=name, trigger_mode="always_last", concurrency_id=name)
    answering.failure(lambda: "", outputs=result, api_visibility="private")
    return result


def _compare_tab(make_slots: MakeSlots, explorer: Explorer) -> None:
    _text("<p>Do different sensors' views of one scene get the same features? Give up to three.</p>")
    slots = make_slots(["View 1", "View 2", "View 3"], demo.EXAMPLES["compare"])
    compared = lru_cache(8)(lambda *frames: explorer.compare([frame.view for frame in frames]))

    def compare(frames: list[Frame], spot: Sequence[Any] = ()) -> Iterator[str]:
        yield results.show_comparison(frames, compared(*frames), explorer.has_teacher, spot)

    def click(values: list[dict[str, Any]], event: gr.SelectData) -> Any:
        with suppress(InputError, IndexError):  # the slots have changed, and their answer is on its way
            return next(compare(slots.frames(values), event.index))
        return gr.skip()

    result = _connect("compare", slots, compare)
    result.select(
        click, slots.component, result, show_progress="hidden", concurrency_id="compare", api_visibility="private"
    )


def _match_tab(make_slots: MakeSlots, matcher: Matcher) -> None:
    def match(frames: list[Frame]) -> Iterator[str]:
        if len(frames) == 1:
            yield TEMPLATES.hint("Add the other view.")
        else:
            yield results.show_match(frames, matcher.match_views(*(frame.view for frame in frames)))

    _text("<p>Lay one view on another, though their sensors, zooms and angles differ.</p>")
    _connect("match", make_slots(["First view", "Second view"], demo.EXAMPLES["match"]), match)


def _search_tab(make_slots: MakeSlots, index: Index, encoder: Encoder, is_generated: bool) -> None:
    @lru_cache(512)
    def picture(path: str, modality: str, encoding: str | None) -> str | None:
        with suppress(InputError, OSError):  # moved since it was embedded
            return results.thumbnail(View.read(find_frames(path, modality)[0][0], modality, encoding))
        return None

    def search(frames: list[Frame]) -> Iterator[str]:
        [query] = frames
        hits = index.nearest(encoder.query(query.path, query.modality, query.encoding), HITS)
        yield (show := partial(results.show_hits, query, index, hits))()
        with ThreadPoolExecutor(2) as pool:  # large files take longer to read than the search does
            yield show(list(pool.map(lambda hit: picture(hit.path, hit.modality, hit.encoding), hits)))

    where = "generated photos. Start the app with <code>--index</code> for your own" if is_generated else "frames"
    _text(f"<p>Where was this frame taken? It searches {len(index.rows):,} {where}.</p>")
    _connect("search", make_slots(["Query"], demo.EXAMPLES["search"] if is_generated else {}), search)


def _heads_tab(make_slots: MakeSlots, predictors: dict[str, Predictor], generated: Callable[[], Predictor]) -> None:
    def predict(frames: list[Frame], name: str) -> Iterator[str]:
        predictor, shown = predictors[name] if predictors else generated(), []
        inputs = predictor.model.provenance.get("inputs", ())
        are_fused = len({frame.modality for frame in frames}.intersection(inputs)) == len(frames)
        for group in [frames] if are_fused else ([frame] for frame in frames):
            paths, encodings = tuple(f.path for f in group), {f.modality: f.encoding for f in group if f.encoding}
            [values] = predictor([paths] if paths[1:] else paths, [f.modality for f in group], encodings)
            shown.append(results.show_prediction(group, predictor, values))
        yield "".join(shown)

    if predictors:
        _text("<p>A head runs on each view, or on the views together if it was fitted on them together.</p>")
    else:
        _text(
            "<p>A head that learns from photos runs on other sensors too. This small one knows a few generated rooms, "
            "and is fitted on first use, which takes a moment. <code>--head</code> gives the app your own.</p>"
        )
    choice = gr.Radio(list(predictors), value=next(iter(predictors), None), label="Head", visible=bool(predictors))
    count = max([2, *(len(one.model.provenance.get("inputs", ())) for one in predictors.values())])
    labels = [f"View {number + 1}" for number in range(count)]
    _connect("predict", make_slots(labels, demo.EXAMPLES["heads"], trained=MODALITIES), predict, choice)
