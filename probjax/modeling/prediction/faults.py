"""Why a value cannot be predicted. A derived quantity that meets one is left out, with no error."""

from probjax.runtime.errors import DataError, ModelError

TO_A_PROCESS = "For an unknown function of time or place, predicted given the fit, use m.process."


class NoResponse(DataError):
    """The value needs a response that the new data do not have."""


class NotKept(ModelError):
    """The value needs draws that were not stored."""


class Unpredictable(ModelError):
    """The value for a new row would depend on which other rows are asked for."""


class CannotReplay(Unpredictable):
    """The fitted program cannot give the value, but tracing the function again may (`retrace`)."""
