// A launch that runs in part puts back the counters, locks and __device__ variables that it changed: they may outlive
// the call, and the block that would have reset them may not have run.
#pragma once
#include "state.h"

namespace kv::traces {

struct Word {
  Address address;
  size_t bytes;
  unsigned char before[16];
};

constexpr size_t most_words = 1 << 18;
inline std::vector<Word> words;
inline uint32_t recent[1024];  // places in `words`, which spare most repeats

KV_COLD inline void keep(Address address, size_t bytes) {
  uint32_t& seen = recent[address / 4 % 1024];
  if (!run.settings.budget || bytes > 16 || words.size() == most_words || (seen < words.size() && words[seen].address == address)) return;
  seen = words.size();
  memcpy(words.emplace_back(Word{address, bytes}).before, reinterpret_cast<void*>(address), bytes);
}

inline void end_launch() {
  for (; run.partial && !words.empty(); words.pop_back()) memcpy(reinterpret_cast<void*>(words.back().address), words.back().before, words.back().bytes);
  words.clear();
}

}  // namespace kv::traces
