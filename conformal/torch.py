"""Calibrates a PyTorch model from a `DataLoader`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from conformal._errors import needs_extra, warn
from conformal._exports import publish
from conformal.calibrators._base import BaseCalibrator, with_state
from conformal.calibrators._split.torch_module import Predictor

with needs_extra("torch"):
    import torch
    from torch.utils._pytree import tree_map_only

__all__ = ["Predictor", "fit"]

C = TypeVar("C", bound=BaseCalibrator[Any])

_PER_ROW = ("groups", "weights", "ids", "units")
_LABELS = ("labels", "label")


def fit(
    calibrator: C,
    model: Any,
    loader: Iterable[Any],
    *,
    output: int | str | None = None,
    progress: bool = False,
) -> C:
    """Run a model over held-out batches, and calibrate on its outputs, forgetting any earlier rows.

    A module runs in evaluation mode, on the device of its parameters; if you wrap one in a
    function, call its `eval()` first. Of a calibrator that has `partial_fit`, only one batch and
    the scores are in memory at a time.

    Args:
        calibrator: A `Calibrator`, or any other whose `fit` takes `y_pred` and `y_true`.
        model: A module or a function. It returns `y_pred`, or holds it as "logits" or "out".
        loader: Gives `(inputs, labels)`, perhaps with a dict of `groups`, `weights`, `ids` and
            `units` after them. Or it gives dicts, with those keys and "labels" beside the model's
            keyword arguments.
        output: The position or key of `y_pred`, if the model returns more, as in
            `(logits, features)`.
        progress: Show a progress bar.

    Returns:
        The same calibrator.
    """
    core = calibrator.__conformal_core__()
    fresh: Any = with_state(calibrator, None)
    ignore_label = core.spec and core.spec.options.ignore_label
    takes_pairs = core.spec is not None and core.spec.score.input == "pair"
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()

    def run(batch: Any) -> tuple[Any, Any, dict[str, Any]]:
        inputs, labels, per_row = _taken_apart(batch)
        if isinstance(inputs, dict):
            _warn_if_unshifted(inputs.get("input_ids"), labels)
            _warn_if_padding_has_a_class(inputs.get("attention_mask"), labels, ignore_label)
        outputs = _call(model, inputs)
        if output is not None:
            outputs = _chosen(outputs, output)
        return _y_pred(outputs, takes_pairs, len(labels)), labels, per_row

    with _evaluating(model), torch.no_grad():
        batches = map(run, tqdm(loader, "Calibrating", disable=not progress))
        if hasattr(fresh, "partial_fit"):
            for y_pred, y_true, per_row in batches:
                fresh.partial_fit(y_pred, y_true, **per_row)
        elif parts := list(map(_copied, batches)):
            y_pred, y_true, extras = zip(*parts, strict=True)
            is_pair = isinstance(y_pred[0], tuple)
            fresh.fit(
                tuple(map(_joined, zip(*y_pred, strict=True))) if is_pair else _joined(y_pred),
                _joined(y_true),
                **{name: _joined([part[name] for part in extras]) for name in extras[0]},
            )
    if (state := fresh.__conformal_core__().state) is None:
        raise ValueError("loader gave no rows. Pass one that has held-out rows left.")
    getattr(fresh, "threshold_", None)  # any warning about it is due now
    calibrator.state_ = state
    return calibrator


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Dropout or batch statistics would give other outputs than the model gives in use."""
    is_module = isinstance(model, torch.nn.Module)
    named = model.named_modules(remove_duplicate=False) if is_module else ()
    modes = [(module, module.training) for _, module in named if hasattr(module, "training")]
    try:
        if modes:
            _set_mode(model, False)
        yield
    finally:
        # Through train(), where a layer may undo what it did for evaluation. Parents go first.
        for module, mode in modes:
            if module.training != mode:
                _set_mode(module, mode)


def _set_mode(module: Any, training: bool) -> None:
    try:
        module.train(training)
    except NotImplementedError:  # it is or holds an exported module, whose mode is fixed
        for child in module.children():
            _set_mode(child, training)


def _call(model: Any, inputs: Any) -> Any:
    parameter = next(iter(model.parameters()), None) if hasattr(model, "parameters") else None
    if parameter is not None:
        inputs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(parameter.device), inputs)
    return model(**inputs) if isinstance(inputs, dict) else model(inputs)


def _chosen(outputs: Any, output: Any) -> Any:
    if isinstance(outputs, tuple | list | Mapping):
        with suppress(LookupError, TypeError):
            return outputs[output]
    raise TypeError(
        f"The model returned a {type(outputs).__name__}, which has no output={output!r}. Pass a "
        "position in its tuple or a key of its dict; for one tensor, leave output out."
    )


def _y_pred(outputs: Any, takes_pairs: bool, n_rows: int) -> Any:
    if isinstance(outputs, tuple) and "logits" in getattr(outputs, "_fields", ()):
        return outputs.logits  # type: ignore[attr-defined]
    if isinstance(outputs, Mapping):
        if (key := next((key for key in ("logits", "out") if key in outputs), None)) is None:
            raise TypeError(
                f"The model returned {list(outputs)}. Say which is y_pred with output=, or wrap "
                "the model in a function that returns it."
            )
        return outputs[key]
    # A list holds rows, unless each of its tensors is a whole batch.
    are_several = isinstance(outputs, tuple) or (
        isinstance(outputs, list)
        and all(torch.is_tensor(each) and each.shape[:1] == (n_rows,) for each in outputs)
        and (takes_pairs or len(outputs) != n_rows or n_rows == 1)
    )
    if not are_several:
        return outputs
    if takes_pairs and len(outputs) == 2:
        return tuple(outputs)
    if len(outputs) == 1:
        return outputs[0]
    shapes = ", ".join(str(tuple(getattr(each, "shape", ()))) for each in outputs)
    raise TypeError(
        f"The model returned a {type(outputs).__name__} of shapes {shapes}. Say which is y_pred: "
        "for (logits, features), pass output=0. Or wrap the model in a function that returns it."
    )


def _copied(batch: Any) -> Any:
    """A model or a loader may write the next batch into the same buffer."""
    return tree_map_only(np.ndarray, np.copy, tree_map_only(torch.Tensor, torch.clone, batch))


def _taken_apart(batch: Any) -> tuple[Any, Any, dict[str, Any]]:
    if isinstance(batch, Mapping) and (keys := [key for key in _LABELS if key in batch]):
        inputs = {key: batch[key] for key in batch if key not in _PER_ROW + _LABELS}
        return inputs, batch[keys[0]], {key: batch[key] for key in _PER_ROW if key in batch}
    if isinstance(batch, list | tuple) and len(batch) >= 2:
        inputs, labels, *more = batch
        if len(more) <= 1 and all(isinstance(each, Mapping) for each in more):
            return dict(inputs) if isinstance(inputs, Mapping) else inputs, labels, dict(*more)
    raise TypeError(
        'Each batch must be (inputs, labels), (inputs, labels, {"groups": ...}), or a dict with '
        '"labels". Give the loader a collate_fn that makes one of those.'
    )


def _warn_if_unshifted(tokens: Any, labels: Any) -> None:
    if isinstance(labels, torch.Tensor) and getattr(tokens, "shape", None) == labels.shape:
        is_own = labels == tokens.to(labels.device)
        if is_own.any() and (is_own | (labels < 0)).all():
            warn(
                "The labels are the input tokens. A causal language model's output at a position "
                "is about the next token, so shift the labels one step to the left."
            )


def _warn_if_padding_has_a_class(attention: Any, labels: Any, ignore_label: Any) -> None:
    if isinstance(labels, torch.Tensor) and getattr(attention, "shape", None) == labels.shape:
        found = list(set(labels[attention.to(labels.device) == 0].tolist()))
        if len(found) == 1 and found != [ignore_label] and found[0] >= 0:
            warn(
                f"Where attention_mask is 0, the label is {found[0]}, so padding counts as real "
                "tokens and those lose coverage. Label it -100, and pass ignore_label=-100."
            )


def _joined(parts: Any) -> Any:
    if isinstance(parts[0], torch.Tensor):
        return torch.cat(parts)
    return [row for part in parts for row in part]


publish(globals())
