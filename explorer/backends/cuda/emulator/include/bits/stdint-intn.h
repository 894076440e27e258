// Replaces the C library's header, because int64_t is `long long` under NVRTC and overloads must resolve alike.
#pragma once
#ifdef EMULATOR_HOST_CODE
#include_next <bits/stdint-intn.h>
#else
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
#endif
