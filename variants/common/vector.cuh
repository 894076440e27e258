// Loads of up to 16 bytes, and the arithmetic that finds where they may start.
#pragma once

template <int Bytes> struct WordOfSize;
template <> struct WordOfSize<1> { using type = unsigned char; };
template <> struct WordOfSize<2> { using type = unsigned short; };
template <> struct WordOfSize<4> { using type = unsigned; };
template <> struct WordOfSize<8> { using type = uint2; };
template <> struct WordOfSize<16> { using type = uint4; };

template <class To, class From> __device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// N elements that stay packed in whole registers until one is asked for.
template <class T, int N> struct alignas(sizeof(T) * N) Vector {
  static constexpr int size = N;
  static constexpr int per_word = sizeof(T) >= 4 || sizeof(T) * N < 4 ? 1 : 4 / sizeof(T);
  static constexpr int word_count = N / per_word;
  using Word = typename WordOfSize<sizeof(T) * per_word>::type;
  using Element = typename WordOfSize<sizeof(T)>::type;

  Word words[word_count];

  __device__ __forceinline__ T operator[](int i) const {
    if constexpr (per_word == 1) return bits_as<T>(words[i]);
    else return bits_as<T>(Element(words[i / per_word] >> (i % per_word * 8 * sizeof(T))));
  }

  static __device__ __forceinline__ Vector filled(T value) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < word_count; ++i) {
      if constexpr (per_word == 1) vector.words[i] = bits_as<Word>(value);
      else vector.words[i] = bits_as<Element>(value) * (per_word == 2 ? 0x00010001u : 0x01010101u);
    }
    return vector;
  }
};

// A load of data that is read once: its cache lines are the first to be evicted.
template <class T> __device__ __forceinline__ T load_once(const T* address) {
  using Word = typename WordOfSize<sizeof(T)>::type;
#ifdef EXPLORER_EMULATOR
  return *address;
#else
  return bits_as<T>(__ldcs(reinterpret_cast<const Word*>(address)));
#endif
}

constexpr int cache_line_bytes = 128, sector_bytes = 32;

// A run of elements as a head up to the first multiple of `Boundary` bytes, whole vectors, and a tail.
template <class T, int N, class Count = long long, int Boundary = N * sizeof(T)> struct AlignedSpan {
  int head, tail;
  Count vectors;
  const Vector<T, N>* body;

  __device__ __forceinline__ AlignedSpan(const T* start, Count count) {
    const int to_boundary = (0 - reinterpret_cast<unsigned long long>(start) / sizeof(T)) % (Boundary / sizeof(T));
    head = count < to_boundary ? count : to_boundary;
    vectors = static_cast<unsigned long long>(count - head) / N;
    tail = count - head - vectors * N;
    body = reinterpret_cast<const Vector<T, N>*>(start + head);
  }

  // The head and the tail, numbered together: where the i-th of these elements lies in the run.
  __device__ __forceinline__ int edges() const { return head + tail; }
  __device__ __forceinline__ Count edge(int i) const { return i < head ? i : vectors * N + i; }
};
