// A __shared__ variable is a static one, so it has one address. The block that runs keeps its contents there, and
// the other resident blocks are parked in copies. A pointer into another block's memory points at that block's copy.
#pragma once
#include <stdlib.h>
#include <string.h>

#include "faults.h"

extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(void*, size_t);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(void*, size_t);

namespace emulator::detail {

constexpr Word SHARED_ALIGNMENT = 1024, MAX_DYNAMIC_SHARED = 256 << 10, FENCE_BYTES = 4096;
constexpr char FENCE = 0x5a, EXITED = char(0xfb);
alignas(SHARED_ALIGNMENT) char dynamic_shared[MAX_DYNAMIC_SHARED + FENCE_BYTES];
inline Block* tenant;  // This block's contents are in place.

inline unsigned span_count() { return launch->variable_count + 1; }

inline Span span(unsigned index) {
  return index < launch->variable_count ? launch->variables[index] : Span{dynamic_shared, launch->dynamic_shared_bytes};
}

inline bool holds_only(const char* start, Word size, char byte) {
  return !size || (*start == byte && !memcmp(start, start + 1, size - 1));
}

// One order sees NaN and -1, the other sees noise: a minimum, say, could ignore either alone.
inline void fill_with_garbage(char* start, Word size) {
  static Word noise = 0x9e3779b97f4a7c15;
  memset(start, 0xff, size);
  for (Word at = 0; launch->reversed && at < size; at += sizeof noise) {
    noise ^= noise << 13, noise ^= noise >> 7, noise ^= noise << 17;
    memcpy(start + at, &noise, size - at < sizeof noise ? size - at : sizeof noise);
  }
}

inline void open_shared_memory() {
  tenant = nullptr;
  Word used = launch->dynamic_shared_bytes;
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(dynamic_shared, sizeof dynamic_shared);
  memset(dynamic_shared + used, FENCE, FENCE_BYTES);
  if (__asan_poison_memory_region) __asan_poison_memory_region(dynamic_shared + used, sizeof dynamic_shared - used);
}

inline void close_shared_memory() {
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(dynamic_shared, sizeof dynamic_shared);
}

inline void check_dynamic_shared_fence() {
  close_shared_memory();
  if (!holds_only(dynamic_shared + launch->dynamic_shared_bytes, FENCE_BYTES, FENCE))
    fail(CRASHED, "a write went past the %u bytes of dynamic shared memory", launch->dynamic_shared_bytes);
}

// Copies are as aligned as what they copy, so that a remote access is aligned if the local one is.
inline void allocate_shared(Block& owner) {
  owner.parked = static_cast<char**>(calloc(span_count(), sizeof(char*)));
  for (unsigned i = 0; i < span_count(); ++i)
    if (posix_memalign(reinterpret_cast<void**>(&owner.parked[i]), SHARED_ALIGNMENT, span(i).size))
      fail(LAUNCH_ERROR, "out of memory");
}

inline void free_shared(Block& owner) {
  for (unsigned i = 0; owner.parked && i < span_count(); ++i) free(owner.parked[i]);
  free(owner.parked);
}

inline void start_shared(Block& owner) {
  for (unsigned i = 0; i < span_count(); ++i) fill_with_garbage(owner.parked[i], span(i).size);
}

inline void move_in(Block& owner) {
  if (tenant == &owner) return;
  for (unsigned i = 0; i < span_count(); ++i) {
    if (tenant) memcpy(tenant->parked[i], span(i).start, span(i).size);
    memcpy(span(i).start, owner.parked[i], span(i).size);
    idle += span(i).size / 256;
  }
  tenant = &owner;
}

inline void end_shared(Block& owner) {
  tenant = nullptr;
  for (unsigned i = 0; blocks_per_cluster > 1 && i < span_count(); ++i) memset(owner.parked[i], EXITED, span(i).size);
}

inline void check_untouched_since_exit(Block& owner) {
  for (unsigned i = 0; blocks_per_cluster > 1 && i < span_count(); ++i)
    if (!holds_only(owner.parked[i], span(i).size, EXITED))
      fail(CRASHED, "the shared memory of block (%u,%u,%u) was written after that block had exited", owner.index.x,
           owner.index.y, owner.index.z);
}

inline int span_holding(const volatile void* address) {
  for (unsigned i = 0; i < span_count(); ++i)
    if (Word(address) - Word(span(i).start) < span(i).size) return i;
  return -1;
}

bool is_shared(const volatile void* address) { return span_holding(address) >= 0; }

void* map_shared(const volatile void* address, unsigned rank) {
  int index = span_holding(address);
  if (index < 0) fail(CRASHED, "an address outside the block's shared memory was mapped to another block");
  if (rank >= blocks_per_cluster) fail(CRASHED, "a cluster of %u blocks has no rank %u", blocks_per_cluster, rank);
  char* start = rank == block->rank ? span(index).start : block->cluster->blocks[rank].parked[index];
  return start + (Word(address) - Word(span(index).start));
}

}  // namespace emulator::detail
