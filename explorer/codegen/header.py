"""A C++ header that plain nvcc builds."""

import re
import shlex

from explorer.codegen.export import Export
from explorer.codegen.rendering import render
from explorer.errors import InputError


def write_header(export: Export, file_name: str | None = None) -> str:
    """The header includes itself, and needs its `file_name` for that only under an old compiler."""
    problem, signatures = export.router.problem, [overload.signature for overload in export.overloads]
    if len({tuple(each.c_types.values()) for each in signatures}) < len(signatures):
        raise InputError(f"no tensor of {problem.name} shows the dtype: pick one with --dtype")
    if export.flags:
        export.notes.append(f"build it with {shlex.join(export.flags)}, as it was measured")
    arch = export.specific_arch or f"sm_{signatures[0].sample.hardware.arch}"
    target = f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}" if export.specific_arch else f"-arch={arch}"
    file_name = re.sub(r'["\\\n]', "_", file_name or f"{problem.name}.cuh")
    return render("header.cuh", export, command=shlex.join(["-O2", target, *export.flags]), file_name=file_name)
