// Its device side is always there, and its host side is of use only to a source with host code.
#ifdef EMULATOR_HOST_CODE
#include_next <cuda_runtime_api.h>
#endif
