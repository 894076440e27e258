// Passes a value from one block to another that is running. Each word carries its own flag, so no fence is needed.
#pragma once
#include "common/numeric.cuh"

// It starts as zeros. A value takes a word for every 4 bytes, or for 8 if it has no use for the top bit.
template <class T, bool TopBitIsSpare = false> struct Mailbox {
  using Payload = choose<TopBitIsSpare, unsigned long long, unsigned>;
  static constexpr int word_count = (sizeof(T) + sizeof(Payload) - 1) / sizeof(Payload);
  static constexpr unsigned long long flag = 1ull << 63;
  unsigned long long words[word_count];

  static __device__ Mailbox holding(T value) {
    Payload parts[word_count] = {};
    memcpy(parts, &value, sizeof(T));
    Mailbox full;
#pragma unroll
    for (int i = 0; i < word_count; ++i) full.words[i] = parts[i] | flag;
    return full;
  }
  __device__ void post(const Mailbox& contents) volatile {
#pragma unroll
    for (int i = 0; i < word_count; ++i) words[i] = contents.words[i];
  }
  __device__ Mailbox look() const volatile {
    Mailbox seen;
#pragma unroll
    for (int i = 0; i < word_count; ++i) seen.words[i] = words[i];
    return seen;
  }

  // These two are for what `look` returned.
  __device__ bool is_full() const {
    unsigned long long flags = flag;
#pragma unroll
    for (int i = 0; i < word_count; ++i) flags &= words[i];
    return flags;
  }
  __device__ T value() const {
    Payload parts[word_count];
#pragma unroll
    for (int i = 0; i < word_count; ++i) parts[i] = words[i] & ~flag;
    T value;
    memcpy(&value, parts, sizeof(T));
    return value;
  }
};
