"""A device in a federation. The names in `__all__` are public, and everything else may change."""

from bioauth_edge.forgetting import ErasureReport
from bioauth_edge.member import Member, TrainingRecording, TrainingReport

__all__ = ["ErasureReport", "Member", "TrainingRecording", "TrainingReport"]
