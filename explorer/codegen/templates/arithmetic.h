using Size = long long;

inline Size minimum(Size a, Size b) { return a < b ? a : b; }
inline Size maximum(Size a, Size b) { return a > b ? a : b; }
inline Size where(bool condition, Size then, Size otherwise) { return condition ? then : otherwise; }
inline Size bit_length(Size a) { return a == 0 ? 0 : 1 + bit_length(a / 2); }
inline Size two_to(Size bits) { return Size(1) << minimum(maximum(bits, 0), 62); }

// These round down, as Python does. A plan checks for a zero divisor before it uses the result.
inline Size floor_div(Size a, Size b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
inline Size floor_mod(Size a, Size b) { return b == 0 ? 0 : a - floor_div(a, b) * b; }
inline Size ceil_div(Size a, Size b) { return floor_div(a + b - 1, b); }

inline Size alignment_of(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 16;
  return Size(bits & (0 - bits));
}

// Sizes this small leave a plan's products within 64 bits.
inline bool is_storable(std::initializer_list<Size> sizes) {
  double count = 1;
  for (const Size size : sizes) {
    if (size < 0) return false;
    count *= double(maximum(size, 1));
  }
  return count <= 0x1p48;
}
