// Each build is one of the sources under one set of constants.
namespace {{ name }}_kernels {
#ifdef __CUDA_ARCH__
constexpr int cuda_arch = __CUDA_ARCH__;
#else
[[maybe_unused]] constexpr int cuda_arch = 0;
#endif
{% for unit, build in builds.items() %}

{% if build.lowest_arch > oldest_arch %}
#if {{ lowest_arch }} >= {{ build.lowest_arch }}0
{% endif %}
namespace build_{{ loop.index0 }} { namespace {
{% for macro in build.macros %}
#pragma push_macro("{{ macro }}")
{% endfor %}
{{ build.prelude }}
#define {{ build.source }}
#include {{ name | upper }}_SOURCES
{% for kernel in unit.kernels %}
auto kernel_{{ loop.index0 }}() { return &{{ kernel }}; }
{% endfor %}
{% for macro in build.macros %}
#pragma pop_macro("{{ macro }}")
{% endfor %}
}}
{% if build.lowest_arch > oldest_arch %}
#endif
{% endif %}
{% endfor %}

}  // namespace {{ name }}_kernels
