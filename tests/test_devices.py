"""What other machines do, on stand-ins: the meta device, a strided copy, a compiler that raises, spawned workers."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from conftest import LOOPBACK, TINY, changed_weights, free_port, save_view, stock_tokens, write_scenes
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers import Dinov2Config, Dinov2Model

from omnivorous_hf import Encoder, Index, OmnivorousImageProcessor, embed, load_recipe, load_scenes, train
from omnivorous_hf.cli import COMPUTING
from omnivorous_hf.data.file_pictures import file_pictures
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.model import precision
from omnivorous_hf.model.modalities import MODALITIES
from omnivorous_hf.model.modeling_omnivorous import load_model
from omnivorous_hf.model.reading import channels_first, read_map
from omnivorous_hf.training.batches import MicroBatchLoader, MicroBatchSpec
from omnivorous_hf.training.data_loader import SampleIndex
from omnivorous_hf.training.forward import StudentTeacher
from omnivorous_hf.training.trainer import Trainer
from omnivorous_hf.utils import openmp
from omnivorous_hf.utils.distributed import DistributedContext

CPU, META = torch.device("cpu"), torch.device("meta")

# As users write them: with no `if __name__ == "__main__"`, and a modality that only this process knows.
SCRIPT = """
import sys, omnivorous_hf as o
from omnivorous_hf.data import file_pictures
from omnivorous_hf.training import data_loader, run
data, model, output, processes = sys.argv[1:]
print("started")
o.register_modality(o.Modality("sonar", render=lambda echo: echo / echo.max()))
file_pictures.FILES_THAT_REPAY_PROCESSES = 0
run.SECONDS_THAT_REPAY_PROCESSES = -1
data_loader.count_processes = file_pictures.count_processes = lambda *_: int(processes)
o.train(data, output, model, max_steps=3, batch_size=4)
o.embed(model, data, output + "/index", "sonar")
"""


def batch_of(modality):
    """Three frames, of which one has holes and one is empty."""
    stored = {"disparity": "depth", "thermal": "depth"}.get(modality, modality)
    values = torch.stack([channels_first(read_map(generate_scene(seed, 60)[stored], modality)) for seed in range(3)])
    if modality != "rgb":
        values[1, :, 10:30, 5:20] = values[2] = torch.nan
    return values[..., :50, :]


def drawn(modality, values):
    kind = MODALITIES[modality]
    return kind.picture(kind.fit(kind.flip(values), (42, 42)))


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Wide enough for the fast path."""
    folder = tmp_path_factory.mktemp("wide")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(**TINY | {"hidden_size": 256, "mlp_ratio": 1})).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("modality", MODALITIES)
def test_a_batch_is_drawn_as_its_frames_are_and_with_a_gpus_code(modality, monkeypatch):
    values = batch_of(modality)
    expected = torch.stack([drawn(modality, frame) for frame in values])
    torch.testing.assert_close(drawn(modality, values), expected)
    assert drawn(modality, values.to(META)).shape == expected.shape  # so no value is read back
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(drawn(modality, values), expected)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_training_step_never_reads_from_the_device(tiny_model, frames, recipe):
    recipe, model = load_recipe(recipe), load_model(tiny_model).to(META)
    model.prepare_training()
    raw = MicroBatchLoader([load_scenes(frames)], recipe)(
        MicroBatchSpec(200, 28, 0, [SampleIndex(0, n, n, True) for n in range(8)])
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StudentTeacher, "_autocast", lambda _: torch.autocast("cpu", enabled=False))
        trainer = Trainer(StudentTeacher(model, model.as_teacher(), recipe), DistributedContext(META), 1e9)
        assert trainer.backward([raw.render(META)], 0).is_meta
    assert model.layernorm.weight.grad.is_meta


def test_what_the_loaders_give_can_be_pinned(frames):
    raw = MicroBatchLoader([load_scenes(frames)], load_recipe())(MicroBatchSpec(0, 28, 0, [SampleIndex(0, 0, 0)]))
    [item] = file_pictures([frames / "train/depth/0000.png"], "depth", None, OmnivorousImageProcessor(), CPU)
    for tensor in (item.picture, raw.distorted, *(crops.values for crops in raw.crops)):
        assert torch.equal(torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor).isnan(), tensor.isnan())


def test_only_copies_to_cuda_do_not_block(tiny_model, frames, tmp_path):
    asked = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), settings=None):
            asked.append((settings or {}).get("non_blocking"))
            return function(*arguments, **settings or {})

    with Watch():
        train(frames, tmp_path, tiny_model, max_steps=1)
        Encoder(tmp_path)([frames / "train/depth/0000.png"], "depth")
    assert False in asked and True not in asked


@pytest.mark.parametrize("at_once", [False, True])
def test_a_run_goes_on_without_a_compiler(tiny_model, frames, checkpoint, tmp_path, monkeypatch, caplog, at_once):
    def no_compiler(*_):
        raise RuntimeError("Cannot find a working triton installation")

    step = Trainer.step
    monkeypatch.setattr(torch, "compile", no_compiler if at_once else lambda _: no_compiler)
    monkeypatch.setattr(Trainer, "step", lambda self, *a: (a[1] or self.network.compile(), step(self, *a))[1])
    train(frames, tmp_path, tiny_model, max_steps=4)
    assert not changed_weights(checkpoint, tmp_path)
    assert "without torch.compile: Cannot find" in caplog.text


@pytest.mark.parametrize(
    ("bfloat16", "major", "expected"), [(True, 8, "bfloat16"), (False, 7, "float16"), (False, 6, "float32")]
)
def test_a_gpu_gets_the_16_bits_that_it_has(monkeypatch, bfloat16, major, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bfloat16)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 5))
    assert precision.choose_precision("auto", torch.device("cuda")) == expected


def test_a_step_that_overflows_float16_is_skipped(tiny_model, frames, tmp_path, monkeypatch):
    monkeypatch.setattr("omnivorous_hf.training.forward.half_precision", lambda _: torch.float16)
    monkeypatch.setattr("omnivorous_hf.training.forward.MIN_WIDTH", 0)
    monkeypatch.setattr("omnivorous_hf.training.trainer.FIRST_LOSS_SCALE", 2.0**40)
    train(frames, tmp_path, tiny_model, max_steps=2, stages=[{"size": 28}])
    assert not changed_weights(tiny_model, tmp_path)


@pytest.mark.parametrize("name", ["auto", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize("has_operators", [True, False])
def test_each_precision_is_right_with_or_without_torchs_private_operators(
    wide_model, tmp_path, monkeypatch, name, has_operators
):
    if name == "int8" and not precision.has_int8(CPU):
        pytest.skip("not an x86 CPU")
    for namespace in () if has_operators else ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, namespace, object())
    files = [save_view(tmp_path / "depth.png", "depth", 0)]
    expected = stock_tokens(wide_model, files, "depth")[:, 1:].mean(1)
    assert F.cosine_similarity(Encoder(wide_model, precision=name)(files, "depth"), expected) > 0.999


@pytest.mark.parametrize("command", [command.__name__.rpartition(".")[2] for command in COMPUTING])
def test_a_device_that_is_not_there_is_refused(omnivorous, checkpoint, frames, tmp_path, command):
    photo, output = frames / "test/rgb/0008.png", ("--output", tmp_path / "out")
    if command == "search":
        embed(checkpoint, photo, tmp_path / "index")
    arguments = {
        "ready": output,
        "train": output,
        "sweep": ("--model", checkpoint, *output),
        "check": (),
        "match": (checkpoint, photo, photo),
        "register": (checkpoint, "--data", frames, *output),
        "app": (checkpoint,),
        "search": (tmp_path / "index", photo),
        "probe": (checkpoint, "--task", "depth", *output),
        **dict.fromkeys(("embed", "predict"), (checkpoint, photo, *output)),
    }.get(command, (checkpoint, *output))
    status, text = omnivorous(command, *arguments, "--device", "cuda:99")
    assert (status, "no device 'cuda:99' here. Choose from cpu" in text) == (1, True)


def test_the_check_passes_a_sound_device_and_fails_a_wrong_precision(omnivorous, wide_model, monkeypatch):
    monkeypatch.setattr(precision, "half_precision", lambda _: torch.bfloat16)

    def spoil(blocks, run, name):
        for weight in blocks.parameters() if name == "bfloat16" else ():
            weight.mul_(4)

    monkeypatch.setattr("omnivorous_hf.training.device_check.to_low_precision", spoil)
    status, text = omnivorous("check", "--model", wide_model, "--seconds", 0.1, "--batch-size", 2, "--device", "cpu")
    verdicts = dict(
        line.split(":")[0].split(maxsplit=1)[::-1] for line in text.splitlines() if line.startswith(("ok ", "FAILED "))
    )
    passed = dict.fromkeys(("device", "renderings", "float32", "training", "training speed"), "ok")
    assert (status, verdicts) == (1, passed | {"bfloat16": "FAILED"})


def test_spawned_workers_give_what_threads_give_and_run_no_script_again(tiny_model, tmp_path):
    data = write_scenes(tmp_path / "data", 6, ("rgb", "depth", "seg"))
    (data / "depth").rename(data / "sonar")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-W", "error:This process", script, data, tiny_model]
    for processes in "01":
        assert subprocess.check_output([*command, tmp_path / processes, processes], text=True) == "started\n"
    assert not changed_weights(tmp_path / "0", tmp_path / "1")
    assert torch.equal(*(Index.load(tmp_path / name / "index").embeddings for name in "01"))


def test_two_processes_embed_what_one_does(checkpoint, tmp_path):
    photos = write_scenes(tmp_path / "data", 35, ["rgb"]) / "rgb"
    launch = [Path(sys.executable).with_name("accelerate"), "launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port(), "-m", "omnivorous_hf"]
    subprocess.run(
        [*launch, "embed", checkpoint, photos, "--output", tmp_path / "two"], env=LOOPBACK, check=True, timeout=240
    )
    one, two = embed(checkpoint, photos, tmp_path / "one"), Index.load(tmp_path / "two")
    assert (two.maker, two.rows) == (one.maker, one.rows)
    torch.testing.assert_close(two.embeddings, one.embeddings)


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="not Linux")
def test_openmp_stops_spinning_only_while_threads_wait_for_cores(monkeypatch):
    def comes_true(idle_threads):
        for _ in range(1000):
            if any(thread.name == "omnivorous-idle" for thread in threading.enumerate()) == idle_threads:
                return True
            time.sleep(0.01)
        return False

    assert min(openmp.seconds_queued().values()) >= 0
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(openmp, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(openmp, "seconds_queued", lambda: {"1": time.monotonic() / 2})
    with openmp.sharing_cores():
        assert comes_true(idle_threads=True)
        monkeypatch.setattr(openmp, "seconds_queued", lambda: {"1": 0.0})
        assert comes_true(idle_threads=False)


@pytest.mark.parametrize(
    ("settings", "is_long"),
    [({"max_steps": 300}, True), ({"max_steps": 20}, False), ({"max_steps": 300, "max_seconds": 5}, False)],
)
def test_reading_counts_toward_a_long_run_however_fast_the_device(
    tiny_model, frames, tmp_path, monkeypatch, settings, is_long
):
    def load_batches(*arguments):
        raise LookupError(arguments[-1])

    monkeypatch.setattr("omnivorous_hf.training.run.estimate_seconds", lambda *_: 1)
    monkeypatch.setattr("omnivorous_hf.training.run.load_batches", load_batches)
    with pytest.raises(LookupError, match=str(is_long)):
        train(frames, tmp_path, tiny_model, batch_size=64, **settings)
