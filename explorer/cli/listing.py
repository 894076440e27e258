import json
from typing import TYPE_CHECKING, Any

from explorer.cli import options as shared
from explorer.cli.tables import print_table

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
        rows = [(each["name"], ", ".join(each["axes"]), ", ".join(each["variants"])) for each in described]
        print_table(["problem", "axes", "variants"], rows)


def _describe(problem: "Problem") -> dict[str, Any]:
    return {
        "name": problem.name,
        "axes": list(problem.axes),
        "shapes": [list(shape) for shape in problem.shapes],
        "dtypes": list(problem.dtypes),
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


def _print_one(problem: dict[str, Any]) -> None:
    rows = [(key, _listed(problem[key])) for key in ("axes", "dtypes", "rivals") if problem[key]]
    rows += [("shape", ",".join(map(str, shape))) for shape in problem["shapes"]]
    rows += [("option", f"{name}={each['default']} ({each['allowed']})") for name, each in problem["options"].items()]
    print_table(["problem", problem["name"]], rows)
    for name, variant in problem["variants"].items():
        print(f"\nvariant {name} ({variant['arch']}, {variant['source']})")
        print_table([], [(f"  {param}", _listed(values)) for param, values in variant["params"].items()])
