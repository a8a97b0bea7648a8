"""Unlearning in a roster. A device may move its own wearer's row, and no other."""

from dataclasses import dataclass

import numpy as np
import torch

from bioauth.internal.arrays import Floats, Ints, Tensors, unit
from bioauth.internal.errors import InputError
from bioauth_models.strategies.base import CLASSES, HEAD
from bioauth_models.strategies.softmax import log_softmax
from bioauth_models.tasks.base import LocalData
from bioauth_models.tasks.roster import RosterTask
from bioauth_models.unlearning.base import Examples
from bioauth_models.unlearning.recovery import distillation_loss, without_momentum
from bioauth_models.unlearning.stand_ins import synthetic_examples

# As shares of the row's length. Real examples can repair more than stand-ins can.
_RADIUS, _RADIUS_WITH_EXAMPLES = 0.65, 1.0
_LEFT_OUT = 0.5  # more forgets more, and leaves the wearer less likely to be recognised
_LESSONS = 30
_RATE_PER_ROW = 1 / 3
_MOMENTUM = 0.9

Labelled = tuple[Floats, Ints]


@dataclass(frozen=True)
class RosterUnlearner:
    task: RosterTask
    # Once each beat's gradient is normalised it no longer depends on the row, so one step is all.
    steps: int = 1

    def rows(self, state: Tensors) -> int:
        return len(state[HEAD])

    def without_row(self, state: Tensors, row: int) -> Tensors:
        rows, kept = self.rows(state), without_momentum(state)
        if not 0 <= row < rows:
            raise InputError(f"The roster has no row {row}.")
        now, then = (
            self.task.strategy.statistics(self.task.name, count, self.size(state))
            for count in (rows, rows - 1)
        )
        for statistic, shrunk in zip(now, then, strict=True):
            if shrunk.size < statistic.size:
                by_row = state[statistic.name].reshape(rows, -1)
                kept[statistic.name] = np.delete(by_row, row, axis=0).ravel()
        return kept | {HEAD: np.delete(state[HEAD], row, axis=0), CLASSES: state[CLASSES] - 1}

    def size(self, state: Tensors) -> int:
        return int(state[HEAD].shape[1])

    def gradient(self, state: Tensors, ascent: Floats, data: LocalData) -> Floats:
        total: Floats = self.task.embed(state, data.beats).sum(axis=0)
        return -total

    def course(
        self, state: Tensors, ascent: Floats, row: int, examples: Examples | None
    ) -> "_RosterDistillation":
        head = state[HEAD]
        move = np.zeros_like(head)
        move[row] = np.linalg.norm(head[row]) * ascent
        if examples is None or row not in examples.labels:  # nothing would mend the wearer's row
            lessons, exam = _stand_ins(head, row, ascent), self._synthetic_exam(state, row)
            return _RosterDistillation(state, _RADIUS * move, lessons, exam)
        lessons, exam = (
            (self.task.embed(state, part.beats), part.labels) for part in examples.parts()
        )
        return _RosterDistillation(state, _RADIUS_WITH_EXAMPLES * move, lessons, exam)

    def _synthetic_exam(self, state: Tensors, row: int) -> Labelled:
        """The other rows, and synthetic beats that the published model gives to them.

        The less certain half is left out: any change at all would flip some of those.
        """
        embeddings = np.vstack(
            [self.task.embed(state, synthetic_examples().beats), unit(state[HEAD])]
        )
        odds = log_softmax(embeddings @ state[HEAD].T)
        labels, certainty = odds.argmax(axis=1), odds.max(axis=1)
        kept = (labels != row) & (certainty >= np.median(certainty))
        return embeddings[kept], labels[kept]


def _stand_ins(head: Floats, row: int, ascent: Floats) -> Labelled:
    """Each row stands for its person, the wearer's with less of its part along the ascent.

    Synthetic beats won't do: they span the embedding, so a linear student would relearn the
    teacher whole, forgotten beats included.
    """
    embeddings, forgotten = unit(head), unit(ascent)
    along = (embeddings[row] @ forgotten) * forgotten
    embeddings[row] = unit(embeddings[row] - _LEFT_OUT * along)
    return embeddings, np.arange(len(head))


def _no_longer_than(published: Floats, head: Floats) -> Floats:
    """Hard labels lengthen a young roster's rows, and with them what is left of the forgotten."""
    most, lengths = (np.linalg.norm(each, axis=1, keepdims=True) for each in (published, head))
    return np.asarray(unit(head) * np.minimum(lengths, most), dtype=np.float32)


@dataclass(frozen=True)
class _RosterDistillation:
    published: Tensors
    move: Floats
    lessons: Labelled
    exam: Labelled

    def moved(self, strength: float) -> Tensors:
        head = self.published[HEAD] + strength * self.move
        return self.published | {HEAD: head.astype(np.float32)}

    def taught(self, student: Tensors) -> Tensors:
        embeddings = torch.tensor(self.lessons[0], dtype=torch.float32)
        labels = torch.tensor(self.lessons[1], dtype=torch.int64)
        teacher = embeddings @ torch.tensor(self.published[HEAD]).T
        head = torch.tensor(student[HEAD], requires_grad=True)
        velocity = torch.zeros_like(head)
        for _ in range(_LESSONS):
            loss = distillation_loss(embeddings @ head.T, teacher, labels)
            (gradient,) = torch.autograd.grad(loss, head)
            velocity = _MOMENTUM * velocity - _RATE_PER_ROW * len(head) * gradient
            head.data += velocity
        return student | {HEAD: _no_longer_than(self.published[HEAD], head.detach().numpy())}

    def quality(self, state: Tensors) -> float:
        embeddings, labels = self.exam
        right = (embeddings @ state[HEAD].T).argmax(axis=1) == labels
        return float(right.mean()) if len(right) else 1.0
