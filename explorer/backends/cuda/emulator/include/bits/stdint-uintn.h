// The unsigned half of stdint-intn.h.
#pragma once
#ifdef EMULATOR_HOST_CODE
#include_next <bits/stdint-uintn.h>
#else
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#endif
