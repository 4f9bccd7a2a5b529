"""Starting from another model, and holding parts of the network still."""

import logging

from torch import nn

from jigless.errors import JiglessError
from jigless.networks.model import Model
from jigless_training.plan import Plan

log = logging.getLogger(__name__)
_PER_CLASS = ("detector.heads.", "class_logits.", ".rotation.", ".position.")


def transfer(model: Model, source: Model) -> None:
    """Takes every tensor that fits. The layers that speak of classes start afresh unless the parts are the same."""
    if source.config.detector != model.config.detector:
        raise JiglessError(
            f"the model to start from has the {source.config.detector} detector, not {model.config.detector}"
        )
    own, same_parts = model.state_dict(), source.config.parts == model.config.parts
    fitting = {
        name: tensor
        for name, tensor in source.state_dict().items()
        if name in own and own[name].shape == tensor.shape and (same_parts or not any(it in name for it in _PER_CLASS))
    }
    model.load_state_dict(fitting, strict=False)
    log.info("starting from %d of %d tensors", len(fitting), len(own))


def freeze(model: Model, plan: Plan) -> None:
    """A percentage counts the detector's parameter tensors from its input, as Scaled-YOLOv4's recipes do."""
    tensors = list(model.detector.parameters())
    for tensor in tensors[: len(tensors) if plan.learns == "poet" else int(plan.freeze_percent * len(tensors) / 100)]:
        tensor.requires_grad_(False)
    model.poet.requires_grad_(plan.learns != "detector")


def set_training(network: nn.Module) -> None:
    """A frozen batch norm keeps its statistics too."""
    for module in network.modules():
        module.training = not isinstance(module, nn.BatchNorm2d) or module.weight.requires_grad
