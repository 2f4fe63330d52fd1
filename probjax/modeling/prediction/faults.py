"""Why a value cannot be had. A derived quantity that meets one of these is only left out."""

from probjax.runtime.errors import DataError, ModelError

TO_A_PROCESS = "For an unknown function of time or place, predicted given the fit, use m.process."


class NoResponse(DataError):
    """It needs a response that the new data do not have."""


class NotKept(ModelError):
    """It needs draws that were not stored."""


class Unpredictable(ModelError):
    """It has no value for a new row alone."""


class Obstacle(Unpredictable):
    """The plan cannot show that it has. Tracing the function again may."""
