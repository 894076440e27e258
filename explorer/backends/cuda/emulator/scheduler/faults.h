// Whatever would stop a kernel on a GPU ends the launch with a message, and leaves the process alive.
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "state.h"

namespace emulator::detail {

inline void* escape[5];  // This is for __builtin_setjmp, since the C library's longjmp cannot leave a fiber.
inline Result result;

[[noreturn, gnu::noinline, gnu::format(printf, 2, 3)]] inline void fail(Result kind, const char* format, ...) {
  char reason[400];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  if (thread && kind == CRASHED)
    snprintf(launch->message, sizeof launch->message, "%s, in thread (%u,%u,%u) of block (%u,%u,%u)", reason,
             threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
  else
    snprintf(launch->message, sizeof launch->message, "%s", reason);
  result = kind;
  __builtin_longjmp(escape, 1);
}

void trap(const char* reason) { fail(CRASHED, "%s", reason); }

// Turns the signals of the launching thread into failures, for as long as it lives.
class SignalGuard {
 public:
  SignalGuard() {
    owner = pthread_self();
    stack_t own = {stack, 0, sizeof stack};
    sigaltstack(&own, &previous_stack);
    struct sigaction action = {};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int number : SIGNALS) sigaction(number, &action, &previous[number]);
  }
  ~SignalGuard() {
    for (int number : SIGNALS) sigaction(number, &previous[number], nullptr);
    sigaltstack(&previous_stack, nullptr);
  }

 private:
  static void handle(int number, siginfo_t* info, void*) {
    if (!pthread_equal(owner, pthread_self())) {
      sigaction(number, &previous[number], nullptr);  // No kernel raised it, so it recurs for the old handler.
      return;
    }
    if (number == SIGFPE) fail(CRASHED, "integer division by zero");
    if (number == SIGILL || number == SIGTRAP) fail(CRASHED, "illegal instruction");
    fail(CRASHED, "illegal memory access at %p", info->si_addr);
  }

  static constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  static inline struct sigaction previous[NSIG];
  static inline pthread_t owner;
  static inline char stack[1 << 16];
  stack_t previous_stack;
};

// The record that g++ passes for each check of -fsanitize=alignment.
struct AlignmentCheck {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log_alignment;
};

// Binding a reference counts as an access, because g++ then leaves out the check on the load that follows.
extern "C" void __ubsan_handle_type_mismatch_v1(const AlignmentCheck* check, void*) {
  fail(CRASHED, "%s(%u): misaligned address: the access needs %u-byte alignment", check->file, check->line,
       1u << check->log_alignment);
}

extern "C" void __assert_fail(const char* condition, const char* file, unsigned line, const char*) {
  fail(CRASHED, "%s(%u): assertion `%s` failed", file, line, condition);
}

}  // namespace emulator::detail
