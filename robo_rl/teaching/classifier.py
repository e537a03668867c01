"""Tells success from a camera and the joints, after frames that a person has marked."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl import migrations
from robo_rl.datasets.dataset import Dataset
from robo_rl.errors import InputError
from robo_rl.learn.networks.trainable import Trainable
from robo_rl.learn.offpolicy.actors import mlp
from robo_rl.learn.tensor_files import read_tensors, write_tensors
from robo_rl.learn.visual.frames import as_images, jittered
from robo_rl.learn.visual.object_encoder import FEATURES, ImageEncoder
from robo_rl.tasks.teaching import Teaching
from robo_rl.vision.images import IMAGE_SIZE, prepared

LEAST_EPISODES = 4  # with a frame of success
HELD_OUT = 4  # one episode in so many is kept for the test
UPDATES = 400
BATCH = 48
RATE = 2e-3
DOUBT = 0.3  # cost of the picture's say. Without it, a few episodes' backgrounds are learned by heart
CUES_WITH_PICTURE = 2
THRESHOLD = 0.75  # a false success misleads the learner more than a missed one


class Classifier(nn.Module):
    def __init__(self, teaching: Teaching) -> None:
        super().__init__()
        self._cues = teaching.success_cues
        width = self._cues(*torch.zeros(2, 1, len(teaching.task.robot.driven))).shape[1]
        self.retina = ImageEncoder(extra=min(width, CUES_WITH_PICTURE))
        self.looks = nn.Linear(FEATURES, 1)
        self.head = mlp(width, 64, 1)

    def forward(self, images: Tensor, joint_pos: Tensor, applied_target: Tensor) -> tuple[Tensor, Tensor]:
        """The log odds by the joints, and what the picture adds to them."""
        cues = self._cues(joint_pos, applied_target)
        return self.head(cues)[:, 0], self.looks(self.retina(images, cues[:, :CUES_WITH_PICTURE]))[:, 0]

    @torch.no_grad()
    def sees_success(self, pixels: Tensor, joint_pos: Tensor, applied_target: Tensor) -> Tensor:
        return torch.add(*self(as_images(pixels), joint_pos, applied_target)).sigmoid() > THRESHOLD


def load_classifier(path: Path, teaching: Teaching) -> tuple[Classifier, dict[str, Any]]:
    """Also its figures on the held-out frames."""
    tensors, report = read_tensors(path)
    classifier = Classifier(teaching)
    try:
        classifier.load_state_dict(migrations.classifier_weights(tensors))
    except RuntimeError:
        raise InputError(
            f"{path} does not fit this version's classifier. Move it away, and train one in the console"
        ) from None
    return classifier, report


def _frames(dataset: Dataset, marks: dict[tuple[int, int], bool], numbers: list[int]) -> list[Tensor]:
    found = []
    for number in numbers:
        columns = dataset.episode(number).columns
        for row, image in enumerate(columns.get("image", ())):
            if (number, row) in marks:
                pixels = prepared(image, IMAGE_SIZE)
                found.append((pixels, columns["joint_pos"][row], columns["applied_target"][row], marks[number, row]))
    return [torch.tensor(np.array(column)) for column in zip(*found, strict=True)]


def train_classifier(
    dataset: Dataset,
    teaching: Teaching,
    path: Path,
    updates: int = UPDATES,
    on_progress: Callable[[float], None] = lambda share: None,
) -> dict[str, Any]:
    """Whole episodes are held out, as neighbouring frames are nearly alike."""
    marks = dataset.notes().marks
    kept = set(dataset.kept())
    generator = torch.Generator().manual_seed(0)
    with_success = sorted({number for (number, _), shows in marks.items() if shows} & kept)
    without = sorted(({number for number, _ in marks} & kept) - {*with_success})
    if len(with_success) < LEAST_EPISODES:
        raise InputError(f"success is marked in {len(with_success)} episodes. Mark it in {LEAST_EPISODES} or more")
    tested = with_success[1::HELD_OUT] + without[1::HELD_OUT]
    learned, held_out = (
        _frames(dataset, marks, part) for part in (sorted({*with_success, *without} - {*tested}), tested)
    )
    if not learned or not held_out or learned[-1].all() or not learned[-1].any():
        raise InputError("the marks need camera frames of success and of no success. Give --sight.wrist, and mark more")
    pixels, joints, targets, labels = learned
    classifier = Classifier(teaching)
    trainable = Trainable(classifier, generator, 2.0)
    chances = torch.where(labels, 1 / labels.sum(), 1 / (~labels).sum())
    for step in range(updates):
        on_progress(step / updates)
        rows = torch.multinomial(chances, BATCH, True, generator=generator)
        by_joints, by_picture = classifier(jittered(as_images(pixels[rows]), generator), joints[rows], targets[rows])
        odds = torch.stack([by_joints, by_joints.detach() + by_picture])
        loss = nn.functional.binary_cross_entropy_with_logits(odds, labels[rows].float().expand(2, -1))
        loss = loss + DOUBT * by_picture.abs().mean()
        trainable.descend(loss, RATE * min(1.0, (step + 1) / 20, 2 * (1 - step / updates)))
    *inputs, truth = held_out
    said = torch.cat([classifier.sees_success(*part) for part in zip(*(c.split(256) for c in inputs), strict=True)])
    hits = int((said & truth).sum())
    report = {"precision": hits / max(int(said.sum()), 1), "recall": hits / max(int(truth.sum()), 1)}
    report |= {"frames": len(labels), "held_out": len(said)}
    write_tensors(path, {name: tensor.clone() for name, tensor in classifier.state_dict().items()}, report)
    return report
