// Reductions and scans within a block. Each has the barriers of CUB's own algorithm, so storage that is reused with none
// between two calls is a race here if it is one there.
#pragma once
#include <kv/cub/warp.h>

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class T, int X, BlockReduceAlgorithm algorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1>
struct BlockReduce {
  static constexpr int threads = X * Y * Z;
  using TempStorage = std::conditional_t<algorithm == BLOCK_REDUCE_WARP_REDUCTIONS, kv::cub::WarpReductionsStorage<T, threads>,
      std::conditional_t<algorithm == BLOCK_REDUCE_RAKING, typename kv::cub::Raking<T, threads>::ForReduce, kv::cub::CommutativeStorage<T, threads>>>;
  T* of_warps;
  explicit BlockReduce(TempStorage& storage) : of_warps(reinterpret_cast<T*>(storage.bytes)) {}

  template <class Op>
  KV_INLINE T Reduce(T value, Op op, int valid = threads) {
    const int own = kv::cub::thread_number(), warp = own / 32;
    valid = min(valid, threads);
    value = kv::cub::Lanes<32>::reduce(value, op, min(valid - 32 * warp, 32));
    if (own % 32 == 0 && warp) of_warps[warp] = value;
    __syncthreads();
    for (int other = 1; own == 0 && 32 * other < valid; ++other) value = op(value, of_warps[other]);
    if (algorithm != BLOCK_REDUCE_WARP_REDUCTIONS) __syncthreads();
    return value;
  }

  template <int Count, class Op>
  KV_INLINE T Reduce(T (&values)[Count], Op op) {
    T value = values[0];
    for (int at = 1; at < Count; ++at) value = op(value, values[at]);
    return Reduce(value, op);
  }

  KV_INLINE T Sum(T value, int valid = threads) { return Reduce(value, cub::Sum(), valid); }
  template <int Count>
  KV_INLINE T Sum(T (&values)[Count]) { return Reduce(values, cub::Sum()); }
};

// Each takes one item or an array. What may follow is a variable for the block's total, or a function that is given that
// total and returns what comes before the block.
template <class T, int X, BlockScanAlgorithm algorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1>
struct BlockScan {
  static constexpr int threads = X * Y * Z, warps = (threads + 31) / 32;
  using TempStorage = std::conditional_t<algorithm == BLOCK_SCAN_WARP_SCANS, kv::cub::WarpScansStorage<T, threads>, typename kv::cub::Raking<T, threads>::ForScan>;
  T* of_warps;
  explicit BlockScan(TempStorage& storage) : of_warps(reinterpret_cast<T*>(storage.bytes)) {}

  template <class In, class Out, class... More>
  KV_INLINE void InclusiveSum(const In& in, Out& out, More&... more) { scan(in, out, true, nullptr, Sum(), more...); }
  template <class In, class Out, class Op, class... More>
  KV_INLINE void InclusiveScan(const In& in, Out& out, Op op, More&... more) { scan(in, out, true, nullptr, op, more...); }
  template <class In, class Out, class... More>
  KV_INLINE void ExclusiveSum(const In& in, Out& out, More&... more) { ExclusiveScan(in, out, T{}, Sum(), more...); }

  template <class In, class Out, class First, class... More>
  KV_INLINE void ExclusiveScan(const In& in, Out& out, First first, More&&... more) {
    if constexpr (std::is_convertible_v<First, T>) {
      const T initial = first;
      scan(in, out, false, &initial, more...);
    } else {
      scan(in, out, false, nullptr, first, more...);
    }
  }

 private:
  template <class Op>
  struct Running {
    Op op;
    T value;
    bool has_value;
    KV_INLINE void add(const T& next) { value = has_value ? T(op(value, next)) : next, has_value = true; }
  };

  template <class Op, class More>
  KV_INLINE void use(const T& total, Running<Op>& before, More& more) {
    if constexpr (std::is_same_v<More, T>) {
      more = total;
    } else {
      if (kv::cub::thread_number() < 32)
        if (const T prefix = more(total); kv::lane() == 0) of_warps[warps] = prefix;
      __syncthreads();
      before.value = of_warps[warps], before.has_value = true;
    }
  }

  template <class In, class Out, class Op, class... More>
  KV_INLINE void scan(const In& in, Out& out, bool inclusive, const T* initial, Op op, More&... more) {
    constexpr int count = sizeof(Out) / sizeof(T);
    const int own = kv::cub::thread_number();
    T items[count];
    Running<Op> mine{op}, total{op}, before{op};
    for (int at = 0; at < count; ++at) {
      if constexpr (std::is_array_v<In>) mine.add(items[at] = in[at]);
      else mine.add(items[at] = in);
    }
    const T through_mine = kv::cub::Lanes<32>::scan(mine.value, op), before_mine = kv::cub::Lanes<32>::previous(through_mine);
    if (own % 32 == 31 || own == threads - 1) of_warps[own / 32] = through_mine;
    __syncthreads();
    for (int warp = 0; warp < warps; ++warp) total.add(of_warps[warp]);
    if (initial) before.add(*initial);
    (use(total.value, before, more), ...);
    for (int warp = 0; warp < own / 32; ++warp) before.add(of_warps[warp]);
    if (own % 32) before.add(before_mine);
    if (algorithm != BLOCK_SCAN_WARP_SCANS || (!std::is_same_v<More, T> || ...)) __syncthreads();
    for (int at = 0; at < count; ++at) {
      const T exclusive = before.value;
      before.add(items[at]);
      reinterpret_cast<T*>(&out)[at] = inclusive ? before.value : exclusive;
    }
  }
};

}  // namespace cub
