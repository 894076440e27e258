// The warpgroup's matrix instruction (sm_90a): 128 threads multiply 64 rows of A by a tile of B, over 16 steps of K.
#pragma once
#include "epilogue.cuh"

// Says where a slab starts, and how far apart its panels and its groups of eight rows are. It counts 16-byte units.
struct Descriptor {
  unsigned low;

  __device__ static Descriptor of(const char* slab) {
#ifdef EXPLORER_EMULATOR
    const unsigned start = slab - emulator::detail::dynamic_shared;
#else
    const unsigned start = __cvta_generic_to_shared(slab) % (1 << 18);  // The higher bits name the block.
#endif
    return {panel_bytes / 16 << 16 | start / 16};
  }
  __device__ Descriptor operator+(unsigned bytes) const { return {low + bytes / 16}; }

  template <bool KIsInner> __device__ unsigned long long from(int k) const {
    constexpr unsigned long long swizzled_by_128_bytes = 1ull << 62, group_bytes = 8 * slab_row_bytes;
    return swizzled_by_128_bytes | group_bytes / 16 << 32 | (*this + k * (KIsInner ? 2 : slab_row_bytes)).low;
  }
};

#ifdef EXPLORER_EMULATOR
inline void begin_products() {}
inline void commit_products() {}
template <int Pending, int Blocks> void wait_for_products(Sums<Blocks>&) { __syncwarp(); }

// This decodes a descriptor as the PTX manual says, so the emulator checks the layouts too.
template <bool KIsInner> float described(unsigned long long descriptor, unsigned position, unsigned k) {
  const auto field = [&](int bit) { return (descriptor >> bit) % (1 << 14) * 16; };
  size_t at = size_t(emulator::detail::dynamic_shared) + field(0);
  if (KIsInner) at += position / 8 * field(32) + position % 8 * 128 + k * 2;
  else at += position / 64 * field(16) + k / 8 * field(32) + k % 8 * 128 + position % 64 * 2;
  return widen(*reinterpret_cast<const scalar_t*>(at ^ (at >> 3 & 0x70)));
}

template <int Blocks> void multiply(Sums<Blocks>& sums, unsigned long long a, unsigned long long b, int adds) {
  const unsigned row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  if (!adds) memset(sums, 0, sizeof sums);
  for (int k = 0; k < 16; ++k) {
    const float left[] = {described<a_has_k_inner>(a, row, k), described<a_has_k_inner>(a, row + 8, k)};
    for (int i = 0; i < 2 * Blocks; ++i) {
      const float right = described<b_has_k_inner>(b, i / 2 * 8 + column + i % 2, k);
      sums[i / 2][i % 2] += left[0] * right, sums[i / 2][i % 2 + 2] += left[1] * right;
    }
  }
}
#else
__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending, int Blocks> __device__ __forceinline__ void wait_for_products(Sums<Blocks>& sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  // The compiler must not move a use of the sums above the wait.
#pragma unroll
  for (int i = 0; i < 4 * Blocks * !Pending; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

// An asm statement names each register, so each width has its own lists. They grow by 16 columns at a time.
#define BLOCK(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_144 NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NAMES_160 NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_176 NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NAMES_192 NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_208 NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NAMES_224 NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_240 NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NAMES_256 NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_16 BLOCK(0), BLOCK(1)
#define SUMS_32 SUMS_16, BLOCK(2), BLOCK(3)
#define SUMS_48 SUMS_32, BLOCK(4), BLOCK(5)
#define SUMS_64 SUMS_48, BLOCK(6), BLOCK(7)
#define SUMS_80 SUMS_64, BLOCK(8), BLOCK(9)
#define SUMS_96 SUMS_80, BLOCK(10), BLOCK(11)
#define SUMS_112 SUMS_96, BLOCK(12), BLOCK(13)
#define SUMS_128 SUMS_112, BLOCK(14), BLOCK(15)
#define SUMS_144 SUMS_128, BLOCK(16), BLOCK(17)
#define SUMS_160 SUMS_144, BLOCK(18), BLOCK(19)
#define SUMS_176 SUMS_160, BLOCK(20), BLOCK(21)
#define SUMS_192 SUMS_176, BLOCK(22), BLOCK(23)
#define SUMS_208 SUMS_192, BLOCK(24), BLOCK(25)
#define SUMS_224 SUMS_208, BLOCK(26), BLOCK(27)
#define SUMS_240 SUMS_224, BLOCK(28), BLOCK(29)
#define SUMS_256 SUMS_240, BLOCK(30), BLOCK(31)
#define WGMMA(n, type, at_a, at_b, at_adds, at_flip_a, at_flip_b)                                      \
  asm volatile("{\n\t.reg .pred adds;\n\tsetp.ne.b32 adds, %" #at_adds ", 0;\n\t"                      \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" NAMES_##n "}, "    \
               "%" #at_a ", %" #at_b ", adds, 1, 1, %" #at_flip_a ", %" #at_flip_b ";\n}"              \
               : SUMS_##n                                                                              \
               : "l"(a), "l"(b), "r"(adds), "n"(int(!a_has_k_inner)), "n"(int(!b_has_k_inner)))
#define WIDTH(n, ...)                                                                            \
  if constexpr (8 * Blocks == n && same_type<scalar_t, __half>) WGMMA(n, "f16", __VA_ARGS__);    \
  else if constexpr (8 * Blocks == n) WGMMA(n, "bf16", __VA_ARGS__)

// Starts the product. Unless it `adds`, it overwrites the sums.
template <int Blocks>
__device__ __forceinline__ void multiply(Sums<Blocks>& sums, unsigned long long a, unsigned long long b, int adds) {
  static_assert(Blocks % 2 == 0 && Blocks <= 32, "tile_n is a multiple of 16, up to 256");
  WIDTH(16, 8, 9, 10, 11, 12);
  WIDTH(32, 16, 17, 18, 19, 20);
  WIDTH(48, 24, 25, 26, 27, 28);
  WIDTH(64, 32, 33, 34, 35, 36);
  WIDTH(80, 40, 41, 42, 43, 44);
  WIDTH(96, 48, 49, 50, 51, 52);
  WIDTH(112, 56, 57, 58, 59, 60);
  WIDTH(128, 64, 65, 66, 67, 68);
  WIDTH(144, 72, 73, 74, 75, 76);
  WIDTH(160, 80, 81, 82, 83, 84);
  WIDTH(176, 88, 89, 90, 91, 92);
  WIDTH(192, 96, 97, 98, 99, 100);
  WIDTH(208, 104, 105, 106, 107, 108);
  WIDTH(224, 112, 113, 114, 115, 116);
  WIDTH(240, 120, 121, 122, 123, 124);
  WIDTH(256, 128, 129, 130, 131, 132);
}
#endif
