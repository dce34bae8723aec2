// What `kernel<<<config>>>(arguments)` is rewritten to.
#pragma once
#include <kv/core.h>

namespace kv {

// Unwinds the host code after a failed launch. In a torch extension it carries the Python exception out.
#ifdef KV_TORCH
[[noreturn]] inline void abandon();
#else
struct Abandoned {};
[[noreturn]] inline void abandon() { throw Abandoned(); }
#endif

template <class Call>
struct Launcher {
  Call call;
  Config config;

  template <class... Args>
  void operator()(Args... args) const {
    auto frame = [call = call, args...] { call(args...); };
    if (!launch(config, [](void* self) { (*static_cast<decltype(frame)*>(self))(); }, &frame, sizeof frame)) abandon();
  }
};

template <class Call>
Launcher<Call> launcher(Call call, Config config) {
  return {call, config};
}

}  // namespace kv
