// CUB's reductions, scans and sorts of whole arrays and of their segments.
#pragma once
#include <kv/cub/basics.h>
#include <kv/library.h>

namespace kv::cub {

constexpr size_t scratch_bytes = 1;  // the least that CUB asks for, so that no buffer which would do there fails here
constexpr uint64_t item_cost = 10;   // see `afford`

template <class Iterator>
using ValueOf = std::decay_t<decltype(std::declval<Iterator>()[0])>;

enum Algorithm { reduction, prefix_sums, sorting };
inline size_t largest_asked_for[3];  // by algorithm, in the measure of `ample`

// With no scratch memory, a call only says how much it needs. What CUB would say is not known here, but for the bound
// `ample`. So a smaller buffer is trusted only if its owner has asked about a problem that large.
template <class Work>
KV_INLINE cudaError_t device_call(Algorithm algorithm, size_t ample, void* scratch, size_t& bytes, cudaStream_t stream, Work work) {
  const char* const name = algorithm == reduction ? "cub's reduction" : algorithm == sorting ? "cub's sort" : "cub's scan";
  if (!scratch) return largest_asked_for[algorithm] = std::max(largest_asked_for[algorithm], ample), answer(&bytes, scratch_bytes);
  if (bytes < scratch_bytes) return cudaErrorInvalidValue;
  if (bytes < ample && largest_asked_for[algorithm] < ample) lacks("a call of CUB with scratch memory whose size it was not asked for");
  library_call(name, stream, work);
  return cudaSuccess;
}

// In pairs, as the card's sums are no plain loop either.
template <class T, class Item, class Op>
T folded(Item item, int64_t first, int64_t end, Op op) {
  if (end - first == 1) return T(item(first));
  const int64_t middle = first + (end - first) / 2;
  return T(op(folded<T>(item, first, middle, op), folded<T>(item, middle, end, op)));
}

struct Constant {
  int64_t value;
  int64_t operator[](int64_t) const { return value; }
};

// Of a whole array. Those of segments are on the device, and are not counted.
inline size_t items_of(Constant end) { return std::max<int64_t>(end.value, 0); }
template <class Ends> size_t items_of(Ends) { return 0; }

template <class Begins, class Ends, class Each>
void for_segments(int64_t count, Begins begins, Ends ends, Each each) {
  if (!may_touch(begins, count, false) || !may_touch(ends, count, false)) return;
  for (int64_t at = 0; at < count; ++at)
    if (const int64_t first = begins[at]; !each(at, first, std::max<int64_t>(ends[at] - first, 0))) return;
}

// With `indexed`, an item is its place in the segment and its value, and `initial` counts only for an empty segment.
template <bool indexed, class In, class Out, class Begins, class Ends, class Op, class Initial>
KV_INLINE cudaError_t reduce(void* scratch, size_t& bytes, In in, Out out, int64_t segments, Begins begins, Ends ends, Op op, Initial initial,
                             cudaStream_t stream) {
  return device_call(reduction, 1024 + std::min<size_t>(items_of(ends) / 256, 10560) * 2 * sizeof initial, scratch, bytes, stream, [=] {
    for_segments(segments, begins, ends, [&](int64_t at, int64_t first, int64_t count) {
      if (!may_touch(in + first, count, false) || !may_touch(out + at, 1, true) || !afford(item_cost * count)) return false;
      if constexpr (indexed) {
        out[at] = count ? folded<Initial>([&](int64_t i) { return Initial(i, in[first + i]); }, 0, count, op) : initial;
      } else {
        using T = std::decay_t<decltype(op(initial, in[0]))>;
        out[at] = count ? T(op(initial, folded<T>([&](int64_t i) { return in[first + i]; }, 0, count, op))) : T(initial);
      }
      return true;
    });
  });
}

template <class In, class Out, class Op, class... Initial>
KV_INLINE cudaError_t scan(void* scratch, size_t& bytes, In in, Out out, int64_t count, cudaStream_t stream, Op op, Initial... initial) {
  return device_call(prefix_sums, 1024 + (std::max<int64_t>(count, 0) / 256 + 64) * (3 * sizeof in[0] + 8), scratch, bytes, stream, [=] {
    if (count <= 0 || !may_touch(in, count, false) || !may_touch(out, count, true) || !afford(item_cost * count)) return;
    using T = std::decay_t<decltype(op((in[0], ..., initial), in[0]))>;
    // The sums of runs whose lengths are the powers of two that make up the count so far.
    std::vector<T> runs{T(initial)...}, through{T(initial)...};
    for (int64_t at = 0; at < count; ++at) {
      T run = T(in[at]);
      ((void(initial), out[at] = through.back()), ...);
      for (int64_t carry = at; carry & 1; carry >>= 1) run = T(op(runs.back(), run)), runs.pop_back(), through.pop_back();
      runs.push_back(run), through.push_back(through.empty() ? run : T(op(through.back(), run)));
      if (!sizeof...(initial)) out[at] = through.back();
    }
  });
}

template <class Key, class Value, class Begins, class Ends>
KV_INLINE cudaError_t sort(void* scratch, size_t& bytes, const Key* keys, Key* keys_out, const Value* values, Value* values_out, int64_t segments,
                           Begins begins, Ends ends, int first_bit, int end_bit, bool descending, cudaStream_t stream) {
  return device_call(sorting, (1 << 20) + 2 * items_of(ends) * (sizeof(Key) + sizeof(Value)), scratch, bytes, stream, [=] {
    for_segments(segments, begins, ends, [&](int64_t, int64_t first, int64_t count) {
      if (!may_touch(keys + first, count, false) || !may_touch(keys_out + first, count, true) || !afford(30 * item_cost * count)) return false;
      if (values && (!may_touch(values + first, count, false) || !may_touch(values_out + first, count, true))) return false;
      std::vector<uint64_t> radixes(count);
      for (int64_t at = 0; at < count; ++at) radixes[at] = radix_of(keys[first + at], first_bit, end_bit, descending);
      const auto move = [&, order = stable_order(radixes)](auto* from, auto* to) {
        const std::vector<ValueOf<decltype(to)>> before(from + first, from + first + count);
        for (int64_t at = 0; at < count; ++at) to[first + at] = before[order[at]];
      };
      move(keys, keys_out);
      if (values) move(values, values_out);
      return true;
    });
  });
}

template <class T> T lowest() { return std::is_arithmetic_v<T> ? std::numeric_limits<T>::lowest() : T(-INFINITY); }
template <class T> T highest() { return std::is_arithmetic_v<T> ? std::numeric_limits<T>::max() : T(INFINITY); }

}  // namespace kv::cub

namespace cub {

#define KV_CALL(name, ...) KV_INLINE static cudaError_t name(void* scratch, size_t& bytes, __VA_ARGS__, cudaStream_t stream = nullptr)
#define KV_WHOLE_TYPES
#define KV_WHOLE_TAKES int64_t count
#define KV_WHOLE_GIVES 1, kv::cub::Constant{0}, kv::cub::Constant{count}
#define KV_WHOLE_SORTS int64_t count
#define KV_SEGMENTS_TYPES , class Begins, class Ends
#define KV_SEGMENTS_TAKES int64_t segments, Begins begins, Ends ends
#define KV_SEGMENTS_GIVES segments, begins, ends
#define KV_SEGMENTS_SORTS int64_t, KV_SEGMENTS_TAKES

#define KV_REDUCTION(over, name, indexed, ...)                                                              \
  template <class In, class Out over##_TYPES, class T = kv::cub::ValueOf<In>, class Result = kv::cub::ValueOf<Out>> \
  KV_CALL(name, In in, Out out, over##_TAKES) { return kv::cub::reduce<indexed>(scratch, bytes, in, out, over##_GIVES, __VA_ARGS__, stream); }
#define KV_REDUCTIONS(over)                                                                                 \
  template <class In, class Out over##_TYPES, class Op, class T>                                            \
  KV_CALL(Reduce, In in, Out out, over##_TAKES, Op op, T initial) { return kv::cub::reduce<false>(scratch, bytes, in, out, over##_GIVES, op, initial, stream); } \
  KV_REDUCTION(over, Sum, false, cub::Sum(), Result{})                                                      \
  KV_REDUCTION(over, Max, false, cub::Max(), kv::cub::lowest<T>())                                          \
  KV_REDUCTION(over, Min, false, cub::Min(), kv::cub::highest<T>())                                         \
  KV_REDUCTION(over, ArgMax, true, cub::ArgMax(), Result(1, kv::cub::lowest<T>()))                          \
  KV_REDUCTION(over, ArgMin, true, cub::ArgMin(), Result(1, kv::cub::highest<T>()))

#define KV_BITS int first_bit = 0, int end_bit = 8 * sizeof(Key)
#define KV_SORTS(over, suffix, descending)                                                                  \
  template <class Key, class Value over##_TYPES>                                                            \
  KV_CALL(SortPairs##suffix, const Key* keys, Key* keys_out, const Value* values, Value* values_out, over##_SORTS, KV_BITS) { \
    return kv::cub::sort(scratch, bytes, keys, keys_out, values, values_out, over##_GIVES, first_bit, end_bit, descending, stream); \
  }                                                                                                         \
  template <class Key over##_TYPES>                                                                         \
  KV_CALL(SortKeys##suffix, const Key* keys, Key* keys_out, over##_SORTS, KV_BITS) {                        \
    return kv::cub::sort<Key, char>(scratch, bytes, keys, keys_out, nullptr, nullptr, over##_GIVES, first_bit, end_bit, descending, stream); \
  }

struct DeviceReduce { KV_REDUCTIONS(KV_WHOLE) };
struct DeviceSegmentedReduce { KV_REDUCTIONS(KV_SEGMENTS) };
struct DeviceRadixSort { KV_SORTS(KV_WHOLE, , false) KV_SORTS(KV_WHOLE, Descending, true) };
struct DeviceSegmentedRadixSort { KV_SORTS(KV_SEGMENTS, , false) KV_SORTS(KV_SEGMENTS, Descending, true) };

struct DeviceScan {
  template <class In, class Out, class Op>
  KV_CALL(InclusiveScan, In in, Out out, Op op, int64_t count) { return kv::cub::scan(scratch, bytes, in, out, count, stream, op); }
  template <class In, class Out, class Op, class T>
  KV_CALL(ExclusiveScan, In in, Out out, Op op, T initial, int64_t count) { return kv::cub::scan(scratch, bytes, in, out, count, stream, op, initial); }
  template <class In, class Out>
  KV_CALL(InclusiveSum, In in, Out out, int64_t count) { return InclusiveScan(scratch, bytes, in, out, Sum(), count, stream); }
  template <class In, class Out>
  KV_CALL(ExclusiveSum, In in, Out out, int64_t count) { return ExclusiveScan(scratch, bytes, in, out, Sum(), kv::cub::ValueOf<In>{}, count, stream); }
};

}  // namespace cub
