"""Shows the constructors that calibrators get from their fields, which the source does not."""

import inspect

import griffe

import conformal


class Signatures(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        real = getattr(conformal, cls.name, None)
        if "__conformal_options__" not in getattr(real, "__dict__", {}) or inspect.isabstract(real):
            return
        parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
        for name, each in inspect.signature(real).parameters.items():
            default = None if each.default is each.empty else repr(each.default)
            kind = griffe.ParameterKind[each.kind.name.lower()]
            parameters.append(griffe.Parameter(name, kind=kind, default=default))
            cls.members.pop(name, None)
        cls.set_member(
            "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        )
