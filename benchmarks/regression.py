"""The calibrated twin's rival, as `calibrate` fits it, for logs that are given as arrays."""

from softtwin.lab.rivals.fitting import Search


class Regression:
    """The regression on past inputs or the ARX model, whichever has the less cross-validated error on these logs.

    Each log is its times (T,), inputs (T, chambers) and outputs (T, axes).
    """

    def __init__(self, logs):
        search = Search(logs)
        self.model = min(search.regression(), search.arx(), key=lambda model: search.error(model.form))
        self.form = f"{'ARX' if self.model.form.poles else 'regression'}, {self.model.form}"

    def __call__(self, time, inputs):
        """The outputs (T, axes) that it predicts from the inputs alone."""
        return self.model(time, inputs)
