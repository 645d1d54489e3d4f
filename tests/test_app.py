"""The page in Chromium, on a phone and on a desktop. One browser and two servers serve all the tests."""

import json
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from conftest import save_view, stock_tokens, write_scenes
from gradio_client import Client
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from torch.nn import functional as F

from omnivorous_hf import Labels, Predictor, embed, probe, search
from omnivorous_hf.app import demo
from omnivorous_hf.app.page import build_app, launch
from omnivorous_hf.data.sources.generated import sample
from omnivorous_hf.model.modalities import MODALITIES

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)> ${alert(2)} {{7}} `"
PATIENCE = 120_000  # milliseconds; every wait is for a condition
DROP = """(slot, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    slot.querySelector("img").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
# Whatever sticks out of the window's sides, or out of an element around it that hides or scrolls its overflow.
CUT_OFF = """panel => [...panel.querySelectorAll("li, figure, figcaption, table, p, .slot, .name")].filter(one => {
    const own = one.getBoundingClientRect();
    for (let around = one.parentElement; around !== document.body; around = around.parentElement) {
        const box = around.getBoundingClientRect();
        const sticksOut = own.bottom > box.bottom + 1 || own.right > box.right + 1;
        if (sticksOut && getComputedStyle(around).overflow !== "visible") return true;
    }
    return own.left < 0 || own.right > innerWidth || one.scrollWidth > one.clientWidth + 1;
}).map(one => one.outerHTML.slice(0, 80))"""
LINES = "cell => { const range = new Range(); range.selectNodeContents(cell); return range.getClientRects().length }"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
both_widths = pytest.mark.parametrize("width", [390, 1280])


class Tab:
    def __init__(self, page, name, width):
        page.set_viewport_size({"width": width, "height": 800})
        page.get_by_role("tab", name=name).click()
        self.panel = page.locator(f"#{name.lower()}")
        self.slots, self.answer = self.panel.locator(".slot"), self.panel.locator(".answer .answer")
        expect(self.slots.first.locator(".name")).not_to_be_empty()

    def example(self, title):
        self.panel.get_by_role("button", name=title, exact=True).click()

    def give(self, slot, file, modality=None):
        control = self.slots.nth(slot).get_by_label("Modality", exact=True)
        if modality not in (None, control.input_value()):
            control.select_option(modality)
        self.slots.nth(slot).locator("input").set_input_files(file)
        expect(self.slots.nth(slot).locator(".name")).to_have_text(file.name)

    def shows(self, text):
        expect(self.answer).to_contain_text(text)

    def is_whole(self):
        return self.panel.evaluate(CUT_OFF) == []


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@contextmanager
def opened(browser, app):
    """The page must ask no other server for anything, and run none of the user's text."""
    app._queue.sleep_when_free = 0.03  # on a loaded machine, polling would cost more than the answers
    launch(app, server_name="127.0.0.1", prevent_thread_lock=True, quiet=True)
    page, faults = browser.new_page(reduced_motion="reduce"), []
    page.set_default_timeout(PATIENCE)
    page.route(re.compile(f"^(?!{re.escape(app.local_url)})"), lambda r: faults.append(r.request.url) or r.abort())
    page.on("request", lambda request: request.url.endswith("/x") and faults.append("markup was run"))
    page.on("dialog", lambda dialog: faults.append("a script was run") or dialog.dismiss())
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(app.local_url)
    page.add_style_tag(content="[data-testid=status-tracker] { display: none } * { animation: none !important }")
    yield page
    page.close()
    app.close()
    assert faults == []


@pytest.fixture(scope="module")
def bare(browser, checkpoint):
    """With no model, no index and no head. The tiny model stands in for the ready one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "ready", lambda folder, device: shutil.copytree(checkpoint, folder))
        patch.setattr(demo, "SIZE", 112)
        patch.setattr(sample, "ROOMS", 3)
        patch.setattr(sample, "STREETS", 0)
        with opened(browser, build_app()) as page:
            yield page


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    save_view(root / f"{MARKUP}.png", "rgb", 40, 224)
    for seed in (41, 42):
        save_view(root / f"depth{seed}.png", "depth", seed, 64)
    texture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 80, 3), np.uint8)).resize((640, 240))
    texture.save(root / "wide.png")
    texture.crop((100, 20, 420, 220)).save(root / "part.png")
    Image.new("RGB", (64, 64)).save(root / "blank.png")
    (root / "broken.png").write_text("?")
    return root


@pytest.fixture(scope="module")
def made(checkpoint, tmp_path_factory):
    """A model with a sensor of its own, an index without poses, and three heads."""
    root, built_in = tmp_path_factory.mktemp("made"), dict(MODALITIES)
    model, data = shutil.copytree(checkpoint, root / "model"), write_scenes(root / "data/train", 6).parent
    config = json.loads((model / "config.json").read_text())
    config["omnivorous"]["sensors"] = {"echo": {"channels": 1, "version": 1}}
    (model / "config.json").write_text(json.dumps(config))
    photos = [save_view(root / f"photos/{MARKUP}{'_a_long_name' * 4}{seed}.png", "rgb", seed) for seed in range(9)]
    embed(model, photos, root / "index")
    (root / "names.json").write_text(json.dumps({number: f"{MARKUP}{number}" for number in range(64)}))
    (root / "classes.csv").write_text("id,label\n" + "".join(f"{n:04},{MARKUP}{n % 2}\n" for n in range(6)))
    quick = {"size": 28, "epochs": 1}
    names = Labels(names=root / "names.json")
    probe(model, "segmentation", data, root / "fused", modality="rgb,depth", labels=names, **quick)
    probe(model, "depth", data, root / "depth", **quick)
    probe(model, "classification", data, root / "<b>classes", head="knn", labels=root / "classes.csv", size=28)
    yield root
    MODALITIES.clear()
    MODALITIES.update(built_in)


@pytest.fixture(scope="module")
def own(browser, made):
    heads = [made / name for name in ("fused", "depth", "<b>classes")]
    with opened(browser, build_app(index=made / "index", heads=heads)) as page:
        yield page


@both_widths
def test_a_visitors_views_take_the_place_of_the_example(bare, files, checkpoint, width):
    tab, photo, depth = Tab(bare, "Compare", width), files / f"{MARKUP}.png", files / "depth41.png"
    tab.example("Room")
    tab.shows("View 2 (depth) and View 3 (seg)")
    for words in ("Before. The features of the model that this one was trained from", "1 means the same", "is good"):
        tab.shows(words)
    assert tab.is_whole() and {cell.evaluate(LINES) for cell in tab.answer.locator("th").all()} == {1}

    tab.give(0, photo)
    tab.give(1, depth)
    expect(tab.answer.get_by_alt_text(depth.name)).to_be_visible()
    means = (stock_tokens(checkpoint, [file], name)[:, 1:].mean(1) for file, name in ((photo, "rgb"), (depth, "depth")))
    expect(tab.answer.locator("td b")).to_have_text([f"{F.cosine_similarity(*means).item():.2f}"])

    plain = tab.answer.get_by_alt_text(depth.name).get_attribute("src")
    tab.answer.get_by_alt_text(photo.name).click()
    expect(tab.answer.get_by_alt_text(depth.name)).not_to_have_attribute("src", plain)


@both_widths
def test_a_drop_replaces_a_picture_and_two_depth_maps_are_told_apart(bare, files, width):
    tab = Tab(bare, "Compare", width)
    tab.example("Room")
    tab.give(0, files / "depth41.png", "depth")
    tab.give(1, files / "depth41.png")
    expect(tab.answer.locator("td b")).to_have_text(["1.00"])
    tab.shows("View 1 (depth) and View 2 (depth)")
    old = tab.slots.nth(1).locator("img[src]").get_attribute("src")
    tab.slots.nth(1).evaluate(DROP, ["dropped.png", list((files / "depth42.png").read_bytes())])
    expect(tab.answer.get_by_alt_text("dropped.png")).to_be_visible()
    assert tab.slots.nth(1).locator("img[src]").get_attribute("src") != old


@both_widths
def test_an_error_replaces_the_result_and_names_the_control(bare, files, width):
    tab = Tab(bare, "Compare", width)
    tab.example("Room")
    expect(tab.answer.locator("td b")).to_have_count(3)
    tab.give(1, files / "broken.png")
    tab.shows("View 2, broken.png: Not an image")
    assert tab.answer.locator("table, img").count() == 0

    tab.give(1, files / f"{MARKUP}.png")
    tab.shows(f"View 2, {MARKUP}.png: This looks like a photo, not depth. Set its Modality to rgb")
    assert tab.is_whole() and "--" not in tab.answer.inner_text()
    tab.answer.get_by_role("button", name="Read it as a photo").click()
    tab.shows("View 2 (rgb)")


@both_widths
def test_a_wide_frame_shows_what_was_used(bare, files, width):
    for name in ("Compare", "Search"):
        tab = Tab(bare, name, width)
        tab.give(0, files / "wide.png", "rgb")
        tab.shows("640 × 240. The outlined centre square was used")  # noqa: RUF001
        box = tab.answer.locator(".used").evaluate("path => { const { x, width } = path.getBBox(); return [x, width] }")
        assert box == [200, 240] and tab.is_whole()


@both_widths
def test_matching_gives_points_and_an_overlay_or_says_no(bare, files, width):
    tab = Tab(bare, "Match", width)
    tab.give(0, files / "part.png", "rgb")
    tab.give(1, files / "wide.png", "rgb")
    expect(tab.answer.locator(".points svg")).to_have_attribute("viewBox", re.compile(r"0 0 4\.26"))
    tab.shows("The same scene")
    homography = np.array(tab.answer.locator("pre").text_content().split(), float).reshape(3, 3)
    np.testing.assert_allclose(homography[:2], [[1, 0, 100], [0, 1, 20]], atol=0.3)
    ends = tab.answer.locator("line").evaluate_all("all => all.map(l => [l.x1, l.x2].map(x => x.baseVal.value))")
    np.testing.assert_allclose([240 * (right - 1.6) - 200 * left for left, right in ends], 100, atol=3)
    overlay = tab.answer.get_by_alt_text("The overlay")
    tab.answer.get_by_role("slider").fill("20")
    expect(overlay).to_have_css("clip-path", "inset(0px 80% 0px 0px)")
    assert tab.is_whole()

    tab.give(0, files / "blank.png")
    tab.shows("Not the same scene")
    assert tab.answer.get_by_role("slider").count() == 0


@both_widths
def test_with_no_index_it_searches_generated_photos_and_plots_their_poses(bare, tmp_path, monkeypatch, width):
    tab = Tab(bare, "Search", width)
    Image.fromarray(sample.view_room(1)[0]["rgb"]).save(tmp_path / "query.png")
    tab.give(0, tmp_path / "query.png", "rgb")
    expect(tab.answer.get_by_role("img", name="query.png")).to_be_visible()
    tab.shows("Found: 0004.png")
    expect(tab.answer.locator(".hits img")).to_have_count(8)
    assert tab.answer.locator(".route").get_attribute("d").count("M") == 9
    assert abs(tab.answer.locator(".best").evaluate("g => g.transform.baseVal[0].matrix.e")) < 0.2  # the middle room
    assert tab.is_whole()
    monkeypatch.setattr("omnivorous_hf.app.results.GOOD_HIT", 1)  # the tiny model is sure of everything
    tab.example("A place that it lacks")
    tab.shows("No good hit")


@both_widths
def test_with_no_head_it_fits_one_and_shows_it_beside_the_input(bare, width):
    tab = Tab(bare, "Heads", width)
    expect(tab.answer.locator(".prediction")).to_have_count(2)
    given, result = (figure.bounding_box() for figure in tab.answer.locator(".prediction").last.locator("figure").all())
    assert given["y"] == result["y"] and given["x"] + given["width"] <= result["x"]
    names = {entry.split()[0] for entry in tab.answer.locator(".legend li").all_inner_texts()}
    assert names and names <= sample.CLASSES.keys() and tab.is_whole()


def test_a_second_start_makes_nothing(bare, monkeypatch):
    for maker in ("ready", "sample", "embed", "view_room"):
        monkeypatch.setattr(demo, maker, pytest.fail)
    assert build_app().title == "Omnivorous DINOv2"


@both_widths
def test_every_hit_is_in_view_with_its_name_as_text(own, made, files, width):
    tab, query = Tab(own, "Search", width), files / ("depth41.png" if width == 390 else "depth42.png")
    tab.give(0, query, "echo")
    expect(tab.answer.get_by_role("img", name=query.name)).to_be_visible()
    expect(tab.answer.locator(".hits img")).to_have_count(8)
    hits = search(made / "index", query, "echo", top=8)
    names = [f"{rank}. {hit.path.rpartition('/')[2]}" for rank, hit in enumerate(hits, 1)]
    assert tab.answer.locator(".hits .name").all_inner_texts() == names
    assert tab.answer.locator(".hits b").all_inner_texts() == [f"{hit.confidence:.0%}" for hit in hits]
    assert tab.is_whole() and tab.answer.locator(".plan").count() == 0


@both_widths
def test_several_heads_of_every_kind(own, made, files, width):
    tab, photo, depth = Tab(own, "Heads", width), files / f"{MARKUP}.png", files / "depth41.png"
    tab.panel.get_by_role("radio", name="1: fused").check()
    tab.give(0, photo, "rgb")
    tab.give(1, depth, "depth")
    expect(tab.answer.locator("figure")).to_have_count(3)  # two views, and one prediction
    [ids] = Predictor(made / "fused")([(photo, depth)], "rgb,depth")
    shares = np.bincount(ids.ravel()) / ids.size
    expect(tab.answer.locator(".legend li").first).to_have_text(f"{MARKUP}{shares.argmax()} {shares.max():.0%}")
    assert tab.is_whole()

    tab.panel.get_by_role("radio", name="2: depth").check()
    [metres] = Predictor(made / "depth")([depth], "depth")
    tab.shows(f"From near, {metres.min():.4g}, to far, {metres.max():.4g}")
    assert tab.answer.locator(".prediction").count() == 2 and tab.is_whole()

    tab.panel.get_by_role("radio", name="3: <b>classes").check()
    [classes] = Predictor(made / "<b>classes")([photo])
    lines = [f"{name} {share:.0%}" for name, share in classes.items()]
    expect(tab.answer.locator(".classes").first.locator("li")).to_have_text(lines)
    assert tab.is_whole()


def test_a_request_cannot_name_a_file_of_the_servers(own, files):
    client = Client(own.url, verbose=False, analytics_enabled=False)
    answer = client.predict(
        [{"name": "a.png", "upload": str(files / "wide.png"), "modality": "rgb"}], api_name="/compare"
    )
    client.close()
    assert "no longer here" in answer and "data:" not in answer
