// Reductions and scans within a warp. As on the card, only the first lane has the whole result of a reduction.
#pragma once
#include <cooperative_groups.h>
#include <kv/cub/storage.h>

namespace kv::cub {

template <int Size>
struct Lanes {
  static constexpr bool is_tiled = (Size & (Size - 1)) == 0;
  static int rank() { return is_tiled ? lane() % Size : lane(); }

  template <class T>
  KV_INLINE static T from(int source, T value) {
    const unsigned first = lane() - rank();
    uint64_t words[(sizeof(T) + 7) / 8] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (uint64_t& word : words) word = shuffle(~0u >> (32 - Size) << first, word, first + source);
    __builtin_memcpy((void*)&value, words, sizeof value);
    return value;
  }

  template <class T, class Op>
  KV_INLINE static T reduce(T value, Op op, int valid) {
    for (int own = rank(), step = 1; step < Size; step *= 2)
      if (const T other = from(own + step < valid ? own + step : own, value); own + step < valid) value = op(value, other);
    return value;
  }

  template <class T, class Op>
  KV_INLINE static T scan(T value, Op op) {
    for (int own = rank(), step = 1; step < Size; step *= 2)
      if (const T other = from(own >= step ? own - step : own, value); own >= step) value = op(other, value);
    return value;
  }

  template <class T>
  KV_INLINE static T previous(T value) { return from(max(rank() - 1, 0), value); }
};

}  // namespace kv::cub

namespace cub {

template <class T, int Size = 32>
struct WarpReduce {
  using TempStorage = kv::cub::WarpReduceStorage<T, Size>;
  explicit WarpReduce(TempStorage&) {}
  template <class Op>
  KV_INLINE T Reduce(T value, Op op, int valid = Size) { return kv::cub::Lanes<Size>::reduce(value, op, min(valid, Size)); }
  KV_INLINE T Sum(T value, int valid = Size) { return Reduce(value, cub::Sum(), valid); }
  KV_INLINE T Max(T value, int valid = Size) { return Reduce(value, cub::Max(), valid); }
  KV_INLINE T Min(T value, int valid = Size) { return Reduce(value, cub::Min(), valid); }
};

template <class T, int Size = 32>
struct WarpScan {
  using Lanes = kv::cub::Lanes<Size>;
  using TempStorage = kv::cub::WarpScanStorage<T, Size>;
  explicit WarpScan(TempStorage&) {}
  KV_INLINE T Broadcast(T value, unsigned source) { return Lanes::from(source, value); }

  template <class Op, class... Total>
  KV_INLINE void InclusiveScan(T value, T& out, Op op, Total&... total) {
    out = value = Lanes::scan(value, op);
    ((total = Broadcast(value, Size - 1)), ...);
  }

  template <class Op, class... Total>
  KV_INLINE void ExclusiveScan(T value, T& out, T initial, Op op, Total&... total) {
    InclusiveScan(value, value, op, total...);
    value = Lanes::previous(value);
    out = Lanes::rank() ? T(op(initial, value)) : initial;
  }

  template <class... Total> KV_INLINE void InclusiveSum(T value, T& out, Total&... total) { InclusiveScan(value, out, Sum(), total...); }
  template <class... Total> KV_INLINE void ExclusiveSum(T value, T& out, Total&... total) { ExclusiveScan(value, out, T{}, Sum(), total...); }
};

}  // namespace cub
