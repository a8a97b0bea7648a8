"""The paper's task: one output for each known person, on a fixed backbone.

Each output row is that person's template, and everyone in the federation receives it.
"""

import numpy as np
from scipy.special import log_softmax

from bioauth._arrays import Floats, Tensors, unit
from bioauth._errors import InputError
from bioauth._protocol.step import Recipe
from bioauth_models.network import EMBEDDING_SIZE, PulseNetwork
from bioauth_models.tasks.base import LocalData
from bioauth_models.tasks.parts import (
    Layout,
    Part,
    beats_per_device,
    clipped_rows,
    first_statistics,
)

HEAD = "roster.weight"
_LEARNING_RATE = 2.0
_MOMENTUM = 0.8


class RosterTask:
    name = "roster"

    def start(self, network: Tensors, *, classes: int) -> Tensors:
        if classes < 2:
            raise InputError(f"A roster needs at least 2 people, not {classes}.")
        head = np.zeros((classes, EMBEDDING_SIZE), dtype=np.float32)
        return PulseNetwork.holding(network).tensors() | {HEAD: head} | first_statistics(clip=1.0)

    def recipe(self, state: Tensors) -> Recipe:
        layout = self._layout(state)
        # A row hears from one device in `classes`, and the step rule averages over all of them.
        gain = -_LEARNING_RATE * len(state[HEAD]) / beats_per_device(state)
        return layout.recipe(state, [layout.segment(HEAD, gain, momentum=_MOMENTUM)])

    def contribute(self, state: Tensors, recipe: Recipe, data: LocalData) -> Floats:
        layout = self._layout(state)
        layout.check(recipe)
        classes = len(state[HEAD])
        if len(data.labels) != len(data.beats) or not np.isin(data.labels, range(classes)).all():
            raise InputError(f"Each beat needs a label from 0 to {classes - 1}: its roster row.")
        embeddings = _embeddings(state, data.beats)
        # A beat's cross-entropy gradient is its error times its embedding, which has length 1.
        errors = np.exp(_log_odds(state, embeddings))
        errors[np.arange(len(errors)), data.labels] -= 1
        gradient = clipped_rows(errors, recipe.clip).T @ embeddings
        return layout.update({HEAD: gradient}, np.linalg.norm(errors, axis=1), recipe.clip)

    def finish(self, state: Tensors) -> Tensors:
        return PulseNetwork.holding(state).tensors() | {HEAD: state[HEAD]}

    def _layout(self, state: Tensors) -> Layout:
        if HEAD not in state:
            raise InputError("This model has no roster. Start it with the roster task.")
        return Layout(self.name, Part({HEAD: state[HEAD].size}, share=1))


def scores(state: Tensors, beats: Floats) -> Floats:
    """For each beat, the log-probability of each person."""
    return _log_odds(state, _embeddings(state, beats))


def _embeddings(state: Tensors, beats: Floats) -> Floats:
    return clipped_rows(unit(PulseNetwork.holding(state).embed(beats)), 1.0)


def _log_odds(state: Tensors, embeddings: Floats) -> Floats:
    logits = embeddings @ state[HEAD].T
    normalised: Floats = log_softmax(logits, axis=1) if len(logits) else logits
    return normalised
