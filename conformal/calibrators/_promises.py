"""The words that every promise shares."""

ON_AVERAGE = "Exact on average"
KINDS = (ON_AVERAGE, "Exact with probability", "Long-run", "Approximate", "None")
NOT_ALL_AT_ONCE = "; that probability is for each one, and not for all of them at once"


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def exact(claim: str, condition: str, delta: float | None = None) -> str:
    kind = ON_AVERAGE if delta is None else f"Exact with probability {percent(1 - delta)}"
    return f"{kind} over calibration sets: {claim}, if {condition}."


def exchangeable(n_calibration: int | None, counted: str = "rows") -> str:
    """The usual condition. Before `fit`, the number of rows is not known."""
    number = "" if n_calibration is None else f"{n_calibration:,} "
    return (
        f"new {counted} are exchangeable with the {number}calibration {counted}, which the model "
        "has not seen"
    )


def rows_covered(alpha: float, joint: bool) -> str:
    return f"{percent(1 - alpha)} of new rows are covered{'' if joint else ' in each output'}"
