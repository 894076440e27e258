{% if has_tensor_maps %}
#include <cuda.h>
{% endif %}
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <map>
#include <set>
#include <type_traits>
#include <utility>
{% for line in hoisted %}
{{ line }}
{% endfor %}

// A kernel for a newer architecture is left out of a build that also targets an older one.
#define {{ lowest_arch }}_IN(first, ...) first
#define {{ lowest_arch }}_OF(list) {{ lowest_arch }}_IN(list, 0)
#define {{ lowest_arch }} {{ lowest_arch }}_OF(__CUDA_ARCH_LIST__)
