"""Every private name of Triton that explorer uses, so that a new release of Triton needs changes only here."""

import ast
import copy
import itertools
import linecache
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime import Autotuner, Heuristics, JITFunction, driver
from triton.runtime.cache import triton_key
from triton.runtime.jit import ConstexprFunction, create_function_from_signature

from explorer.errors import InputError

WARP_SIZE = 32
hash_installation = triton_key  # It reads 400 MB, once in each process that compiles or launches.
_JIT_KEYWORDS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
_NEEDS_BFLOAT16_MATHS = re.compile(
    r"\b(arith\.(?!extf|truncf|select|bitcast)|math\.|tt\.(dot|atomic|reduce|scan)).*bf16"
)


class Definition(NamedTuple):
    """A decorated function, apart from the globals that it uses."""

    kind: type
    text: str  # It starts at `def`.
    keywords: dict[str, Any]
    module: str
    qualified_name: str
    file: str
    first_line: int
    lines: list[str]  # These start at the first decorator.

    @property
    def placed_text(self) -> str:
        """Each line has the number that it has in its file."""
        return "\n" * (self.first_line - 1 + len(self.lines) - self.text.count("\n")) + self.text


@dataclass(frozen=True)
class Binary:
    files: dict[str, bytes]  # These are the cubin and its metadata.
    signature: dict[str, Any]
    hash: str
    compile_ms: float
    registers: int
    spill_bytes: int
    shared_bytes: int
    scratch_bytes_per_program: int
    needs_bfloat16_maths: bool


def is_decorated(value: Any) -> bool:
    return isinstance(value, JITFunction | ConstexprFunction) or _is_interpreted(value)


def is_stripped(function: Any) -> bool:
    """torch.compile takes the Python function and the lock out of its kernels, and then copies and pickles the rest."""
    return function.fn is None or function._hash_lock is None


def is_interpreting() -> bool:
    """Under TRITON_INTERPRET=1, Triton's own library cannot be compiled."""
    return bool(knobs.runtime.interpret)


def unwrap(kernel: Any) -> tuple[Any, list[tuple[str, Callable[..., Any]]]]:
    """The `@triton.jit` function under a kernel's decorators, and its heuristics in the order that they apply."""
    heuristics: list[tuple[str, Callable[..., Any]]] = []
    while isinstance(kernel, Autotuner | Heuristics):
        heuristics += kernel.values.items() if isinstance(kernel, Heuristics) else []
        kernel = kernel.fn
    if _is_interpreted(kernel):
        return JITFunction(kernel.fn, **kernel.kwargs), heuristics
    if not isinstance(kernel, JITFunction):
        raise InputError(f"a Triton kernel must be a `@triton.jit` function, not {kernel!r}")
    return kernel, heuristics


def pruned_configs(tuner: Any, positional: dict[str, Any], keywords: dict[str, Any]) -> list[Any]:
    tuner = copy.copy(tuner)  # Triton passes the arguments in a field, which another thread's call would replace.
    tuner.nargs = positional
    return tuner.prune_configs(keywords)


def constexpr_names(function: Any) -> set[str]:
    return {each.name for each in function.params if each.is_constexpr}


def definition_of(function: Any) -> tuple[Definition, Mapping[str, Any]]:
    """The definition, and everything that its names may refer to."""
    function = unwrap(function)[0] if _is_interpreted(function) else function
    keywords = {name: getattr(function, name) for name in _JIT_KEYWORDS if isinstance(function, JITFunction)}
    names = function.__module__, function.__qualname__
    place = function.fn.__code__.co_filename, function.starting_line_number, function.raw_src
    return Definition(type(function), function.src, keywords, *names, *place), function.get_capture_scope()


def define(blank: Any, definition: Definition, scope: dict[str, Any]) -> None:
    """Initialises a function from its text. It hashes as the original does, so the two share Triton's cache."""
    file, text, scope["__name__"] = definition.file, definition.placed_text, definition.module
    function = _executed(text, file, scope)
    function.__qualname__ = definition.qualified_name
    # Triton reads the text through linecache, and the file may have been edited or be a notebook's cell.
    before = linecache.cache.get(file)
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    try:
        definition.kind.__init__(blank, function, **definition.keywords)  # type: ignore[misc]
    finally:
        del linecache.cache[file]
        linecache.cache.update({file: before} if before else {})
    blank.raw_src, blank.starting_line_number = definition.lines, definition.first_line


def specialisation(function: Any, arch: int, args: Sequence[Any]) -> list[tuple[Any, Any]]:
    """All that a compile takes from the arguments: their types, the constants, and what is a multiple of 16.
    It imports torch, so a compile process must be given the result."""
    binders = vars(function).setdefault("_explorer_binders", {})
    if arch not in binders:
        binders[arch] = create_function_from_signature(function.signature, function.params, make_backend(_target(arch)))
    return binders[arch](**dict(zip(function.arg_names, args, strict=True)))[1]


def settings() -> object:
    """The environment's part in a compile."""
    given = knobs.runtime.debug, knobs.runtime.override_arch, knobs.language.default_fp_fusion
    return sorted(get_cache_invalidating_env_vars().items()), given, knobs.nvidia.ptxas_options


def prepare_compiles() -> None:
    """Does what a process's first compile would otherwise wait for."""
    import_module("triton.compiler.code_generator")
    hash_installation()


def assume_gpu(arch: int) -> None:
    """A kernel may ask what it is compiled for, and Triton's own answer would start CUDA."""
    driver.set_active(SimpleNamespace(get_current_target=lambda: _target(arch)))


def compile_kernel(
    function: Any, arch: int, most_shared_bytes: int, args: Sequence[Any], specialised: Any, options: Mapping[str, Any]
) -> Binary:
    """Does what `JITFunction.run` does before its launch, with no driver."""
    began, backend = time.perf_counter(), make_backend(_target(arch))
    keywords = {**options, "instrumentation_mode": knobs.compilation.instrumentation_mode}
    keywords["debug"] = options.get("debug", function.debug) or knobs.runtime.debug
    bound = dict(zip(function.arg_names, args, strict=True))
    parsed, signature, constants, attributes = function._pack_args(backend, keywords, bound, specialised, None)
    kind = import_module("triton.experimental.gluon._runtime").GluonASTSource if function.is_gluon() else ASTSource

    def refuse_early(_: object = None, stages: dict[str, Any] | None = None, *__: object) -> Any:
        """The tiles that cannot fit are those that would take longest to assemble."""
        if stages is None:  # Triton asks what the hook adds to its cache key, and the binary is the same without it.
            return "", ""
        make_ptx = stages["ptx"]

        def make_ptx_if_it_fits(module: Any, metadata: dict[str, Any]) -> Any:
            if metadata["shared"] > most_shared_bytes:
                raise triton.OutOfResources(metadata["shared"], most_shared_bytes, "shared memory")
            return make_ptx(module, metadata)

        stages["ptx"] = make_ptx_if_it_fits

    before, knobs.runtime.add_stages_inspection_hook = knobs.runtime.add_stages_inspection_hook, refuse_early
    try:
        kernel = triton.compile(kind(function, signature, constants, attributes), _target(arch), vars(parsed))
    finally:
        knobs.runtime.add_stages_inspection_hook = before
    paths = {Path(name).suffix: Path(path) for name, path in kernel.metadata_group.items()}
    command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", paths[".cubin"]]
    usage = dict(re.findall(r"(REG|STACK):(\d+)", subprocess.check_output(command, text=True)))
    return Binary(
        {f"kernel{suffix}": paths[suffix].read_bytes() for suffix in (".json", ".cubin")},
        {name: _plain_type(each) for name, each in signature.items()},
        kernel.hash,
        (time.perf_counter() - began) * 1e3,
        int(usage["REG"]),
        int(usage["STACK"]),
        kernel.metadata.shared,
        kernel.metadata.global_scratch_size * kernel.metadata.num_ctas,
        bool(_NEEDS_BFLOAT16_MATHS.search(kernel.asm.get("ttir", ""))),
    )


class LoadedKernel:
    """A binary on torch's current GPU."""

    def __init__(self, binary: Binary) -> None:
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: Path(folder, name) for name in binary.files}
            for name, path in paths.items():
                path.write_bytes(binary.files[name])
            kernel = CompiledKernel(SimpleNamespace(signature=binary.signature), paths, binary.hash)
        self._kernel, self._launcher = kernel, kernel.run  # Triton unloads a kernel when its object goes.
        self._handles = kernel.function, kernel.packed_metadata, None, None, None  # The last three are for profilers.
        self.function, self.threads = kernel.function, kernel.metadata.num_warps * WARP_SIZE

    def launch(self, grid: Sequence[int], stream: int, args: Sequence[Any]) -> None:
        self._launcher(*grid, stream, *self._handles, *args)


def prepare_launchers() -> None:
    """Triton's driver is a C module, which the first process to need it builds into Triton's cache."""
    driver.active.get_current_target()


def interpret(function: Any, grid: Sequence[int], args: Sequence[Any]) -> None:
    """Runs each program in turn on host memory. Triton's own loop needs TRITON_INTERPRET=1 before any import."""
    from triton.runtime import interpreter

    patches = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    try:
        for kind in (JITFunction, interpreter.InterpretedFunction):
            patches.set_attr(kind, "__call__", lambda each, /, *args, **named: _rewritten(each)(*args, **named))
        patches.set_attr(tl.tensor, "__index__", lambda each: int(each.handle.data.item()))  # NumPy 2.4 needs `item`.
        given = zip(function.params, args, strict=True)
        named = {each.name: arg if each.is_constexpr else _as_interpreted(arg) for each, arg in given}
        interpreter.interpreter_builder.set_grid_dim(*grid)
        for place in itertools.product(*map(range, grid)):
            interpreter.interpreter_builder.set_grid_idx(*place)
            function(**named)
    finally:
        patches.restore()


def _as_interpreted(arg: Any) -> Any:
    from triton.runtime import interpreter

    # The interpreter leaves a float as Python's, with none of a tensor's methods, and has no conversion for a bool.
    if isinstance(arg, float | bool):
        return interpreter.interpreter_semantic.to_tensor(arg)
    return interpreter._implicit_cvt(arg)


def _rewritten(function: Any) -> Callable[..., Any]:
    from triton.runtime import interpreter

    if "_explorer_interpreted" not in vars(function):
        definition, scope = definition_of(function)
        tree = ast.fix_missing_locations(interpreter.ASTTransformer().visit(ast.parse(definition.placed_text)))
        scope = {**scope, "interpreter_semantic": interpreter.interpreter_semantic}
        function._explorer_interpreted = _executed(tree, definition.file, scope)
    return function._explorer_interpreted


def _plain_type(spelt: Any) -> Any:
    """A named tuple's class may be the user's, which cannot be cached."""
    return tuple(map(_plain_type, spelt)) if isinstance(spelt, tuple) else spelt


def _executed(source: str | ast.Module, file: str, scope: dict[str, Any]) -> Any:
    defined = dict[str, Any]()
    exec(compile(source, file, "exec"), scope, defined)
    (function,) = defined.values()
    return function


@cache
def _target(arch: int) -> GPUTarget:
    return GPUTarget("cuda", arch, WARP_SIZE)


def _is_interpreted(value: Any) -> bool:
    return type(value).__name__ == "InterpretedFunction"  # Importing that class would import NumPy.
