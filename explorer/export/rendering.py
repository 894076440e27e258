"""What the templates of the header and of the PyTorch extensions share."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from explorer import __version__
from explorer.export.expressions import negation, parts
from explorer.export.forms import GPU_PROPERTIES, Example, Form
from explorer.export.kernel_code import KernelCode
from explorer.export.names import identifier, one_line
from explorer.export.package import Package, Service
from explorer.export.printing import cpp, python
from explorer.export.route_code import route_body
from explorer.export.routes import ARCHITECTURES
from explorer.model.arguments import Scalar
from explorer.model.dtypes import DTYPES


@dataclass(frozen=True)
class Member:
    """Of a call, as C++ sees it."""

    name: str
    declared_type: str
    is_tensor: bool = False

    @property
    def stored_type(self) -> str:
        return "const void*" if self.is_tensor else self.declared_type


def render(template: str, package: Package, plain_only: bool = False, **more: Any) -> str:
    name = identifier(package.problem.name) + "_tuned"
    macro = f"{name.upper()}_LOWEST_ARCH"
    kernels = KernelCode(package, f"{name}_kernels", macro)
    for service in package.services:
        dtypes = (DTYPES[tensor.dtype(service.form.example.case)] for tensor in package.problem.tensors.values())
        kernels.hoisted |= {f"#include <{dtype.header}>": None for dtype in dtypes if dtype.header}
    return (
        _environment()
        .get_template(template)
        .render(
            name=name,
            preface=list(map(one_line, _preface(package))),
            lowest_arch=macro,
            gpu_properties=GPU_PROPERTIES,
            plain_only=plain_only,
            kernels=kernels,
            forms=[_form(service, kernels) for service in package.services],
            **more,
        )
    )


def members(form: Form) -> list[Member]:
    found = []
    for name, argument in form.problem.arguments.items():
        if isinstance(argument, Scalar):
            c_type = {bool: "bool", int: "long long"}.get(type(argument.default), "double")
            found.append(Member(form.arguments[name], c_type))
        else:
            element = DTYPES[argument.dtype(form.example.case)].c_type.replace("long long", "std::int64_t")
            found.append(Member(form.arguments[name], f"{'' if argument.writes else 'const '}{element}*", True))
    return found + [Member(name, "long long") for name in form.sizes]


def python_text(text: str) -> str:
    """A Python literal, raw and over several lines where the text allows."""
    if '"""' in text or "\r" in text or not text.endswith("\n"):
        return repr(text)
    return f'r"""\n{text}"""'


def _preface(package: Package) -> list[str]:
    groups = [group for service in package.services for group in service.groups]
    gpu = groups[0].example.hardware.name
    return [
        f"{package.problem.name}, tuned on {gpu} and exported by explorer {__version__}.",
        *(f"{group.example.case}: {group.figure} with {group.routes[0].config}" for group in groups),
        *(f"Note: {note}." for note in package.notes),
    ]


def _form(service: Service, kernels: KernelCode) -> dict[str, Any]:
    form, listed = service.form, members(service.form)
    names = {route: f"route_{index}" for index, route in enumerate(service.routes)}
    tensors = {form.arguments[name]: tensor for name, tensor in form.problem.tensors.items()}
    shapes = dict(zip(tensors, form.shapes.values(), strict=True))
    storable = [form.sizes[index : index + 1] for index in range(len(form.sizes))]
    storable = [sizes for sizes in storable if not any(form.variable(sizes[0]) in each for each in shapes.values())]
    storable += [list(map(cpp, shape)) for shape in shapes.values() if shape]
    far: dict[str, list[str]] = {}
    for example, route in sorted(service.far.items(), key=lambda each: each[0].place):
        far.setdefault(names[route], []).append(_row(example, names[route]))
    return {
        "name": form.name,
        "members": listed,
        "sizes": form.sizes,
        "compared": list(map(cpp, form.place)) or ["0"],
        "names": ", ".join(each.name for each in listed),
        "parameters": ", ".join(f"{each.declared_type} {each.name}" for each in listed),
        "raw_parameters": ", ".join(
            f"{'Address' if each.is_tensor else each.declared_type} {each.name}" for each in listed
        ),
        "cast_names": ", ".join("(const void*)" * each.is_tensor + each.name for each in listed),
        "tensors": [
            f"{name}[{', '.join(map(python, shapes[name]))}]" + ", or nullptr" * tensor.optional
            for name, tensor in tensors.items()
        ],
        "refusals": [
            *dict.fromkeys(f"!is_storable({{{', '.join(sizes)}}})" for sizes in storable),
            *(cpp(negation(part)) for part in parts("and", form.is_valid)),
        ],
        "routes": [
            {
                "name": name,
                "comment": one_line(route.config),
                "lowest_arch": route.lowest_arch * (route.lowest_arch > ARCHITECTURES[0]),
                "body": route_body(form, route, kernels.kernels[route.unit]),
            }
            for route, name in names.items()
        ],
        "table": [
            *(
                _row(group.example, names[route]) + f"  // {group.figure}" * (route is group.routes[0])
                for group in service.groups
                for route in group.routes
            ),
            *(" ".join(rows[start : start + 3]) for rows in far.values() for start in range(0, len(rows), 3)),
        ],
        "fallbacks": [names[route] for route in service.fallbacks],
    }


def _row(example: Example, route: str) -> str:
    return "{{" + ", ".join(map(str, example.place)) + "}, " + route + "},"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["python_text"] = python_text
    return environment
