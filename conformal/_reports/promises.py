"""The words that every promise shares."""

ON_AVERAGE = "Exact on average"
KINDS = (ON_AVERAGE, "Exact with probability", "Long-run", "Approximate", "None")
NOT_ALL_AT_ONCE = "; that probability is for each one, and not for all of them at once"


def percent(share: float) -> str:
    """Write a share for a promise, such as "90%" or "99.95%".

    Args:
        share: A number from 0 to 1.

    Returns:
        The text.
    """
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


def exact_promise(
    claim: str,
    *,
    n_calibration: int | None,
    counted: str = "rows",
    delta: float | None = None,
    in_each_group: bool = False,
) -> str:
    """Word a promise that needs only exchangeable rows.

    Args:
        claim: What holds, such as "90% of new rows are covered".
        n_calibration: The number of calibration rows, or None before `fit`.
        counted: What to call those rows.
        delta: The chance of falling short, if the promise has one.
        in_each_group: Whether it holds for each group by itself.

    Returns:
        The sentence.
    """
    condition = exchangeable(n_calibration, counted)
    if in_each_group:
        claim += ", within each group"
        condition += NOT_ALL_AT_ONCE if delta else ""
    return exact(claim, condition, delta)


def rows_covered(alpha: float, joint: bool) -> str:
    return f"{percent(1 - alpha)} of new rows are covered{'' if joint else ' in each output'}"
