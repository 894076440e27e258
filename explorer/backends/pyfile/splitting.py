"""Cuts a CUDA source in two, so that nvcc never reads torch's headers. The device half has the kernels. The host half
is plain C++ that only declares them, and launches them as nvcc's own translation would.

The cut is made on the text. One that goes wrong does not compile or link, and the source is then built whole."""

import re
from collections.abc import Iterator
from typing import NamedTuple

TORCH_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](?:torch|ATen|c10|pybind11)/.*$', re.MULTILINE)

_LITERAL_OR_COMMENT = re.compile(
    r"""R"(?P<tag>[^(\s]*)\(.*?\)(?P=tag)"|"(?:\\.|[^"\\\n])*"|(?<![0-9A-Fa-f])'(?:\\.|[^'\\\n])+'"""
    r"|(?P<comment>//[^\n]*|/\*.*?\*/)",
    re.DOTALL,
)
_HELD = re.compile("\0([0-9]+)\0")
_DIRECTIVE = re.compile(r"^[ \t]*#.*$", re.MULTILINE)
_TOKEN = re.compile(r"^[ \t]*#.*$|[{}();]", re.MULTILINE)
_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w\s:]*|extern\s*\0[0-9]+\0\s*)")
_FUNCTION_HEAD = re.compile(r"\)\s*(?:const|noexcept|\s)*(?:->[^=]*)?\Z")
_KERNEL_QUALIFIER = re.compile(r"__global__|__(?:launch_bounds|cluster_dims|maxnreg)__\s*\([^{]*?\)(?=\s*\w)")
_LAUNCH = re.compile(r"<<<(.*?)>>>(?=\s*\()", re.DOTALL)
_NUMBER_DEFINITION = re.compile(
    r"\s*(?:#\s*define\s+(\w+)\s+|(?:static\s+)?const(?:expr)?\s[\w\s]*?(\w+)\s*=)[\w\s.()*/+<-]*;?"
)
# With these, the two halves could compile and still not do what the whole does.
_NEEDS_ONE_UNIT = re.compile(
    r"__constant__|__managed__|__CUDACC|__NVCC__|\b(?:thrust|cutlass|cute)\b|#\s*define.*__(?:global|device|host)__"
)
_DEVICE_INCLUDE = re.compile(r"\s*#\s*include\s*<(?:cooperative_groups|mma\.h|cub/|cuda/|cuda_pipeline|cuda_awbarrier)")
_DEVICE_NAMES = re.compile(r"\b(?:cooperative_groups|nvcuda|wmma|cub)\b")
_TORCH_NAMES = re.compile(r"\b(?:torch|at|c10|py|pybind11)\b")
_SERVES_BOTH = re.compile(r"\b(?:struct|class|union|enum|using|typedef|namespace|constexpr|const|static_assert)\b")

# torch's headers would have brought these in. Each costs time, so it is included only where its names are used.
_IMPLIED_HEADERS = {
    "cstdint": r"int\d+_t|intptr_t",
    "cfloat": r"\b(?:FLT|DBL)_",
    "climits": r"_(?:MAX|MIN)\b",
    "cstdio": r"\bprintf\b",
    "cassert": r"\bassert\b",
    "limits": r"numeric_limits",
    "type_traits": r"std::(?:is_|enable_if|conditional)",
    "algorithm": r"std::(?:min|max|clamp)",
    "cuda_fp16.h": r"half|Half",
    "cuda_bf16.h": r"(?i:bfloat16)",
    "c10/util/Half.h": r"::Half\b",
    "c10/util/BFloat16.h": r"::BFloat16\b",
    "ATen/core/TensorAccessor.h": r"TensorAccessor",
}
# nvcc would have given the host code these, with just these overloads, so an ambiguous call still fails.
# A kernel that the cut missed must not pass for a host function.
_HOST_OPENING = """#include <math.h>
#include <stdlib.h>
#include <cuda_runtime.h>
extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, CUstream_st* = 0);
#define EXPLORER_EXTREMES(R, A, B) \\
  inline R min(A a, B b) { return (R)b < (R)a || a != a ? (R)b : (R)a; } \\
  inline R max(A a, B b) { return (R)b > (R)a || a != a ? (R)b : (R)a; }
#define EXPLORER_OVERLOADS(WIDE, NARROW) EXPLORER_EXTREMES(NARROW, NARROW, NARROW) \\
  EXPLORER_EXTREMES(WIDE, WIDE, WIDE) EXPLORER_EXTREMES(WIDE, WIDE, NARROW) EXPLORER_EXTREMES(WIDE, NARROW, WIDE)
EXPLORER_OVERLOADS(unsigned, int) EXPLORER_OVERLOADS(unsigned long, long)
EXPLORER_OVERLOADS(unsigned long long, long long) EXPLORER_OVERLOADS(double, float)
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
#undef __global__
#pragma GCC poison __global__
"""


class CannotSplit(Exception):
    pass


class Halves(NamedTuple):
    host: str
    kernels: str
    names: set[str]  # These are the kernels' own, without namespaces or template arguments.
    has_templates: bool

    def device(self, signatures: list[str]) -> str:
        """`signatures` are those of the kernels that the host half launches, as the linker demangles them."""
        instances = [f"template __global__ {each};" for each in signatures if each.startswith("void ")]
        text = "\n".join([self.kernels, *instances])
        headers = [header for header, names in _IMPLIED_HEADERS.items() if re.search(names, text)]
        aliases = ["namespace at { using namespace c10; } namespace torch { using namespace at; }"]
        has_torch = any(header.startswith(("c10", "ATen")) for header in headers)
        return "\n".join([*(f"#include <{header}>" for header in headers), *aliases * has_torch, text])


def split(source: str) -> Halves:
    literals: list[str] = []

    def hold(found: re.Match[str]) -> str:
        literals.append(found[0])
        return " " if found["comment"] else f"\0{len(literals) - 1}\0"

    def restored(items: list[str]) -> str:
        return _HELD.sub(lambda found: literals[int(found[1])], "\n".join(_without_unused_numbers(items))) + "\n"

    text = TORCH_INCLUDE.sub(lambda found: re.sub('"(.*)"', r"<\1>", found[0]), re.sub(r"\\\r?\n", "", source))
    text = _LITERAL_OR_COMMENT.sub(hold, text)
    if found := _NEEDS_ONE_UNIT.search(text):
        raise CannotSplit(f"it uses {found[0]}")
    text = re.sub(r"\bnamespace\s*\{", "inline namespace explorer_unnamed {", text)  # Both halves must share its names.
    host, device, names, has_templates = list[str](), list[str](), set[str](), False
    for head, body in _items(text):
        whole, directives = head + body, [each for each in _DIRECTIVE.findall(head + body) if "pragma" not in each]
        if _DIRECTIVE.fullmatch(whole):
            host += [whole] * (not _DEVICE_INCLUDE.match(whole))
            device += [whole] * (not TORCH_INCLUDE.match(whole) and "<<<" not in whole)
        elif "__global__" in head:
            if re.match(r"template\s+\w", head):  # The instances that are launched are listed later.
                continue
            has_templates |= "template" in head
            head = re.sub(r"\b(?:static|inline|__forceinline__)\b", "", head)
            declaration = _KERNEL_QUALIFIER.sub(" ", head)
            if not (name := re.search(r"\bvoid\s+(?!__)(\w+)\s*[<(]", declaration)):
                raise CannotSplit("a kernel's name is unclear")
            names.add(name[1])
            host += [declaration + ";" * bool(body), *_DIRECTIVE.findall(body)]
            device.append(head + body)
        elif "__device__" in head and "__host__" not in head:
            if not (body or _FUNCTION_HEAD.search(head.rstrip(";"))):
                raise CannotSplit("it has a __device__ variable")
            host += directives
            device.append(whole)
        elif "__shared__" in head or (not body and _DEVICE_NAMES.search(head)):
            device.append(whole)
        else:
            host.append(whole)
            device += [whole] if _serves_kernels(head, body) else directives
    launching = [_with_plain_launches(each) for each in host if not re.match(r"\s*#\s*pragma\s+unroll", each)]
    return Halves(_HOST_OPENING + restored(launching), restored(device), names, has_templates)


def _serves_kernels(head: str, body: str) -> bool:
    if body:
        if "__device__" in body:
            raise CannotSplit("a host function has a __device__ lambda")
        return bool(re.search(r"__device__|\bconstexpr\b", head))
    is_edge = head.strip() == "}" or head.endswith("{")
    is_for_torch = _TORCH_NAMES.search(head) and not re.search("Half|BFloat16|TensorAccessor", head)
    return is_edge or bool(_SERVES_BOTH.search(head) and not is_for_torch and "<<<" not in head)


def _items(text: str) -> Iterator[tuple[str, str]]:
    """Each directive, declaration and edge of a namespace. Only a function's definition has a second part, its body."""
    start, depth, body_at = 0, 0, None
    for token in _TOKEN.finditer(text):
        before, symbol = text[start : token.start()], token[0]
        if depth == 0 and symbol == "{" and not _SCOPE.fullmatch(before):
            body_at = token.start() if _FUNCTION_HEAD.search(before) else None
        is_edge = depth == 0 and (symbol == "}" or (symbol == "{" and _SCOPE.fullmatch(before)))
        depth += 0 if is_edge else (symbol in "{(") - (symbol in "})")
        is_directive = len(symbol) > 1 and not before.strip()
        if depth == 0 and (is_edge or is_directive or symbol == ";" or (symbol == "}" and body_at)):
            cut = body_at or token.end()
            yield text[start:cut].strip(), text[cut : token.end()]
            start, body_at = token.end(), None
    if depth or text[start:].strip():
        raise CannotSplit("its brackets do not pair up")


def _with_plain_launches(text: str) -> str:
    """A kernel's host function takes its grid from the configuration that was pushed last."""
    while launch := _LAUNCH.search(text):
        start, depth = len(text[: launch.start()].rstrip()), 0
        while start and (depth or re.match(r"[\w:#>]", text[start - 1]) or text[start - 1 : start + 1] == " <"):
            start -= 1
            depth += (text[start] == ">") - (text[start] == "<")
            if re.match(r":(?!:)", text[start:]) and text[start - 1] != ":" and not depth:  # It ends a label.
                start += 1
                break
        kernel = text[start : launch.start()]
        text = f"{text[:start]} __cudaPushCallConfiguration({launch[1]}) ? (void)0 : {kernel}{text[launch.end() :]}"
    return text


def _without_unused_numbers(items: list[str]) -> list[str]:
    """A half that does not use a tuned constant is then the same for all its values, and is compiled once."""
    if any("##" in item for item in items):
        return items
    for index in reversed(range(len(items))):
        if found := _NUMBER_DEFINITION.fullmatch(items[index]):
            before, after = "\n".join(items[:index]), "\n".join(items[index + 1 :])
            may_set_up_a_header = found[1] and re.search(r"#\s*include", after)
            if not may_set_up_a_header and not re.search(rf"\b{found[1] or found[2]}\b", f"{before} {after}"):
                items = items[:index] + items[index + 1 :]
    return items
