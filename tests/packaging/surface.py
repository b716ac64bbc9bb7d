"""Prints the public names and their signatures: `python -m tests.packaging.surface > tests/packaging/surface.txt`."""

import inspect

from tools.public_names import constructor, members, modules, signature


def function_line(name, function):
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}def {name}{signature(function)}"


def class_lines(name, kind):
    bases = f"({', '.join(base.__name__ for base in kind.__bases__)})" if issubclass(kind, BaseException) else ""
    yield f"class {name}{bases}"
    if made_by := constructor(kind):
        yield f"    {signature(kind) if made_by is kind else function_line('__init__', made_by)}"
    for key, value in members(kind):
        if isinstance(value, property):
            yield f"    property {key}{signature(value.fget).removeprefix('(self)')}"
        else:
            yield f"    {function_line(key, value)}"


def lines():
    seen = {}
    for module, names in modules():
        yield f"== {module.__name__}"
        for name in names:
            value = getattr(module, name)
            if (first := seen.setdefault(id(value), module)) is not module:
                yield f"{name} = {first.__name__}.{name}"
            elif inspect.isclass(value):
                yield from class_lines(name, value)
            else:
                yield function_line(name, value) if inspect.isfunction(value) else name


if __name__ == "__main__":
    print(*lines(), sep="\n")
