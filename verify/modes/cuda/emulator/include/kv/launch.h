// What `kernel<<<config>>>(arguments)` is rewritten to.
#pragma once
#include <kv/core.h>

namespace kv {

template <class Call>
struct Launcher {
  Call call;
  Config config;

  template <class... Args>
  KV_INLINE void operator()(Args... args) const {
    auto frame = [call = call, args...] { call(args...); };
    launch(config, [](void* self) { (*static_cast<decltype(frame)*>(self))(); }, &frame, sizeof frame);
  }
};

template <class Call>
Launcher<Call> launcher(Call call, Config config) {
  return {call, config};
}

}  // namespace kv
