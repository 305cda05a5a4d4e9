"""Tracking a series of pictures, which shows faults of the setup that no single picture does."""

import logging

import numpy as np

from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.tracking.base import Detection, MissingMarkersError, Tracker
from softtwin.hw.tracking.pixels import Points

SWAPPED = "Check in the tracker's overlay that its base is at the clamp, and not at the free end"
_TRAVEL = 0.015
"""A marker that travels less than this share of the length is taken to be still."""


class Series:
    """Measures pictures one by one, and remembers the first refusal."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.refused = tracker, 0
        self.first_refusal: MissingMarkersError | None = None
        self._ends: list[Points] = []

    def measure(self, name: str, image: Image) -> Detection | None:
        """Measure a picture, or return None if it is refused. Messages call it `name`."""
        try:
            found = self.tracker.measure(image)
        except MissingMarkersError as error:
            self.refused += 1
            self.first_refusal = self.first_refusal or MissingMarkersError(f"{name}: {error}", error.missing)
            return None
        except InvalidValueError as error:
            raise InvalidValueError(f"{name}: {error}") from None
        self._ends.append(found.markers[[0, -1]] @ (1, 1j))
        return found

    def finish(self) -> None:
        """Refuse a tracker that was set up from the tip to the base, and warn of the pictures that were refused."""
        ends = np.reshape([each for each in self._ends if np.isfinite(each).all()], (-1, 2))
        base, tip = abs(ends - ends[:1]).max(axis=0, initial=0)
        if self.tracker.is_clamped and base > max(_TRAVEL * self.tracker.length, 3 * tip):
            raise InvalidValueError(f"the base moves by {1e3 * base:.1f} mm, and the tip by {1e3 * tip:.1f}. {SWAPPED}")
        if self.first_refusal and self._ends:
            advice = f". {SWAPPED}" * (self.refused > len(self._ends))
            total = self.refused + len(self._ends)
            logging.getLogger("softtwin").warning(
                "%d of %d pictures were refused. The first is %s%s", self.refused, total, self.first_refusal, advice
            )
