namespace {{ name }}::detail {

{% include "arithmetic.h" %}

{% include "job.h" %}
{% if has_tensor_maps %}

{% include "tensor_map.h" %}
{% endif %}

// Another export of this problem may be in the same process, and the loader would merge what has the same name.
// nvcc gives this namespace a name, so its functions are static too.
namespace {

{% include "choice.h" %}
{% for overload in overloads %}
{% set signature = overload.signature %}
{% set unpack = "[[maybe_unused]] const auto& [" ~ signature.c_types | join(", ") ~ "] = call;" %}

namespace {{ signature.name }} {

struct Call {
{% for member in signature | parameters("const void*") %}
  {{ member }};
{% endfor %}
};
{% for route in overload.routes %}

// {{ "Fallback" if route in overload.fallbacks else "Winner" }}: {{ route.config | one_line }}
static inline double route_{{ loop.index0 }}([[maybe_unused]] const Call& call, [[maybe_unused]] Job& job, [[maybe_unused]] double tolerated) {
{% if route.lowest_arch > oldest_arch %}
#if {{ lowest_arch }} < {{ route.lowest_arch }}0
  return refused;
#else
{% endif %}
  namespace build = ::{{ name }}_kernels::build_{{ (builds | list).index(route.unit) }};
  {{ unpack }}
  const Gpu& gpu = job.gpu;
{% for line in route.trace | route_body(signature.c_types) %}
  {{ line }}
{% endfor %}
{% if route.lowest_arch > oldest_arch %}
#endif
{% endif %}
}
{% endfor %}

static inline cudaError_t serve(const Call& call, Job& job) {
  {{ unpack }}
{% for sizes in signature | stored_sizes %}
  if (!is_storable({{ "{" }}{{ sizes }}})) return cudaErrorInvalidValue;
{% endfor %}
{% for reason, condition in signature.refusals.items() if condition is not false %}
  if ({{ condition | cpp }}) return cudaErrorInvalidValue;  // {{ reason | one_line }}
{% endfor %}
  if (!begin(job)) return job.error;
  static constexpr Winner<Call, {{ signature.axes | length }}> winners[] = {
{% for sample, route, _ in overload.winners %}
      {{ "{{" }}{{ sample.case.axes.values() | join(", ") }}}, route_{{ overload.routes.index(route) }}},
{% endfor %}
  };
  return offer(call, job, {{ "{" }}{{ signature.axes | map("cpp") | join(", ") }}}, winners,
               {{ "{" }}{% for route in overload.fallbacks %}route_{{ overload.routes.index(route) }}{{ "" if loop.last else ", " }}{% endfor %}});
}

}  // namespace {{ signature.name }}
{% endfor %}

}  // namespace
}  // namespace {{ name }}::detail
