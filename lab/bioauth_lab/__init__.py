"""Data sets, pretraining, evaluation and simulation. Private: use the `bioauth` command."""
