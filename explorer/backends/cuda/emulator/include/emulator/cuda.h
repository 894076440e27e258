// Everything that CUDA C++ has without an #include. It uses no C++ library header, to keep compiles short.
#pragma once
#include "language.h"

#include "atomics.h"
#include "integers.h"
#include "maths.h"
#include "memory.h"
#include "warps.h"
