import json
from typing import TYPE_CHECKING, Any

from explorer.cli import options as shared
from explorer.cli.tables import print_table
from explorer.model.case import shape_text

if TYPE_CHECKING:
    from explorer.model.problem import Problem


def list_problems(problem: shared.AnyProblem = None, as_json: shared.Json = False) -> None:
    """Show the built-in problems, or one problem's variants and parameters."""
    from explorer.catalog import built_in_names, find_problem

    described = [_describe(find_problem(name)) for name in ([problem] if problem else built_in_names())]
    if as_json:
        print(json.dumps(described[0] if problem else described, indent=2))
    elif problem:
        _print_one(described[0])
    else:
        _print_all(described)


def _describe(problem: "Problem") -> dict[str, Any]:
    return {
        "name": problem.name,
        "axes": list(problem.axes),
        "shapes": [list(shape) for shape in problem.shapes],
        "dtypes": list(problem.dtypes),
        "arguments": {name: type(argument).__name__ for name, argument in problem.arguments.items()},
        "options": {
            name: {"default": option.default, "allowed": _listed(option.allowed)}
            for name, option in problem.options.items()
        },
        "rivals": list(problem.rivals),
        "variants": {
            name: {"source": str(variant.path), "arch": variant.arch, "params": variant.params}
            for name, variant in problem.variants.items()
        },
    }


def _listed(values: Any) -> str:
    if isinstance(values, range):
        return f"{values[0]} to {values[-1]}"
    return ", ".join(str(value) or '""' for value in values)


def _print_all(problems: list[dict[str, Any]]) -> None:
    from explorer.catalog import built_in_families

    rows = [
        (each["name"], shape_text(next(iter(each["shapes"]), ())), _listed(each["axes"]), _listed(each["variants"]))
        for each in problems
    ]
    print_table(["problem", "default shape", "axes", "variants"], rows)
    for family in built_in_families():
        print(f"\nAlso any name that matches {family.pattern}")


def _print_one(problem: dict[str, Any]) -> None:
    rows = [(key, _listed(problem[key])) for key in ("axes", "dtypes", "rivals") if problem[key]]
    rows += [("arguments", ", ".join(f"{name} ({kind})" for name, kind in problem["arguments"].items()))]
    rows += [("shape", shape_text(shape)) for shape in problem["shapes"]]
    rows += [("option", f"{name}={each['default']} ({each['allowed']})") for name, each in problem["options"].items()]
    print_table(["problem", problem["name"]], rows)
    for name, variant in problem["variants"].items():
        print(f"\nvariant {name} ({variant['arch']}, {variant['source']})")
        print_table([], [(f"  {param}", _listed(values)) for param, values in variant["params"].items()])
