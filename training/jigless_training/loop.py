"""The training run: render a bank of scenes, then learn until the clock says stop."""

import hashlib
import logging
import os
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from torch.utils.data import DataLoader

from jigless.errors import JiglessError
from jigless.networks.device import best_device
from jigless.networks.model import Model, ModelConfig
from jigless.storage import write_atomically
from jigless.workspace import Workspace
from jigless_training.bank import Bank, BankRecipe, fill_bank
from jigless_training.objective import Objective, total
from jigless_training.optimiser import Optimiser
from jigless_training.tiles import Batch, Tiles

log = logging.getLogger(__name__)

RENDER_SHARE = 0.15
MAX_SCENES = 150_000
_SMALLEST_PART_PX = 36
_LARGEST_PART_PX = 420
_REPORT_SECONDS = 60


@dataclass(frozen=True)
class Plan:
    minutes: float
    preset: str = "default"
    scenes: int | None = None  # None renders for RENDER_SHARE of the time
    photos: tuple[Path, ...] = ()
    seed: int = 0


def view_focal(workspace: Workspace) -> float:
    """The least magnification at which the smallest part is still legible from the farthest distance."""
    near, far = workspace.listing.working_distance_m
    diameters = [part.mesh.diameter for part in workspace.parts]
    focal = min(_SMALLEST_PART_PX * far / min(diameters), _LARGEST_PART_PX * near / max(diameters))
    return float(min(max(20 * round(focal / 20), 300), 1600))


def train(workspace: Workspace, plan: Plan, out: Path) -> None:
    """Writes the model to `out`. The same call after a kill goes on from the last checkpoint."""
    started, budget = time.monotonic(), plan.minutes * 60
    config = ModelConfig.of(plan.preset, view_focal(workspace), workspace.parts)
    recipe = BankRecipe(workspace.folder, config.focal, plan.seed, plan.photos)
    run = hashlib.sha256(msgspec.json.encode([config, plan.minutes, plan.scenes])).hexdigest()[:16]
    checkpoint = recipe.folder() / f"run-{run}.checkpoint"

    torch.manual_seed(plan.seed)
    objective = Objective(Model(config), workspace.parts)
    spent, progress, tiles, scenes = 0.0, 0.0, 0.0, plan.scenes
    if checkpoint.exists():
        state = safetensors.torch.load_file(checkpoint)
        spent, progress, tiles, banked = state.pop("position").tolist()
        objective.load_state_dict(state)
        scenes = int(banked)
        log.info("resuming at %.0f%%", 100 * progress)
    bank = fill_bank(recipe, scenes or MAX_SCENES, budget * (1 if scenes else RENDER_SHARE), _log_rendering)
    ends = started + budget - spent
    if plan.scenes and time.monotonic() > ends and not progress:
        raise JiglessError(f"rendering {plan.scenes} scenes took all the time; they are kept, so run this again")

    device = best_device()
    objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser, sums, steps = Optimiser(objective), Counter[str](), 0
    begun = reported = time.monotonic()
    first_progress = progress
    for batch in _batches(bank, workspace, objective.model, device, plan.seed + int(tiles)):
        losses = objective(Batch(*(tensor.to(device, non_blocking=True) for tensor in batch)))
        if not torch.isfinite(loss := total(losses)):
            broken = ", ".join(name for name, value in losses.items() if not torch.isfinite(value))
            raise JiglessError(f"training stopped at {progress:.0%}: the {broken} loss is not finite")
        optimiser.step(loss, progress)
        sums.update({name: value.detach() for name, value in losses.items()})
        now, steps, tiles = time.monotonic(), steps + 1, tiles + len(batch.images)
        progress = 1.0 if now >= ends else first_progress + (1 - first_progress) * (now - begun) / (ends - begun)
        if now - reported > _REPORT_SECONDS or progress == 1:
            means = "  ".join(f"{name} {value / steps:.3f}" for name, value in sums.items())
            log.info("%3.0f%%  %.0f tiles/s  %s", 100 * progress, steps * len(batch.images) / (now - reported), means)
            position = torch.tensor([spent + now - started, progress, tiles, len(bank)], dtype=torch.float64)
            state = {name: tensor.cpu().contiguous() for name, tensor in objective.state_dict().items()}
            write_atomically(checkpoint, safetensors.torch.save(state | {"position": position}))
            reported, sums, steps = now, Counter(), 0
        if progress == 1:
            break
    objective.model.save(
        out, {"minutes": plan.minutes, "scenes": len(bank), "tiles": int(tiles), "device": device.type}
    )
    checkpoint.unlink()


def _log_rendering(scenes: int) -> None:
    if scenes % 1000 == 0:
        log.info("%d scenes rendered", scenes)


def _batches(bank: Bank, workspace: Workspace, model: Model, device: torch.device, seed: int) -> DataLoader[Batch]:
    on_gpu = device.type == "cuda"
    tiles = Tiles(bank, workspace.parts, model.config.focal, model.detector.strides[0], 96 if on_gpu else 28, seed)
    return DataLoader(tiles, None, num_workers=max((os.cpu_count() or 1) - 1, 1) if on_gpu else 0, pin_memory=on_gpu)
