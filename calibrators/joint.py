"""Three measurements of a tumour at once, in a box and in an ellipsoid."""

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

from conformal import Calibrator, JointCalibrator

cells = load_breast_cancer(as_frame=True).data
X, y = cells.filter(like="mean"), cells[["worst radius", "worst perimeter", "worst area"]]
X_train, X_rest, y_train, y_rest = train_test_split(X, y, train_size=0.3, random_state=0)
predicted = LinearRegression().fit(X_train, y_train).predict(X_rest)

for calibrator in (
    Calibrator("absolute_difference"),
    JointCalibrator(),
    JointCalibrator(shape="ellipsoid"),
):
    calibrator.fit(predicted[:200], y_rest[:200])
    coverage = calibrator.evaluate(predicted[200:], y_rest[200:]).measured
    volume = calibrator.predict(predicted).volume[0]
    print(f"{calibrator}: {coverage:.0%} covered, volume {volume:,.0f}")
