"""Recordings as the SDK takes them, analysed once for each model."""

import numpy as np

from bioauth._signal.analysis import Analysis, analyse
from bioauth._signal.recording import Recording
from bioauth.internal.errors import ModelError, SignalError
from bioauth.internal.model import Model

MIN_ENROLLMENT_SECONDS = 15.0


class Probe:
    """One recording that is offered as a wearer's pulse."""

    def __init__(self, recording: Recording, channel: str | None) -> None:
        self._recording = recording
        self._channel = channel
        self._results: dict[str, Analysis | SignalError | ModelError] = {}

    def under(self, model: Model) -> Analysis:
        if model.digest not in self._results:
            try:
                self._results[model.digest] = analyse_probe(model, self._recording, self._channel)
            except (SignalError, ModelError) as error:
                self._results[model.digest] = error
        result = self._results[model.digest]
        if isinstance(result, Exception):
            raise result
        return result


def analyse_enrollment(model: Model, recording: Recording, channel: str | None) -> Analysis:
    return _sound(analyse(model, recording, channel=channel, min_seconds=MIN_ENROLLMENT_SECONDS))


def analyse_probe(model: Model, recording: Recording, channel: str | None) -> Analysis:
    return _sound(analyse(model, recording, channel=channel))


def _sound(analysis: Analysis) -> Analysis:
    """NaNs and zeros hash alike for everyone, so a model that diverged would admit anyone."""
    if not (np.isfinite(analysis.embedding).all() and analysis.embedding.any()):
        raise ModelError("The model gave an embedding of NaNs or zeros. Go back to the last one.")
    return analysis
