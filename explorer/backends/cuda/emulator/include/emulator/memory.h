// Loads and stores with cache hints, and address spaces.
#pragma once
#include "language.h"

#define EMULATOR_LOAD(name, before) \
  template <class T> T name(const T* address) { before; return *address; }
EMULATOR_LOAD(__ldg, )
EMULATOR_LOAD(__ldca, )
EMULATOR_LOAD(__ldcs, )
EMULATOR_LOAD(__ldlu, )
// These two go past L1, so a thread can spin on them.
EMULATOR_LOAD(__ldcg, emulator::detail::poll())
EMULATOR_LOAD(__ldcv, emulator::detail::poll())

#define EMULATOR_STORE(name) \
  template <class T> void name(T* address, emulator::detail::Exactly<T> value) { *address = value; }
EMULATOR_STORE(__stwb)
EMULATOR_STORE(__stcg)
EMULATOR_STORE(__stcs)
EMULATOR_STORE(__stwt)

// Shared memory lies inside the loaded library, so an offset from the library's start fits in 32 bits.
extern "C" [[gnu::visibility("hidden")]] char __ehdr_start[];
inline size_t __cvta_generic_to_shared(const void* address) { return size_t(address) - size_t(__ehdr_start); }
inline void* __cvta_shared_to_generic(size_t offset) { return reinterpret_cast<void*>(size_t(__ehdr_start) + offset); }
inline size_t __cvta_generic_to_global(const void* address) { return size_t(address); }
inline void* __cvta_global_to_generic(size_t address) { return reinterpret_cast<void*>(address); }
inline unsigned __isShared(const void* address) { return emulator::detail::is_shared(address); }
