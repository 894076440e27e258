"""A C++ header that plain nvcc builds."""

import shlex
import warnings

from explorer.errors import InputError
from explorer.export.names import one_line
from explorer.export.package import Package
from explorer.export.rendering import members, render
from explorer.export.stored import ExportWarning


def write_header(package: Package) -> str:
    signatures = [tuple(each.declared_type for each in members(service.form)) for service in package.services]
    if len(set(signatures)) < len(signatures):
        raise InputError(f"no tensor of {package.problem.name} shows the dtype: pick one with --dtype")
    if package.flags:
        warnings.warn(f"build it with {shlex.join(package.flags)}, as it was measured", ExportWarning, stacklevel=2)
    arch = package.specific_arch or f"sm_{package.services[0].form.example.hardware.arch}"
    target = f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}" if package.specific_arch else f"-arch={arch}"
    return render("header.cuh", package, command=one_line(shlex.join(["-O2", target, *package.flags])))
