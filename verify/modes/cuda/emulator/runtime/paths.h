// Which ways the conditions of a kernel have gone.
#pragma once
#include <array>
#include <map>

#include "state.h"

namespace kv {

enum Way : unsigned { condition_false = 1, condition_true = 2, loop_reached = 4, loop_repeated = 8 };  // as in runtime.py

inline std::map<std::pair<const char*, unsigned>, unsigned> ways;
inline bool has_stepped;
struct Lately {  // spares the map
  const char* file;
  unsigned line, ways;
};
inline std::array<Lately, 256> lately;

inline void forget_ways() {
  ways.clear();
  lately = {};
}

inline void went(Way way, const char* file, unsigned line) {
  auto& known = lately[line % 256];
  if (current && !(known.file == file && known.line == line && known.ways & way)) known = {file, line, ways[{file, line}] |= way};
}

void condition_went(bool holds, const char* file, unsigned line) { went(holds ? condition_true : condition_false, file, line); }

void loop_went(bool holds, const char* file, unsigned line) {
  went(holds && has_stepped ? loop_repeated : loop_reached, file, line);
  has_stepped = false;
}

void loop_stepped() { has_stepped = true; }

}  // namespace kv
