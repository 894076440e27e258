"""Fills the templates. The header and the PyTorch extensions share their kernels and their host code."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from explorer import __version__
from explorer.codegen.export import Export
from explorer.codegen.names import identifier, one_line
from explorer.codegen.printing import cpp, python
from explorer.codegen.route_code import route_body
from explorer.codegen.routes import ARCHITECTURES
from explorer.codegen.signatures import GPU_PROPERTIES, Signature, size_variable
from explorer.codegen.sources import merged_sources, prelude_of
from explorer.model.dtypes import DTYPES


def render(template: str, export: Export, **more: Any) -> str:
    problem = export.router.problem
    name = identifier(problem.name) + "_tuned"
    hoisted: dict[str, None] = {}
    macros: dict[str, str] = {}  # A macro selects each source.
    builds = {}
    for route in export.routes:
        unit, stem = route.unit, problem.variants[route.config.variant].path.stem
        macro = macros.setdefault(unit.source, identifier(f"source {stem}".upper(), macros.values()))
        prelude, own_macros = prelude_of(unit, hoisted)
        lowest_arch = min(each.lowest_arch for each in export.routes if each.unit == unit)
        builds[unit] = {"prelude": prelude, "source": macro, "macros": [*own_macros, macro], "lowest_arch": lowest_arch}
    sources = merged_sources({macro: text for text, macro in macros.items()}, hoisted)
    for overload in export.overloads:
        dtypes = (DTYPES[tensor.dtype(overload.signature.sample.case)] for tensor in problem.tensors.values())
        hoisted |= {f"#include <{dtype.header}>": None for dtype in dtypes if dtype.header}
    context = {
        "name": name,
        "preface": _preface(export),
        "overloads": export.overloads,
        "plain_only": export.router.plain_only,
        "has_tensor_maps": any(launch.has_tensor_maps for route in export.routes for launch in route.plan.launches),
        "hoisted": hoisted,
        "sources": sources,
        "builds": builds,
        "lowest_arch": f"{name.upper()}_LOWEST_ARCH",
    }
    return _environment().get_template(template).render(context | more)


def _preface(export: Export) -> list[str]:
    winners = [winner for overload in export.overloads for winner in overload.winners]
    lines = [
        f"{export.router.problem.name}, tuned on {winners[0][0].hardware.name} and exported by explorer {__version__}."
    ]
    for sample, route, time_us in winners:
        lines.append(f"{sample.case}: {f'{time_us:.2f} us' if time_us else 'not timed'} with {route.config}")
    return [*lines, *(f"Note: {note}." for note in export.notes)]


def _stored_sizes(signature: Signature) -> list[str]:
    """Lists of sizes whose products must stay within 64 bits: each tensor's, and each size that no tensor has."""
    shapes = list(signature.shapes.values())
    alone = [name for name in signature.sizes if not any(size_variable(name) in shape for shape in shapes)]
    return list(dict.fromkeys([*alone, *(", ".join(map(cpp, shape)) for shape in shapes if shape)]))


def _parameters(signature: Signature, pointer: str | None = None) -> list[str]:
    """The C++ declarations, with `pointer` as every tensor's type if it is given."""
    types = signature.c_types.items()
    return [f"{pointer if pointer and c_type.endswith('*') else c_type} {name}" for name, c_type in types]


def _python_text(text: str) -> str:
    """A Python literal, raw and over several lines where the text allows."""
    return repr(text) if '"""' in text or "\r" in text or not text.endswith("\n") else f'r"""\n{text}"""'


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(cpp=cpp, python=python, one_line=one_line, python_text=_python_text)
    environment.filters.update(parameters=_parameters, stored_sizes=_stored_sizes, route_body=route_body)
    environment.globals.update(gpu_properties=GPU_PROPERTIES, oldest_arch=ARCHITECTURES[0])
    return environment
