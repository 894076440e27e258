"""NVRTC has no C or C++ library. These stand-ins give the usual headers, mostly by way of libcu++."""

_INTEGERS = [
    f"{sign}int{kind}{bits}_t" for sign in ("", "u") for kind in ("", "_fast", "_least") for bits in (8, 16, 32, 64)
]
_MATH = (
    "abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim floor "
    "fma fmax fmin fmod frexp hypot isfinite isinf isnan ldexp lgamma log log10 log1p log2 lrint lround modf "
    "nearbyint nextafter pow remainder rint round signbit sin sinh sqrt tan tanh tgamma trunc"
)


def _defines(**values: str) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


def _in_std(names: list[str]) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names)} }}\n"


def _from_libcudacxx(*headers: str) -> str:
    includes = "".join(f"#include <cuda/std/{header}>\n" for header in headers)
    return includes + "namespace std { using namespace ::cuda::std; }\n"


def _stdint() -> str:
    # These are the types that libcu++ picks under NVRTC, so that a kernel may include both.
    base = {8: "char", 16: "short", 32: "int", 64: "long long"}
    lines = [
        f"typedef {'unsigned' if name[0] == 'u' else 'signed'} {base[int(''.join(filter(str.isdigit, name)))]} {name};"
        for name in _INTEGERS
    ]
    lines += ["typedef int64_t intptr_t, intmax_t;", "typedef uint64_t uintptr_t, uintmax_t;"]
    return "\n".join(lines) + "\n#include <cuda/std/cstdint>\n" + _in_std([*_INTEGERS, "intptr_t", "uintptr_t"])


_MATH_H = _defines(
    INFINITY="__builtin_bit_cast(float, 0x7f800000)",
    HUGE_VALF="INFINITY",
    HUGE_VAL="double(INFINITY)",
    NAN="__builtin_bit_cast(float, 0x7fc00000)",
    M_E="2.7182818284590452354",
    M_LOG2E="1.4426950408889634074",
    M_LOG10E="0.43429448190325182765",
    M_LN2="0.69314718055994530942",
    M_LN10="2.30258509299404568402",
    M_PI="3.14159265358979323846",
    M_PI_2="1.57079632679489661923",
    M_PI_4="0.78539816339744830962",
    M_1_PI="0.31830988618379067154",
    M_2_PI="0.63661977236758134308",
    M_2_SQRTPI="1.12837916709551257390",
    M_SQRT2="1.41421356237309504880",
    M_SQRT1_2="0.70710678118654752440",
) + _in_std(_MATH.split())
_STDDEF_H = _defines(NULL="0") + _in_std(["size_t", "ptrdiff_t"])
_FLOAT_H = _defines(
    FLT_MAX="0x1.fffffep127f",
    FLT_MIN="0x1p-126f",
    FLT_EPSILON="0x1p-23f",
    FLT_MANT_DIG="24",
    DBL_MAX="0x1.fffffffffffffp1023",
    DBL_MIN="0x1p-1022",
    DBL_EPSILON="0x1p-52",
    DBL_MANT_DIG="53",
)
_CUB_PRIMITIVES = {
    "block": "adjacent_difference discontinuity exchange histogram load merge_sort radix_sort reduce scan store",
    "warp": "exchange load merge_sort reduce scan store",
}
_C_HEADERS = {
    "stdint": _stdint(),
    "math": _MATH_H,
    "float": _FLOAT_H,
    "limits": "#include <cuda/std/climits>\n",
    "stddef": _STDDEF_H,
    "stdlib": _STDDEF_H,
    "stdio": _STDDEF_H + _in_std(["printf"]),
    "string": _STDDEF_H + _in_std(["memcpy", "memset"]),
    "assert": "",
}
_CPP_HEADERS = ("array", "bit", "complex", "functional", "limits", "numeric", "tuple", "type_traits", "utility")

USE_LIBCUDACXX = (*_CPP_HEADERS, "algorithm")

# nvcc includes the runtime's header by itself, so kernels written for it use these macros without asking.
ALWAYS = _MATH_H + _STDDEF_H
ALWAYS_INCLUDED = "#include <math.h>\n#include <stddef.h>\n"  # This form of ALWAYS can open a precompiled header.
STD_HEADERS = {
    **{f"{name}.h": f"#pragma once\n{text}" for name, text in _C_HEADERS.items()},
    **{f"c{name}": f"#include <{name}.h>\n" for name in _C_HEADERS},
    **{name: _from_libcudacxx(name) for name in _CPP_HEADERS},
    "algorithm": _from_libcudacxx("__algorithm/min.h", "__algorithm/max.h", "__algorithm/clamp.h"),
    "cuda.h": "#pragma once\n#include <stdint.h>\nstruct alignas(64) CUtensorMap { unsigned long long opaque[16]; };\n",
    # The real one also pulls in the device-wide algorithms, whose host code NVRTC refuses.
    # Before CUDA 12.9, warp_load.cuh pulls in Thrust's host code if it comes after any other primitive.
    "cub/cub.cuh": "#include <cub/warp/warp_load.cuh>\n"
    + "".join(
        f"#include <cub/{scope}/{scope}_{name}.cuh>\n"
        for scope, names in _CUB_PRIMITIVES.items()
        for name in names.split()
    ),
    "cuda_runtime.h": "",
    "cuda_runtime_api.h": "",
    "device_launch_parameters.h": "",
}
