// Calls a host function with arguments that packing.py laid out. It goes ahead of a source that has a `Call`.
#include <exception>
#include <type_traits>
#include <utility>

#include <stdio.h>

namespace explorer_host {

template <class... Types> struct List {};
struct StructNeedsFunctionWithNoDeductionOrOverload {};

template <size_t Count, class... Kept> List<Kept...> leading(List<Kept...>, List<>);
template <size_t Count, class... Kept, class Next, class... Rest> auto leading(List<Kept...>, List<Next, Rest...>) {
  if constexpr (sizeof...(Kept) == Count) return List<Kept...>();
  else return decltype(leading<Count>(List<Kept..., std::decay_t<Next>>(), List<Rest...>()))();
}

// The parameters that the plan leaves out keep their defaults.
template <class... Given, class Result, class... Declared>
decltype(leading<sizeof...(Given)>(List<>(), List<Declared...>())) declared(List<Given...>, Result (*)(Declared...));

template <class Type> using AsSize = std::conditional_t<std::is_same_v<Type, int> || std::is_same_v<Type, long long>, size_t, Type>;

// One function says what it takes. Overloads and deduction get the arguments' own types, or else whole numbers as
// size_t, which CUB takes by reference. If nothing fits, the compiler explains that for their own types.
template <class Caller, class... Given>
auto choose(List<Given...> given, int, int) -> decltype(Caller::declared(given));
template <class Caller, class... Given, class = decltype(Caller::takes(std::declval<Given&>()...))>
List<Given...> choose(List<Given...>, int, long);
template <class Caller, class... Given, class = decltype(Caller::takes(std::declval<AsSize<Given>&>()...))>
List<AsSize<Given>...> choose(List<Given...>, long, long);
template <class Caller, class... Given> List<Given...> choose(List<Given...>, long, ...);
template <class Caller> using Parameters = decltype(choose<Caller>(typename Caller::Given(), 0, 0));

inline char complaint[512];

template <class... Values> const char* complain(const char* format, Values... values) {
  snprintf(complaint, sizeof complaint, format, values...);
  return complaint;
}

inline const char* failure(cudaError_t error) {
  return error ? complain("%s: %s", cudaGetErrorName(error), cudaGetErrorString(error)) : nullptr;
}

// An enum that it returns is a status, as those of CUDA, cuBLAS and CUTLASS are, where 0 is success.
template <class Caller, class... Types> const char* invoke(Types... values) {
  using Result = decltype(Caller::invoke(values...));
  if constexpr (std::is_same_v<Result, cudaError_t>) {
    return failure(Caller::invoke(values...));
  } else if constexpr (std::is_enum_v<Result>) {
    const long status = long(Caller::invoke(values...));
    return status ? complain("it returned the status %ld", status) : nullptr;
  } else {
    return (void)Caller::invoke(values...), nullptr;
  }
}

template <class Caller, class... Types, size_t... Positions>
const char* unpack(void** packed, List<Types...>, std::index_sequence<Positions...>) {
  return invoke<Caller, Types...>(*static_cast<Types*>(packed[Positions])...);
}

// It returns what went wrong, or null.
template <class Caller, class... Types> const char* call(void** packed, List<Types...> types) {
  cudaGetLastError();  // An earlier error is not this function's.
  try {
    const char* returned = unpack<Caller>(packed, types, std::index_sequence_for<Types...>());
    const cudaError_t last = cudaGetLastError();
    return last ? failure(last) : returned;
  } catch (const std::exception& error) {
    return complain("it threw: %s", error.what());
  } catch (...) {
    return "it threw an exception";
  }
}

}  // namespace explorer_host

#define EXPLORER_EXPORT extern "C" __attribute__((visibility("default"), used))
