"""A calibrator of your own: how much stock to hold, when the shelf has room for only so much."""

import io
from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

import conformal
from conformal import BaseCalibrator, Calibrator, kit


class Fitted(NamedTuple):
    inner: Calibrator


@conformal.register_calibrator("shelf_stock")
class ShelfStock(BaseCalibrator[Fitted]):
    """An upper bound on sales, which cannot exceed the capacity of the shelf."""

    alpha: kit.Level = 0.1
    _: KW_ONLY
    capacity: float

    def check_options(self):
        if self.capacity <= 0:
            raise ValueError(f"capacity must be positive, not {self.capacity}.")

    @property
    def promise(self):
        return (
            f"Exact on average: the stock meets the demand, or fills the shelf, on at least "
            f"{1 - self.alpha:.0%} of days, if those are exchangeable with the calibration days."
        )

    def fit(self, forecast, demand):
        forecast = self._capped(forecast, "forecast")
        sales = self._capped(demand, "demand", n_rows=len(forecast))
        inner = Calibrator("difference", self.alpha, side="upper", bounds=(None, self.capacity))
        self.state_ = Fitted(inner.fit(forecast, sales))
        return self

    def predict(self, forecast):
        return self.state_.inner.predict(self._capped(forecast, "forecast"))

    def evaluate(self, forecast, demand):
        stock = self.predict(forecast)
        return kit.coverage_report(self, stock, self._capped(demand, "demand", len(stock)))

    def _capped(self, values, name, n_rows=None):
        return np.minimum(kit.read_column(values, name, n_rows=n_rows), self.capacity)


def draw(rng, n):
    forecast = rng.uniform(10, 60, n)
    return {"forecast": forecast, "demand": forecast * rng.lognormal(0, 0.3, n)}


rng = np.random.default_rng(0)
calibrator = ShelfStock(capacity=70).fit(**draw(rng, 500))

file = io.BytesIO()  # or a path
calibrator.save(file)
loaded = conformal.load(io.BytesIO(file.getvalue()), expect=ShelfStock)
print(loaded, loaded.predict([20, 65]).upper)
print(loaded.evaluate(**draw(rng, 2000)))

conformal.check_calibrator(ShelfStock(capacity=70), draw)
