"""Lists the public names with their signatures. `python tests/public_api.py` prints the list."""

import importlib
import inspect
import json

import pydantic

MODULES = [
    *("", ".calibrators", ".calibrators.bounds", ".calibrators.snapshot", ".dask", ".kit", ".lvq"),
    *(".metrics", ".planning", ".plots", ".report", ".scores", ".sklearn", ".storage"),
    *(".torch", ".training", ".tuning"),
]


def public_objects():
    """Yield the path of each exported name, and of each member that the library gave a class."""
    for suffix in MODULES:
        module = importlib.import_module(f"conformal{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}:{name}", value
            for member in own_members(value) if inspect.isclass(value) else ():
                yield f"{module.__name__}:{name}.{member}", inspect.getattr_static(value, member)


def own_members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("conformal")]
    names = {name for base in own for name in vars(base) if not name.startswith(("_", "tree_"))}
    theirs = {*dir(pydantic.BaseModel), "set_score_request", "set_fit_request", "extra_repr"}
    return sorted(names - theirs)


def parameters(value):
    """Return [name, kind, default] for each parameter, or None for what is not called."""
    value = getattr(value, "__func__", value)
    is_own_class = inspect.isclass(value) and not issubclass(value, Exception | pydantic.BaseModel)
    if not (inspect.isfunction(value) or is_own_class):
        return None
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(value).parameters.values()
        if not p.name.startswith("_")
    ]


if __name__ == "__main__":
    lines = [f'"{path}": {json.dumps(parameters(value))}' for path, value in public_objects()]
    print("{\n" + ",\n".join(lines) + "\n}")
