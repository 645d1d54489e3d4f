"""One step of training, and the loop that every recipe runs through."""

import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.skips import SkippedScenes
from ..model.errors import Interrupted
from ..model.transfer import to_device
from ..utils.distributed import DistributedContext
from ..utils.prefetching import MAX_THREADS
from .batches import MicroBatch
from .forward import Representations, StudentTeacher
from .monitoring import Diverged, MetricLogger, Validation, check_divergence
from .objective import NegativeQueue, PooledFeatures, alignment_loss, gap_loss
from .schedule import Schedule
from .state import State, StateFile

MAX_TEMPERATURE = 100
FIRST_LOSS_SCALE = 2.0**7  # for float16; torch's 2**16 would overflow, and skip the first steps
# What a step measures. `spread` is how much CLS differs between scenes, as a share of how much the teacher's does.
STEP_METRICS = ("alignment_loss", "anchor_loss", "fidelity", "spread")


class Trainer:
    def __init__(self, network: StudentTeacher, world: DistributedContext, activation_bytes: float) -> None:
        self.network, self.world, self.activation_bytes = network, world, activation_bytes
        recipe = self.recipe = network.recipe
        self.device = network.device
        self.queue = NegativeQueue(recipe.queue)
        self.log_temperature = torch.tensor(
            math.log(recipe.temperature), device=self.device, requires_grad=recipe.learn_temperature
        )
        self.weights = [
            weight for weight in (*network.model.parameters(), self.log_temperature) if weight.requires_grad
        ]
        self.optimizer = torch.optim.AdamW(
            self.weights, recipe.lr, recipe.betas, weight_decay=recipe.weight_decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(self.device.type, FIRST_LOSS_SCALE, enabled=network.half == torch.float16)

    def step(self, micro_batches: list[MicroBatch], step: int, rate: float) -> Tensor:
        """Learn from this process's share of a batch. Returns the `STEP_METRICS`, without waiting for them."""
        metrics = self.backward(micro_batches, step)
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.lr * rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return metrics

    def backward(self, micro_batches: list[MicroBatch], step: int) -> Tensor:
        """Give the weights the gradients of the whole batch."""
        world = self.world
        outputs = self._encode(micro_batches, step)
        present, places, groups = (
            world.all_gather(torch.cat([part.field(name) for part in micro_batches]).long())
            for name in ("present", "place", "group")
        )
        batch = PooledFeatures(world.all_gather(outputs.pooled), present.bool(), places, groups)
        teacher_cls, teacher_mean = world.all_gather(outputs.teacher_pooled).unbind(1)
        temperature = self.log_temperature.exp().clamp(max=MAX_TEMPERATURE)
        alignment = alignment_loss(batch, self.queue.exchange(batch), outputs.matched, temperature, self.recipe, world)
        targets = teacher_mean - self.recipe.gap_shrinkage * self.queue.photo_mean()
        alignment = alignment + self.recipe.gap_weight * gap_loss(batch, targets, world)
        anchor = outputs.anchor.sum() / batch.present.sum().clamp(min=1)
        self.scaler.scale(alignment + anchor).backward()
        losses = torch.stack([alignment, anchor]).detach()
        world.all_reduce([losses, *(weight.grad for weight in self.weights if weight.grad is not None)])
        cls = torch.stack([batch.features[:, 0, 0].detach(), teacher_cls])
        return torch.cat([losses, _fidelity_and_spread(cls, batch.present[:, 0])])

    def state(self) -> dict[str, Tensor]:
        """All that changes in training. By position, as the layers' names differ between releases of transformers."""
        state = {f"weight.{number}": weight.detach() for number, weight in enumerate(self.weights)}
        for number, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{number}.{name}": moment for name, moment in moments.items()}
        if self.scaler.is_enabled():
            state["loss_scale"] = torch.tensor(self.scaler.get_scale())
        return state | {
            f"queue.{name}": part for name, part in zip(PooledFeatures._fields, self.queue.held or (), strict=False)
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, moment in state.items():
            if key.startswith("optimizer."):
                _, position, name = key.split(".")
                moments.setdefault(int(position), {})[name] = moment
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        for number, weight in enumerate(self.weights):
            weight.copy_(state[f"weight.{number}"])
        if "loss_scale" in state:
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": state["loss_scale"].item()})
        state = {
            "queue.groups": state["queue.places"].new_zeros(len(state["queue.places"]))
        } | state  # newer than format 1
        self.queue.held = PooledFeatures(*(state[f"queue.{name}"].to(self.device) for name in PooledFeatures._fields))

    def is_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self.weights]).all())

    def _encode(self, micro_batches: list[MicroBatch], step: int) -> Representations:
        size = micro_batches[0].pictures.shape[-1]
        order = np.random.default_rng([self.recipe.seed, step, 2]).permutation(self.network.count_patches(size))
        patches = to_device(torch.from_numpy(order[: self.recipe.patches]), self.device)
        encoded, views_left = [], sum(batch.pictures.shape[:2].numel() for batch in micro_batches)
        for batch in micro_batches:
            # The last micro-batches keep their activations: the backward pass frees those first.
            keep = batch is micro_batches[-1] or views_left * self.network.bytes_per_view(size) <= self.activation_bytes
            encoded.append(self.network.encode(batch, patches, keep))
            views_left -= batch.pictures.shape[:2].numel()
        return Representations(*map(torch.cat, zip(*encoded, strict=True)))


def _fidelity_and_spread(cls: Tensor, present: Tensor) -> Tensor:
    """From the unit vectors (2, scenes, width) of student and teacher."""
    shares = present / present.sum().clamp(min=1)
    variance = (cls - (shares @ cls)[:, None]).square().sum(2) @ shares + 1e-6
    return torch.stack([cls.prod(0).sum(1) @ shares, variance[0] / variance[1]])


BAR = "{desc} {percentage:3.0f}% {bar} {elapsed}, {remaining} left{postfix}"
SECONDS_BETWEEN_READINGS = 1.0  # reading the metrics makes the host wait for a GPU


class StepStatus(NamedTuple):
    """What each process tells the others after a step. The main one's clock decides for all."""

    seconds: float
    next_seconds: float
    save: bool
    validate: bool
    signals: list[int]
    problems: dict[str, str]
    digests: set[int]  # of the frames that no step had read


@dataclass
class TrainingLoop:
    trainer: Trainer
    schedule: Schedule
    skips: SkippedScenes
    states: StateFile
    metric_logger: MetricLogger
    validation: Validation | None  # on the main process
    trained: set[int]  # the digests of all frames trained on
    unread: list[tuple[dict[str, float], Tensor]] = field(default_factory=list)

    def run(self, batches: Iterable[list[MicroBatch]], signals: list[int]) -> None:
        progress, world = self.schedule.progress, self.trainer.world
        asked = time.monotonic()
        origin, read_at = asked - progress.seconds, progress.seconds
        waits = deque[float](maxlen=MAX_THREADS)  # on a CPU, the batches of several steps are read at once
        done = self.schedule.share_done(progress.steps)
        with tqdm(desc="Training", total=1.0, initial=done, bar_format=BAR, smoothing=0, disable=world.rank > 0) as bar:
            for micro_batches in batches:
                began = time.monotonic()
                progress.waiting_seconds += began - asked
                waits.append(began - asked if done < self.schedule.share_done(progress.steps) else 0)
                self._step(micro_batches)
                status = self._synchronize(
                    micro_batches, time.monotonic() - origin, time.monotonic() - began + max(waits), signals
                )
                over = self.schedule.is_over(status.next_seconds)
                pause = over or status.save or status.validate or bool(status.signals)
                if pause or progress.seconds - read_at > SECONDS_BETWEEN_READINGS:
                    self._log_metrics(bar, over)
                    read_at = progress.seconds
                if pause:
                    self._pause(bar, status, over)
                    progress.seconds = world.exchange(time.monotonic() - origin)[0]
                if over:
                    return
                asked = time.monotonic()

    def _step(self, micro_batches: list[MicroBatch]) -> None:
        progress = self.schedule.progress
        rate = self.schedule.rate(progress.steps)
        metrics = self.trainer.step(micro_batches, progress.steps, rate)
        progress.steps += 1
        entry = {
            "step": progress.steps,
            "size": micro_batches[0].pictures.shape[-1],
            "lr": rate * self.trainer.recipe.lr,
        }
        self.unread.append((entry, metrics))

    def _synchronize(
        self, micro_batches: list[MicroBatch], seconds: float, step_seconds: float, signals: list[int]
    ) -> StepStatus:
        progress, validation = self.schedule.progress, self.validation
        ours = StepStatus(
            seconds,
            self.schedule.next_step_seconds(step_seconds) + (validation.seconds if validation else 0),
            save=time.monotonic() >= self.states.due,
            validate=bool(validation and validation.is_due(progress.steps, self.schedule.share_done(progress.steps))),
            signals=list(signals),
            problems={scene: problem for batch in micro_batches for scene, problem in batch.problems.items()},
            digests={digest for batch in micro_batches for info in batch.infos for digest in info.digests}
            - self.trained,
        )
        statuses = self.trainer.world.exchange(ours)
        problems = {scene: problem for status in statuses for scene, problem in status.problems.items()}
        self.trained.update(*(status.digests for status in statuses))
        drawn = len(statuses) * sum(len(batch.infos) for batch in micro_batches)
        self.skips.record(drawn, problems)
        progress.scenes += drawn - len(problems)
        progress.seconds = self.unread[-1][0]["seconds"] = statuses[0].seconds
        return statuses[0]._replace(signals=[number for status in statuses for number in status.signals])

    def _log_metrics(self, bar: tqdm, over: bool) -> None:
        values = torch.stack([metrics for _, metrics in self.unread]).tolist()
        entries = [
            entry | dict(zip(STEP_METRICS, row, strict=True))
            for (entry, _), row in zip(self.unread, values, strict=True)
        ]
        self.unread.clear()
        for entry in entries:
            check_divergence(entry)
            self.metric_logger.write([entry])
        bar.n = 1.0 if over else self.schedule.share_done(self.schedule.progress.steps)
        bar.set_postfix_str("step {step}, alignment loss {alignment_loss:.3f}, fidelity {fidelity:.3f}".format(**entry))

    def _pause(self, bar: tqdm, status: StepStatus, over: bool) -> None:
        """What comes between steps now and then: saving, validating, stopping."""
        progress, world = self.schedule.progress, self.trainer.world
        if not self.trainer.is_finite():
            raise Diverged(f"the weights are not numbers after step {progress.steps}.")
        # The last state is what lets --resume finish a run that was killed while writing its checkpoint.
        if over or status.save or status.signals:
            world.on_main(
                lambda: self.states.save(State(self.trainer.state(), progress, self.skips.problems, self.trained))
            )
        if status.signals and not over:
            raise Interrupted(f"Stopped after step {progress.steps}. Go on with --resume.", status.signals[0])
        if over or status.validate:
            world.on_main(lambda: self._validate(bar))

    def _validate(self, bar: tqdm) -> None:
        if self.validation:
            step, metrics = self.schedule.progress.steps, self.validation.run()
            self.metric_logger.write([{"step": step} | metrics])
            bar.write(f"Step {step}: shifted R@1 {metrics['validation_r1']:.1f} on the validation scenes", bar.fp)
