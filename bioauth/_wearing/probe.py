"""Recordings as the SDK takes them, analysed once for each model."""

from bioauth._errors import SignalError
from bioauth._model import Model
from bioauth._signal.analysis import Analysis, analyse
from bioauth._signal.recording import Recording

MIN_ENROLLMENT_SECONDS = 15.0


class Probe:
    """One recording that is offered as a wearer's pulse."""

    def __init__(self, recording: Recording, channel: str | None) -> None:
        self._recording = recording
        self._channel = channel
        self._results: dict[str, Analysis | SignalError] = {}

    def under(self, model: Model) -> Analysis:
        if model.digest not in self._results:
            try:
                self._results[model.digest] = analyse_probe(model, self._recording, self._channel)
            except SignalError as error:
                self._results[model.digest] = error
        result = self._results[model.digest]
        if isinstance(result, SignalError):
            raise result
        return result


def analyse_enrollment(model: Model, recording: Recording, channel: str | None) -> Analysis:
    return analyse(model, recording, channel=channel, min_seconds=MIN_ENROLLMENT_SECONDS)


def analyse_probe(model: Model, recording: Recording, channel: str | None) -> Analysis:
    return analyse(model, recording, channel=channel)
