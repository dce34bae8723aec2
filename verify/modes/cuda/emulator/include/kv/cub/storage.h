// The sizes and alignments of CUB's temporary storage. Kernels lay out shared memory by them.
#pragma once
#include <kv/cub/basics.h>

namespace kv::cub {

// The size of `Parts` one after another. CUB's storage is aligned to no more than 16 bytes, whatever it is padded to.
template <size_t Padding, class... Parts>
struct Layout {
  static constexpr size_t alignment = std::max({Padding, alignof(Parts)...});
  static constexpr size_t size() {
    size_t end = 0;
    ((end = (end + alignof(Parts) - 1) / alignof(Parts) * alignof(Parts) + sizeof(Parts)), ...);
    return (end + alignment - 1) / alignment * alignment;
  }
};

template <size_t Padding, class... Parts>
struct alignas(std::min<size_t>(Layout<Padding, Parts...>::alignment, 16)) Storage {
  unsigned char bytes[Layout<Padding, Parts...>::size()];
};

template <class... Choices>
using Either = Storage<std::max({alignof(Choices)...}), char[std::max({sizeof(Choices)...})]>;

using Unused = Storage<1, char>;

constexpr bool is_power_of_two(int n) { return (n & (n - 1)) == 0; }

// A warp whose size is no power of two works in shared memory, with half of the next power to spare.
constexpr int warp_cells(int lanes) { return lanes + (lanes > 2 ? 1 << (31 - __builtin_clz(lanes - 1)) : 1); }

template <class T, int Lanes>
using WarpReduceStorage = std::conditional_t<is_power_of_two(Lanes), Unused, Storage<1, T[warp_cells(Lanes)], char[warp_cells(Lanes)]>>;

template <class T, int Lanes>
using WarpScanStorage = std::conditional_t<is_power_of_two(Lanes), Unused, Storage<1, T[warp_cells(Lanes)]>>;

// One warp rakes through the items of all threads, a segment to each lane.
template <class T, int Threads>
struct Raking {
  static constexpr int segment = (Threads + 31) / 32, lanes = (Threads + segment - 1) / segment;
  using Grid = Storage<16, T[lanes * (segment + (segment % 2 == 0 && segment > 2))]>;
  using ForReduce = Either<WarpReduceStorage<T, lanes>, Grid>;
  using ForScan = Storage<1, WarpScanStorage<T, lanes>, Grid, T>;
};

template <class T, int Threads>
using CommutativeStorage = Either<Storage<1, Unused, typename Raking<T, std::max(Threads - 32, 1)>::Grid>, typename Raking<T, Threads>::ForReduce>;

template <class T, int Threads, int Warps = (Threads + 31) / 32>
using WarpReductionsStorage = Storage<1, WarpReduceStorage<T, std::min(Threads, 32)>[Warps], T[Warps], T>;

// A scan by warps needs whole ones, and rakes otherwise.
template <class T, int Threads, int Warps = (Threads + 31) / 32>
using WarpScansStorage = std::conditional_t<Threads % 32 == 0, Storage<32, T[Warps], Unused[Warps], T>, typename Raking<T, Threads>::ForScan>;

// Some tiles have a spare item after every 32, against bank conflicts.
template <int Count>
constexpr int padded(int place) { return place + (Count > 4 && is_power_of_two(Count) ? place / 32 : 0); }

template <class T, int Threads, int Count>
using ExchangeStorage = Storage<16, T[padded<Count>(Threads * Count)]>;

template <int Threads, int RadixBits>
using RankStorage = Storage<16, unsigned[((1 << (RadixBits - 1)) + 1) * Threads], WarpScansStorage<unsigned, Threads>>;

}  // namespace kv::cub
