"""Element types, by torch's names."""

from typing import NamedTuple

from explorer.errors import match_name


class DType(NamedTuple):
    size: int
    c_type: str
    aliases: tuple[str, ...] = ()
    header: str | None = None


DTYPES = {
    "float64": DType(8, "double", ("fp64", "f64", "double")),
    "float32": DType(4, "float", ("fp32", "f32", "float")),
    "float16": DType(2, "__half", ("fp16", "f16", "half"), "cuda_fp16.h"),
    "bfloat16": DType(2, "__nv_bfloat16", ("bf16",), "cuda_bf16.h"),
    "float8_e4m3fn": DType(1, "__nv_fp8_e4m3", ("float8_e4m3", "fp8_e4m3", "e4m3"), "cuda_fp8.h"),
    "float8_e5m2": DType(1, "__nv_fp8_e5m2", ("fp8_e5m2", "e5m2"), "cuda_fp8.h"),
    "int64": DType(8, "long long", ("i64", "long")),
    "int32": DType(4, "int", ("i32", "int")),
    "int16": DType(2, "short", ("i16", "short")),
    "int8": DType(1, "signed char", ("i8",)),
    "uint8": DType(1, "unsigned char", ("u8", "byte")),
    "bool": DType(1, "bool"),
}
_BY_SPELLING = {spelling: name for name, dtype in DTYPES.items() for spelling in (name, *dtype.aliases)}


def dtype_name(dtype: object) -> str:
    """torch's name for `fp16`, `half`, `torch.float16` and the like, given as text or as a torch dtype."""
    spelling = str(dtype).strip().lower().removeprefix("torch.")
    return _BY_SPELLING[match_name("dtype", spelling, _BY_SPELLING)]
