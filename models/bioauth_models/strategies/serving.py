"""Calling the selector and the server hook, for the central server and for sweeps alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bioauth.internal.errors import InputError
from bioauth_models.strategies.base import Notes, Seats, Strategy
from bioauth_protocol.model_step import Recipe
from bioauth_protocol.records import Terms


def seated(
    strategy: Strategy, recipe: Recipe, notes: Notes, devices: Sequence[str], least: int
) -> tuple[Recipe, Seats]:
    """The round's seats, none meaning everyone, and a recipe that makes up for their weights."""
    seats = strategy.select(notes, devices, least)
    if not seats:
        return recipe, {}
    pace = strategy.seat_pace(np.array(list(seats.values())))
    segments, offset = [], 0
    for segment in recipe.segments:
        trained = offset < recipe.trained
        segments.append(replace(segment, gain=segment.gain * pace) if trained else segment)
        offset += segment.length
    return replace(recipe, segments=tuple(segments)), seats


def check_terms(strategy: Strategy, terms: Terms) -> None:
    """Refuse a combination under which ε wouldn't mean what a reader takes it to."""
    if terms.privacy_unit == "person" and strategy.reveals == "devices":
        raise InputError(
            f"{strategy.name} publishes a figure for each device. To protect a whole person, the "
            "noise must drown that figure, and devices would be ranked by noise alone. "
            "Use the unit 'beat', or a strategy that reveals only totals."
        )
