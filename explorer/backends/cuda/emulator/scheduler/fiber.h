// Stacks that take turns on one CPU thread.
#pragma once
#include <stddef.h>

#ifdef __x86_64__
// swapcontext makes a system call for each switch, and a launch switches millions of times.
extern "C" void explorer_switch_stacks(void** save, void* load);
asm(R"(
  .pushsection .text
explorer_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

struct Fiber {
  void* top;

  void start(void (*entry)(), char* stack, size_t bytes) {
    void** end = reinterpret_cast<void**>(stack + bytes);
    end[-1] = nullptr;  // A backtrace stops at this return address.
    end[-2] = reinterpret_cast<void*>(entry);
    top = end - 8;  // The six saved registers lie above this.
  }
  void switch_to(Fiber& other) { explorer_switch_stacks(&top, other.top); }
};
#else
#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void start(void (*entry)(), char* stack, size_t bytes) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    makecontext(&context, entry, 0);
  }
  void switch_to(Fiber& other) { swapcontext(&context, &other.context); }
};
#endif
