// Integer intrinsics: bits, wide products, and arithmetic on the bytes or halves of a word.
#pragma once
#include "maths.h"

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}

inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (!offset) return mask >> base & 1 ? base : ~0u;
  for (int step = offset > 0 ? 1 : -1; base < 32; base += step)
    if (mask >> base & 1 && !(offset -= step)) return base;
  return ~0u;
}

namespace emulator::detail {
inline Word joined(unsigned low, unsigned high) { return Word(high) << 32 | low; }
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (emulator::detail::joined(x, y) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return picked;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return emulator::detail::joined(low, high) << (shift < 32 ? shift : 32) >> 32;
}

inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return emulator::detail::joined(low, high) >> (shift < 32 ? shift : 32);
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) { return __funnelshift_lc(low, high, n % 32); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return __funnelshift_rc(low, high, n % 32); }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __hadd(int a, int b) { return ((long long)a + b) >> 1; }
inline int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return ((long long)a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned c) { return (a > b ? a - b : b - a) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return (a > b ? a - b : b - a) + c; }

namespace emulator::detail {

template <class Part> int part(unsigned word, int index) { return Part(word >> 8 * sizeof(Part) * index); }

template <class Part> int saturated(int value) {
  constexpr int count = 1 << 8 * sizeof(Part), lowest = Part(-1) < 0 ? -count / 2 : 0;
  return value < lowest ? lowest : value >= lowest + count ? lowest + count - 1 : value;
}

template <class Part, class F> unsigned each_part(unsigned a, unsigned b, F combine) {
  constexpr int width = 8 * sizeof(Part);
  unsigned word = 0;
  for (int i = 0; i < 32 / width; ++i)
    word |= (combine(part<Part>(a, i), part<Part>(b, i)) & ((1u << width) - 1)) << width * i;
  return word;
}

template <class A, class B> int dot(unsigned a, unsigned b, int total) {
  for (int i = 0; i < int(4 / sizeof(A)); ++i) total += part<A>(a, i) * part<B>(b, i);
  return total;
}

template <class Part> unsigned sum_of_parts(unsigned word) {
  return dot<Part, Part>(word, sizeof(Part) == 1 ? 0x01010101 : 0x00010001, 0);
}

}  // namespace emulator::detail

// These are templates because g++ compiles their bodies only where they are used.
#define EMULATOR_SIMD(name, Type, formula)                                              \
  template <class Part = Type> unsigned name(unsigned x, unsigned y = 0) {              \
    using emulator::detail::saturated;                                                  \
    return emulator::detail::each_part<Part>(x, y, [](int a, int b) { return formula; }); \
  }
#define EMULATOR_SIGNED(name, formula) \
  EMULATOR_SIMD(name##2, short, formula) EMULATOR_SIMD(name##4, signed char, formula)
#define EMULATOR_UNSIGNED(name, formula) \
  EMULATOR_SIMD(name##2, unsigned short, formula) EMULATOR_SIMD(name##4, unsigned char, formula)
#define EMULATOR_BOTH(name, formula) EMULATOR_SIGNED(name##s, formula) EMULATOR_UNSIGNED(name##u, formula)
#define EMULATOR_ORDER(name, relation) \
  EMULATOR_BOTH(__vcmp##name, -(relation)) EMULATOR_BOTH(__vset##name, int(relation))
EMULATOR_SIGNED(__vabs, a < 0 ? -a : a)
EMULATOR_SIGNED(__vabsss, saturated<Part>(a < 0 ? -a : a))
EMULATOR_SIGNED(__vneg, -a)
EMULATOR_SIGNED(__vnegss, saturated<Part>(-a))
EMULATOR_SIGNED(__vadd, a + b)
EMULATOR_SIGNED(__vsub, a - b)
EMULATOR_SIGNED(__vaddss, saturated<Part>(a + b))
EMULATOR_SIGNED(__vsubss, saturated<Part>(a - b))
EMULATOR_UNSIGNED(__vaddus, saturated<Part>(a + b))
EMULATOR_UNSIGNED(__vsubus, saturated<Part>(a - b))
EMULATOR_UNSIGNED(__vhaddu, (a + b) >> 1)
EMULATOR_BOTH(__vavg, (a + b + (a + b >= 0)) >> 1)
EMULATOR_BOTH(__vabsdiff, a > b ? a - b : b - a)
EMULATOR_BOTH(__vmin, a < b ? a : b)
EMULATOR_BOTH(__vmax, a > b ? a : b)
EMULATOR_SIGNED(__vcmpeq, -(a == b))
EMULATOR_SIGNED(__vcmpne, -(a != b))
EMULATOR_SIGNED(__vseteq, int(a == b))
EMULATOR_SIGNED(__vsetne, int(a != b))
EMULATOR_ORDER(lt, a < b)
EMULATOR_ORDER(le, a <= b)
EMULATOR_ORDER(gt, a > b)
EMULATOR_ORDER(ge, a >= b)

#define EMULATOR_SAD(suffix, Type)                                             \
  template <class Part = Type> unsigned __vsad##suffix(unsigned a, unsigned b) { \
    return emulator::detail::sum_of_parts<Part>(__vabsdiff##suffix(a, b));     \
  }
EMULATOR_SAD(s2, unsigned short)
EMULATOR_SAD(u2, unsigned short)
EMULATOR_SAD(s4, unsigned char)
EMULATOR_SAD(u4, unsigned char)

#define EMULATOR_DOT(name, T, A, B, shift) \
  template <class Part = A> T name(T a, T b, T c) { return emulator::detail::dot<Part, B>(a, unsigned(b) >> shift, c); }
EMULATOR_DOT(__dp4a, int, signed char, signed char, 0)
EMULATOR_DOT(__dp4a, unsigned, unsigned char, unsigned char, 0)
EMULATOR_DOT(__dp2a_lo, int, short, signed char, 0)
EMULATOR_DOT(__dp2a_lo, unsigned, unsigned short, unsigned char, 0)
EMULATOR_DOT(__dp2a_hi, int, short, signed char, 16)
EMULATOR_DOT(__dp2a_hi, unsigned, unsigned short, unsigned char, 16)

inline int __dp4a(char4 a, char4 b, int c) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w + c; }
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned c) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w + c; }

#define EMULATOR_THREE_WAY(name, Type, pick) \
  template <class T = Type> T name(Type a, Type b, Type c) { return pick(pick(T(a), b), c); }
EMULATOR_THREE_WAY(__vimin3_s32, int, min)
EMULATOR_THREE_WAY(__vimax3_s32, int, max)
EMULATOR_THREE_WAY(__vimin3_u32, unsigned, min)
EMULATOR_THREE_WAY(__vimax3_u32, unsigned, max)
EMULATOR_THREE_WAY(__vimin3_s16x2, unsigned, __vmins2)
EMULATOR_THREE_WAY(__vimax3_s16x2, unsigned, __vmaxs2)
EMULATOR_THREE_WAY(__vimin3_u16x2, unsigned, __vminu2)
EMULATOR_THREE_WAY(__vimax3_u16x2, unsigned, __vmaxu2)
