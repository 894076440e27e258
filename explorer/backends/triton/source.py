"""A `@triton.jit` function as text, with all that it uses, so that no other process imports the user's module."""

import ast
import copyreg
import hashlib
import io
import pickle
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import triton

from explorer.backends.triton import internals
from explorer.model.reachable import is_users
from explorer.model.syntax import syntax_of
from explorer.model.user_code import blaming_user_code

_functions: dict[str, Any] = {}


class KernelSource:
    def __init__(self, function: Any) -> None:
        self.name: str = function.__name__
        with blaming_user_code(f"reading the kernel {self.name}"):
            self._pickled, texts = _pickled_with_texts(function)
        # Comments, line numbers and paths are no part of it.
        self.digest = hashlib.sha256("\0".join(texts).encode()).hexdigest()

    def function(self) -> Any:
        if self.digest not in _functions:
            _functions[self.digest] = pickle.loads(self._pickled)
        return _functions[self.digest]


def pickled(value: Any) -> bytes:
    """The user's functions and classes go by value, since importing their module could run a whole program."""
    return _pickled_with_texts(value)[0]


def _pickled_with_texts(value: Any) -> tuple[bytes, list[str]]:
    file = io.BytesIO()
    with ExitStack() as registered:
        pickler = _Pickler(file, registered)
        pickler.dump(value)
    return file.getvalue(), pickler.texts


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, registered: ExitStack) -> None:
        super().__init__(file)
        self.texts: list[str] = []
        self._registered = registered

    def reducer_override(self, value: Any) -> Any:
        if internals.is_decorated(value):
            return self._reduce_decorated(value)
        if isinstance(value, FunctionType | type | ModuleType) and is_users(value):
            module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
            if module and is_users(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self._registered.callback(cloudpickle.unregister_pickle_by_value, module)
            self.texts += [syntax_of(value.__code__)[0]] if isinstance(value, FunctionType) else []
        return super().reducer_override(value)

    def _reduce_decorated(self, function: Any) -> Any:
        definition, scope = internals.definition_of(function)
        if definition.module.startswith("triton."):
            return pkgutil.resolve_name, (f"{definition.module}:{definition.qualified_name}",)
        tree = ast.parse(definition.text)
        used = self._used(scope, _free_paths(tree))
        self.texts += [ast.dump(tree), repr(definition.keywords)]
        # The globals come after the object is made, since a function may call itself.
        return object.__new__, (definition.kind,), (definition, used), None, None, _define

    def _used(self, scope: Mapping[str, Any], paths: Iterable[list[str]]) -> dict[str, Any]:
        """The values that these dotted names start with. Of a module that is not Triton's, only the used part goes."""
        rests, used = defaultdict[str, list[list[str]]](list), {}
        for name, *rest in paths:
            rests[name] += [rest] if rest else []
        for name in sorted(rests.keys() & scope.keys()):
            used[name] = value = scope[name]
            if not isinstance(value, ModuleType):
                held = getattr(value, "value", value) if isinstance(value, triton.language.constexpr) else value
                self.texts.append(f"{name}={getattr(held, '__qualname__', None) or repr(held)}")
            elif value.__name__.partition(".")[0] not in {"triton", *sys.stdlib_module_names}:
                used[name] = _ModulePart(value.__name__, self._used(vars(value), rests[name]))
        return used


class _ModulePart:
    """It is unpickled as a module with just these members."""

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self._name, self._members = name, members

    def __reduce__(self) -> Any:
        return _module, (self._name,), self._members


def _module(name: str) -> ModuleType:
    return ModuleType(name)


def _define(blank: Any, state: tuple[internals.Definition, dict[str, Any]]) -> None:
    internals.define(blank, *state)


def _free_paths(tree: ast.AST) -> list[list[str]]:
    """Each dotted name that starts with no local variable. Annotations count, unlike in the function's bytecode."""
    nodes = list(ast.walk(tree))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    signature = next(node for node in nodes if isinstance(node, ast.arguments))
    outside = set(ast.walk(signature))  # In `def f(BLOCK=BLOCK)`, the default is a global.
    paths = [(node, ast.unparse(node).split(".")) for node in nodes if isinstance(node, ast.Name | ast.Attribute)]
    return [path for node, path in paths if path[0] not in local or node in outside]


def _reduce_kernel(function: Any) -> Any:
    if internals.is_stripped(function):
        return function.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    source = KernelSource(function)
    return _kernel, (source.digest, source)


def _kernel(digest: str, source: KernelSource) -> Any:
    """The digest is an argument so that a problem's fingerprint, which follows this recipe, sees it."""
    return source.function()


# A problem that names a kernel is pickled and fingerprinted. Triton's object holds a lock, and what it has compiled.
copyreg.pickle(triton.JITFunction, _reduce_kernel)
