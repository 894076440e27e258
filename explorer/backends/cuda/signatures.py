"""The types of a kernel's parameters, which the compiler reports through the mangled name of a probe template."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple


class Kind(IntEnum):
    POINTER = 0
    SIGNED = 1
    UNSIGNED = 2
    FLOAT = 3  # A float of two bytes is __half.
    BOOL = 4
    STRUCT = 5
    BFLOAT = 6
    ARRAY = 7


class Parameter(NamedTuple):
    """A parameter of a kernel, or a field of one."""

    kind: Kind
    size: int
    alignment: int
    # These are a struct's fields by offset, with nested ones flattened. A struct that the probe cannot open has none.
    fields: tuple[tuple[int, "Parameter"], ...] = ()


# A type is spelt as its code, then the codes of its members (or of its element), then 0.
_TEMPLATES = """
struct __half;
struct __nv_bfloat16;
namespace explorer_signature {
template <int... Codes> struct codes {};
template <int... A, int... B> codes<A..., B...> operator+(codes<A...>, codes<B...>);
template <int Count> struct count {};
template <class P> constexpr int kind = __is_class(P) || __is_union(P) ? 5 : 1;
template <class P> constexpr int kind<P*> = 0;
template <class P> constexpr int kind<P* __restrict__> = 0;
template <> constexpr int kind<unsigned char> = 2;
template <> constexpr int kind<unsigned short> = 2;
template <> constexpr int kind<unsigned> = 2;
template <> constexpr int kind<unsigned long> = 2;
template <> constexpr int kind<unsigned long long> = 2;
template <> constexpr int kind<float> = 3;
template <> constexpr int kind<double> = 3;
template <> constexpr int kind<__half> = 3;
template <> constexpr int kind<bool> = 4;
template <> constexpr int kind<__nv_bfloat16> = 6;
template <class P, int Kind = kind<P>> using code = codes<int(Kind + 8 * alignof(P) + 2048 * sizeof(P))>;
template <class P, bool Opens = %(opens)s && __is_class(P) && __is_aggregate(P) && !__is_empty(P)> struct spelt {
  using type = decltype(code<P>{} + codes<0>{});
};
template <class P> P* plain(const volatile P*);
template <class P> struct pointee;
template <class P> struct pointee<P*> { using type = P; };
template <class P> using spelling = typename spelt<typename pointee<decltype(plain((P*)nullptr))>::type>::type;
template <class P, decltype(sizeof 0) N> struct spelt<P[N], false> {
  using type = decltype(code<P[N], 7>{} + spelling<P>{} + codes<0>{});
};
template <class... Ps> struct in_turn { using type = codes<>; };
template <class P, class... Ps> struct in_turn<P, Ps...> {
  using type = decltype(spelling<P>{} + typename in_turn<Ps...>::type{});
};
template <class... Ps> using spellings = typename in_turn<Ps...>::type;
template <int N> struct rank : rank<N - 1> {};
template <> struct rank<0> {};
template <class P> count<0> members(rank<0>);
template <class P> codes<> open(P&, ...);
%(openers)s
template <class P> struct spelt<P, true> {
  using inside = decltype(explorer_signature::open(*(P*)nullptr, decltype(members<P>(rank<%(most)d>{})){}));
  using type = decltype(code<P>{} + inside{} + codes<0>{});
};
template <class... Ps> spellings<Ps...> of(void (*)(Ps...));
template <class Codes> __device__ char probe;
}
"""
# Each `{}` initialises one whole member, so the most that a struct takes is its number of members.
_COUNTER = "template <class P, class = decltype(P{%(empties)s})> count<%(count)d> members(rank<%(count)d>);\n"
_OPENER = """template <class P> auto open(P& p, count<%(count)d>) {
  auto& [%(names)s] = p;
  return spellings<%(types)s>{};
}
"""
# A variable is spelt like one parameter, and an array like none. A host function's types come as a list.
_MORE_TEMPLATES = """
namespace explorer_signature {
template <> constexpr int kind<decltype(nullptr)> = 0;
template <class P, decltype(sizeof 0) N> codes<> of_variable(P (*)[N]);
template <class P> spellings<P> of_variable(P*);
template <template <class...> class List, class... Ps> spellings<Ps...> of_list(List<Ps...>);
}
"""
_OWN_NAMES = re.compile(
    r"\b(?:[A-Z]\w*|p|m\d+|codes?|count|kind|spel\w+|type|plain|pointee|in_turn|rank|members|open|inside|of|probe)\b"
)


def probe_templates(most_members: int) -> str:
    """Structs of up to that many members are opened. Those with more only show their size."""
    openers = ""
    for count in range(1, most_members + 2):
        names = [f"m{index}" for index in range(count)]
        types = ", ".join(f"decltype({name})" for name in names)
        blanks = {"count": count, "empties": ", ".join(["{}"] * count), "names": ", ".join(names), "types": types}
        openers += _COUNTER % blanks + (_OPENER % blanks if count <= most_members else "")
    return _prefixed(_TEMPLATES % {"opens": int(most_members > 0), "openers": openers, "most": most_members + 1})


def more_probe_templates() -> str:
    """`probe_expression` needs these after `probe_templates`, for anything but a kernel."""
    return _prefixed(_MORE_TEMPLATES)


def probe_expression(subject: str, speller: Literal["of", "of_variable", "of_list"] = "of") -> str:
    return _prefixed(f"&explorer_signature::probe<decltype(explorer_signature::{speller}(%s))>") % subject


def read_parameters(mangled_probe: bytes) -> tuple[Parameter, ...]:
    # The mangled name spells each code as Li<number>E.
    return tuple(_read(map(int, re.findall(rb"Li(\d+)E", mangled_probe))))


def _prefixed(code: str) -> str:
    """A flag such as -DN=4 would rewrite a short name."""
    return _OWN_NAMES.sub(r"explorer_\g<0>", code)


def _read(codes: Iterator[int]) -> Iterator[Parameter]:
    while code := next(codes, 0):
        kind, alignment, size = Kind(code % 8), code // 8 % 256, code // 2048
        members = list(_read(codes))
        if kind is Kind.ARRAY:  # An array of bytes is mostly padding, so it stays closed.
            members = members * (size // members[0].size) if members[0].size > 1 else []
        fields, end = [], 0
        for member in members:
            start = end + -end % member.alignment
            fields += [(start + offset, each) for offset, each in member.fields or [(0, member)]]
            end = start + member.size
        # Bit fields, packing and a member's own `alignas` make another layout, which then stays unknown.
        is_known = end + -end % alignment == size
        yield Parameter(Kind.STRUCT if kind is Kind.ARRAY else kind, size, alignment, tuple(fields) * is_known)
