// Stacks for threads, and the switch between them.
#pragma once
#include <sys/mman.h>

#include "state.h"

// Saves the callee-saved registers and the stack pointer at *from, and resumes the stack `to`.
extern "C" void kv_switch(void** from, void* to);

#if defined(__x86_64__)
constexpr int saved_words = 8, return_word = 6;
asm(R"(
  .pushsection .text
  .globl kv_switch
  .hidden kv_switch
kv_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int saved_words = 20, return_word = 11;
asm(R"(
  .pushsection .text
  .globl kv_switch
  .hidden kv_switch
kv_switch:
  sub sp, sp, #160
  stp x19, x20, [sp, #0]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]; stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
#else
#error "the CUDA emulator runs on x86-64 and aarch64"
#endif

namespace kv {

inline char* reserve(size_t bytes) {
  return static_cast<char*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

// It takes memory only where it is touched.
template <class T>
T* zeroed(size_t count) {
  return static_cast<T*>(mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

class Stacks {
  // A thread may have 512 KB of local memory. The guard above each stack stops a local array that is overrun.
  static constexpr size_t guard = 64 << 10, usable = 576 << 10, each = usable + guard, count = most_threads + 1;
  char* const base = reserve(guard + each * count);
  char* idle[count];
  size_t idle_count = 0, made = 0;

  // Staggered, or the tops of all stacks would compete for one set of the cache.
  char* top(size_t i) const { return base + (i + 1) * each - i % 16 * 192 - i / 16 % 3 * 64; }

 public:
  bool hold(Address address) const { return address - Address(base) < guard + each * count; }

  char* take() {
    if (idle_count) return idle[--idle_count];
    mprotect(base + guard + made * each, usable, PROT_READ | PROT_WRITE);
    return top(made++);
  }

  void give_back(char* stack) { idle[idle_count++] = stack; }

  void take_all_back() {
    for (idle_count = 0; idle_count < made; ++idle_count) idle[idle_count] = top(made - 1 - idle_count);
  }
};

inline Stacks stacks;

// A stack pointer for kv_switch that starts `entry`.
inline void* prepare(char* stack, void (*entry)()) {
  void** words = reinterpret_cast<void**>(stack) - saved_words;
  words[return_word] = reinterpret_cast<void*>(entry);
  return words;
}

}  // namespace kv
