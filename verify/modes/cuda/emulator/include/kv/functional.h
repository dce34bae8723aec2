// The function objects and traits of libcu++ that CUB's callers use.
#pragma once
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cuda {

namespace std {
using namespace ::std;
}

template <class T = void>
struct maximum {
  template <class A, class B>
  constexpr auto operator()(const A& a, const B& b) const { return a < b ? b : a; }
};

template <class T = void>
struct minimum {
  template <class A, class B>
  constexpr auto operator()(const A& a, const B& b) const { return b < a ? b : a; }
};

}  // namespace cuda
