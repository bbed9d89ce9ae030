"""Says what a split calibrator promises."""

from conformal._reports.promises import NOT_ALL_AT_ONCE, exact, exchangeable, percent, rows_covered
from conformal._tasks.options import SharedOptions
from conformal.calibrators._split.guarantee import Guarantee
from conformal.calibrators._split.state import SplitState


def describe(guarantee: Guarantee, options: SharedOptions, state: SplitState | None) -> str:
    given = state.task.schema.per_row if state else frozenset()
    has_units = "units" in given or options.class_axis is not None or guarantee.per_unit == "all"
    coverage = percent(1 - guarantee.alpha)
    if not has_units:
        claim = f"at least {rows_covered(guarantee.alpha, joint=True)}"
    elif guarantee.per_unit == "all":
        claim = f"at least {coverage} of new units are covered in all their rows"
    else:
        claim = f"at least {coverage} of a new unit's rows are covered"
    if not options.joint:
        claim += ", in each output by itself"
    if guarantee.class_conditional:
        claim += (
            ", in each class"
            if guarantee.class_conditional is True
            else ", in each cluster of classes"
        )
    if guarantee.class_alpha:
        own = [f"{percent(1 - level)} in {key!r}" for key, level in guarantee.class_alpha.items()]
        claim += f" ({', '.join(own)})"
    if "groups" in given:
        claim += ", within each group"
    condition = exchangeable(state.n_rows if state else None, "units" if has_units else "rows")
    if "weights" in given:
        condition += ", apart from a shift that the weights describe exactly"
    if guarantee.class_weights == "balanced":
        claim = f"coverage averaged over the classes is about {coverage}"
        claim += " within each group" if "groups" in given else ""
        return f"Approximate: {claim}, if {condition}."
    if guarantee.class_weights is not None:
        condition += (
            ", apart from a change in the classes' shares that class_weights describe exactly"
        )
    if guarantee.delta and (guarantee.class_conditional or "groups" in given or not options.joint):
        condition += NOT_ALL_AT_ONCE
    if guarantee.fallback:
        condition += "; a group or class that is unseen or too small falls back, and has no promise"
    if guarantee.fallback == "pooled" and (state is None or state.quantiles.has_pool):
        condition += f", but all such together get about {coverage}"
    if options.absent_label is not None:
        condition += "; absent truths are misses, and their share must be well below alpha"
    return exact(claim, condition, guarantee.delta)
