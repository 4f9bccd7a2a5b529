import json
import shutil

import numpy as np
import pytest
import torch
from conftest import jigless
from jigless_training import loop
from jigless_training.bank import BankRecipe, fill_bank
from jigless_training.objective import Objective, total
from jigless_training.optimiser import Optimiser
from jigless_training.pose_loss import PoseLoss
from jigless_training.tiles import TILE_SIZE, Tiles

from jigless.camera import Camera
from jigless.detection import Detector
from jigless.geometry import box_iou, rigid
from jigless.networks.model import Model, ModelConfig
from jigless.proposals import propose
from jigless.workspace import DEMO


@pytest.fixture(scope="module")
def bank(own_folders):
    return fill_bank(BankRecipe(DEMO, 420.0, 0), 1, 600, lambda scenes: None)


def tiles(bank, kit, count):
    return next(iter(Tiles(bank, kit.parts, 420.0, 8, count, seed=1)))


def learner(kit, preset="default"):
    torch.manual_seed(0)
    return Objective(Model(ModelConfig.of(preset, 420.0, kit.parts)), kit.parts).to(memory_format=torch.channels_last)


def test_patch_labels_lie_inside_the_boxes_of_their_class(bank, kit):
    batch, inside = tiles(bank, kit, 16), []
    for image, row, column in (batch.patches >= 0).nonzero().tolist():
        boxes, spot = (
            batch.boxes[image][batch.classes[image] == batch.patches[image, row, column] // 48],
            8 * torch.tensor([column, row]) + 5,
        )
        inside.append(bool(((boxes[:, :2] - 4 < spot) & (spot < boxes[:, 2:] + 4)).all(1).any()))
    assert len(inside) > 500 and np.mean(inside) > 0.995


@pytest.mark.parametrize(("name", "same"), [("post", True), ("wheel", True), ("battery", False)])
def test_losses_ignore_exact_symmetries_only(kit, parts, name, same):
    part, loss = parts[name], PoseLoss(kit.parts)
    turn = (part.symmetries if same else part.near_symmetries).transforms(7)[-1, :3, :3]
    truth, classes = loss.grid[[777]], torch.tensor([kit.parts.index(part)])
    turned = truth @ torch.tensor(turn).float()
    assert ((loss.soft_labels(classes, truth) - loss.soft_labels(classes, turned)).abs().sum() < 0.01) == same
    assert (loss.angles(classes, truth, turned) < 0.05) == same


def test_a_few_tiles_are_learnt_through_the_serving_code(bank, kit):
    batch, objective = tiles(bank, kit, 2), learner(kit)
    optimiser = Optimiser(objective)
    for step in range(150):
        optimiser.step(total(objective(batch)), step / 150)
    model, errors = objective.model.for_inference(torch.device("cpu")), []
    for image, focal, _, classes, boxes, poses, learnable in zip(*batch, strict=True):
        camera = Camera.stereographic(TILE_SIZE, TILE_SIZE, float(focal))
        candidates = propose(model.poet, kit.parts, Detector(model)(image.numpy()), camera)
        for index, box, truth in zip(
            classes[learnable], boxes[learnable].numpy(), poses[learnable].numpy(), strict=True
        ):
            best = max(candidates, key=lambda candidate: box_iou(candidate.box, box)).proposals[0]
            rotation, part = best.rotations(1)[0], kit.parts[index]
            error = part.pose_error(rigid(rotation, best.centre - rotation @ part.centre), truth)
            errors.append(error if best.part is part else (np.pi, 1))
    assert len(errors) >= 6 and (np.array(errors) < (np.radians(10), 0.03)).all(1).mean() > 0.85


@pytest.mark.parametrize("preset", ["default", "published"])
@pytest.mark.parametrize("empty", [False, True])
def test_every_preset_gets_finite_gradients(bank, kit, preset, empty):
    batch, objective = tiles(bank, kit, 2), learner(kit, preset)
    if empty:
        batch = batch._replace(
            patches=batch.patches * 0 - 1, classes=batch.classes * 0 - 1, learnable=batch.learnable & False
        )
    total(objective(batch)).backward()
    assert all(
        weights.grad is not None and weights.grad.isfinite().all() for weights in objective.model.poet.parameters()
    )
    assert objective.model.detector.trunk.stem[0].weight.grad.abs().sum() > 0


def test_a_stopped_run_resumes(bank, kit, tmp_path, monkeypatch, caplog):
    def stopping(*arguments):
        yield tiles(bank, kit, 2)
        yield tiles(bank, kit, 2)
        raise KeyboardInterrupt

    def endless(*arguments):
        return Tiles(bank, kit.parts, 420.0, 8, 2, seed=1)

    monkeypatch.setattr(loop, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(loop, "_batches", stopping)
    with pytest.raises(KeyboardInterrupt):
        loop.train(kit, loop.Plan(600, scenes=1), tmp_path)
    assert not (tmp_path / "model.json").exists()
    clock = iter(range(0, 10**9, 10**4))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(loop, "_batches", endless)
    with caplog.at_level("INFO"):
        loop.train(kit, loop.Plan(600, scenes=1), tmp_path)
    assert "resuming" in caplog.text and json.loads((tmp_path / "model.json").read_text())["training"]["tiles"] == 6


def test_train_writes_a_model_that_predict_loads(bank, tmp_path):
    workspace = shutil.copytree(DEMO, tmp_path / "kit", ignore=shutil.ignore_patterns("model"))
    jigless("generate", workspace, "--frames", 1, "--out", tmp_path / "data")
    predict = ("predict", workspace, tmp_path / "data/test/000000/rgb", "--camera", tmp_path / "data/camera.json")
    assert "no trained model" in jigless(*predict, ok=False).stderr
    jigless("train", workspace, "--minutes", 0.1)
    assert json.loads(jigless(*predict).stdout)["frame"] == 0
    assert "bundled" in jigless("train", "demo", ok=False).stderr
