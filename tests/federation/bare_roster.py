from bioauth.internal.arrays import unit
from bioauth_models.tasks.roster import RosterTask


class BareRoster(RosterTask):
    """A beat is its own embedding, so nothing depends on the shipped weights."""

    length = 64

    def backbone(self, tensors):
        return {}

    def embed(self, state, beats):
        return unit(beats[:, 0])
