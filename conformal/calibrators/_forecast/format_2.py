"""Brings a state that release 0.2 saved up to date, with all that it had learned and issued."""

import numpy as np

from conformal._format.header import Saved
from conformal._typing import Array
from conformal.calibrators._forecast.grid import NEVER
from conformal.calibrators._forecast.powers import no_evidence
from conformal.calibrators._forecast.scales import N_KINDS, NEW, OWN, WILDEST, Typical
from conformal.calibrators._forecast.settled import Settled
from conformal.calibrators._forecast.sums import Sums, total, window
from conformal.calibrators._forecast.totals import Totals


def upgraded(saved: Saved) -> Saved:
    record, old = dict(saved.record), saved.arrays
    relative_error, floor, growth = record.pop("typical")
    own = {name: array for name, array in old.items() if name.startswith(("history", "ledger"))}
    weights, squares, sizes = (old[f"history_{name}"] for name in ("weights", "squares", "sizes"))
    sums = Sums(weights, squares, sizes, total(weights * (squares > 0)))
    own["history_lively"], own["evidence"] = sums.lively, no_evidence(1)
    latest = old["history_latest"]
    own["history_latest"] = np.c_[latest, latest[:, 0] * (latest[:, 1] > 0)]
    own["history_kinds"] = np.where(total(weights)[:, 0] > 0, OWN, NEW).astype(np.int8)
    own |= _pools(old) | _totals(old) | (_ledger(old, floor) if record["pages"] else {})
    # The scores of new series were measured in their size plus the floor.
    with_floor = 1 + floor / (np.median(sums.mean_size()[total(weights) > 0]) or floor)
    typical = Typical(False, 1e-6, relative_error, floor, growth)
    typical = typical._replace(error_if_new=float(relative_error * with_floor))
    model = {
        "typical": typical._asdict(),
        "clock": record.pop("clock"),
        "pages": record.pop("pages"),
    }

    arrays = {f"model0_{name}": array for name, array in own.items()}
    arrays |= {name: array for name, array in old.items() if name.startswith("waiting")}
    settled = Settled.empty(len(weights), window(weights.shape[1]))
    arrays |= {f"settled_{name}": array for name, array in settled._asdict().items()}
    arrays["naive_errors"] = np.zeros(1)
    added = {"period": None, "groups": [None], "n_errors": None, "models": [model]}
    return Saved(added | record, arrays)


def _pools(old: dict[str, Array]) -> dict[str, Array]:
    n_levels, _, n_horizons, n_bins = old["pools"].shape
    counts = np.zeros((n_levels, 1, N_KINDS, n_horizons, n_bins))
    counts[:, 0, [OWN, NEW]] = old["pools"]
    corrections = np.zeros(counts.shape[:-1]) + old["corrections"].T[:, None, None]
    return {"pools_counts": counts, "pools_corrections": corrections, "pools_paces": np.ones(1)}


def _totals(old: dict[str, Array]) -> dict[str, Array]:
    _, n_horizons, n_levels = old["totals_by_horizon"].shape
    totals = Totals.of_nothing(n_horizons, 1, n_levels)
    by_horizon, by_series = (
        np.pad(old[name], [(0, len(totals.by_group) - 3), (0, 0), (0, 0)])
        for name in ("totals_by_horizon", "totals_by_series")
    )
    totals = totals._replace(
        by_horizon=by_horizon, by_series=by_series, by_group=by_horizon.sum(axis=1, keepdims=True)
    )
    return {f"totals_{name}": array for name, array in totals._asdict().items()}


def _ledger(old: dict[str, Array], floor: float) -> dict[str, Array]:
    scales, sharers, n_rows = old["ledger_scales"], old["ledger_sharers"], len(old["ledger_series"])
    is_own = scales[:, :1] > 0
    sizes = np.abs(old["ledger_forecast"]).mean(
        axis=1, keepdims=True, where=old["ledger_times"] != NEVER
    )
    errors = np.where(is_own, scales.mean(axis=1, keepdims=True), sizes + floor)
    peers = np.float32(np.count_nonzero(old["history_n_issued"]) + 6)
    return {
        "ledger_named_origin": old["ledger_origin"],
        "ledger_spread": np.ones((n_rows, 1)),
        "ledger_groups": np.zeros((n_rows, 1), np.intp),
        "ledger_kinds": np.where(is_own, OWN, NEW).astype(np.int8),
        "ledger_scales": np.where(is_own, scales, old["ledger_scales_if_new"]),
        "ledger_limits": WILDEST * np.c_[errors, sizes + errors],
        "ledger_sharers": np.where(sharers > 0, sharers, peers),
    }
