namespace {{ name }}::detail {

{% include "arithmetic.h" %}

{% include "job.h" %}

// Another export of this problem may be in the same process, and the loader would merge what has the same name.
// nvcc gives this namespace a name, so its functions are static too.
namespace {

{% include "choice.h" %}
{% for form in forms %}

namespace {{ form.name }} {

struct Call {
{% for member in form.members %}
  {{ member.stored_type }} {{ member.name }};
{% endfor %}
};
{% for route in form.routes %}

// {{ route.comment }}
static inline bool {{ route.name }}([[maybe_unused]] const Call& call, [[maybe_unused]] Job& job) {
{% if route.lowest_arch %}
#if {{ lowest_arch }} < {{ route.lowest_arch }}0
  return false;
#else
{% endif %}
  [[maybe_unused]] const auto& [{{ form.names }}] = call;
  const Gpu& gpu = job.gpu;
{% for line in route.body %}
  {{ line }}
{% endfor %}
{% if route.lowest_arch %}
#endif
{% endif %}
}
{% endfor %}

static inline cudaError_t serve(const Call& call, Job& job) {
  [[maybe_unused]] const auto& [{{ form.names }}] = call;
{% for condition in form.refusals %}
  if ({{ condition }}) return cudaErrorInvalidValue;
{% endfor %}
  if (!begin(job)) return job.error;
  // The rows with a time were tuned. The rest stand for other shapes.
  static constexpr Tuned<Call, {{ form.compared | length }}> tuned[] = {
{% for line in form.table %}
      {{ line }}
{% endfor %}
  };
  if (offer(call, job, {{ "{" }}{{ form.compared | join(", ") }}}, tuned)) return job.error;
{% for route in form.fallbacks %}
  if ({{ route }}(call, job)) return job.error;
{% endfor %}
  return cudaErrorNotSupported;
}

}  // namespace {{ form.name }}
{% endfor %}

}  // namespace
}  // namespace {{ name }}::detail
