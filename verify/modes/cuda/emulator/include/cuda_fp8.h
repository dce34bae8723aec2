// The two 8-bit floats, alone and in twos and fours, and the scales that are a bare exponent.
#pragma once
#include <cuda_bf16.h>

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
typedef enum { __NV_NOSAT, __NV_SATFINITE } __nv_saturation_t;
typedef enum { __NV_E4M3, __NV_E5M2 } __nv_fp8_interpretation_t;

namespace kv {

inline unsigned encode_fp8(double x, __nv_saturation_t saturation, __nv_fp8_interpretation_t kind) {
  const int flags = saturation == __NV_SATFINITE ? ptx::satfinite : 0;
  return kind == __NV_E4M3 ? ptx::e4m3::encode(x, flags) : ptx::e5m2::encode(x, flags);
}

inline float decode_fp8(unsigned bits, __nv_fp8_interpretation_t kind) {
  return kind == __NV_E4M3 ? ptx::e4m3::decode(bits) : ptx::e5m2::decode(bits);
}

template <__nv_fp8_interpretation_t kind>
struct Fp8 {
  __nv_fp8_storage_t __x;
  Fp8() = default;
  template <class T, class = std::enable_if_t<std::is_constructible_v<float, T>>>
  KV_INLINE explicit Fp8(T x) : __x(encode_fp8(std::conditional_t<std::is_arithmetic_v<T>, T, float>(x), __NV_SATFINITE, kind)) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  KV_INLINE explicit operator T() const { return T(decode_fp8(__x, kind)); }
  KV_INLINE explicit operator __half() const { return decode_fp8(__x, kind); }
  KV_INLINE explicit operator __nv_bfloat16() const { return decode_fp8(__x, kind); }
};

template <__nv_fp8_interpretation_t kind>
struct alignas(2) Fp8Pair {
  __nv_fp8x2_storage_t __x;
  Fp8Pair() = default;
  template <class Pair, class = decltype(Pair::y)>
  KV_INLINE explicit Fp8Pair(Pair pair) : __x(Fp8<kind>(pair.x).__x | Fp8<kind>(pair.y).__x << 8) {}
  KV_INLINE explicit operator float2() const { return {decode_fp8(__x, kind), decode_fp8(__x >> 8, kind)}; }
  KV_INLINE explicit operator __half2() const { return __float22half2_rn(float2(*this)); }
};

template <__nv_fp8_interpretation_t kind>
struct alignas(4) Fp8Quad {
  __nv_fp8x4_storage_t __x;
  Fp8Quad() = default;
  template <class Pair>
  KV_INLINE explicit Fp8Quad(Pair low, Pair high) : __x(Fp8Pair<kind>(low).__x | unsigned(Fp8Pair<kind>(high).__x) << 16) {}
  KV_INLINE explicit Fp8Quad(float4 v) : Fp8Quad(float2{v.x, v.y}, float2{v.z, v.w}) {}
  KV_INLINE explicit operator float4() const {
    return {decode_fp8(__x, kind), decode_fp8(__x >> 8, kind), decode_fp8(__x >> 16, kind), decode_fp8(__x >> 24, kind)};
  }
};

}  // namespace kv

typedef kv::Fp8<__NV_E4M3> __nv_fp8_e4m3;
typedef kv::Fp8<__NV_E5M2> __nv_fp8_e5m2;
typedef kv::Fp8Pair<__NV_E4M3> __nv_fp8x2_e4m3;
typedef kv::Fp8Pair<__NV_E5M2> __nv_fp8x2_e5m2;
typedef kv::Fp8Quad<__NV_E4M3> __nv_fp8x4_e4m3;
typedef kv::Fp8Quad<__NV_E5M2> __nv_fp8x4_e5m2;

#define KV_TO_FP8(one, two, T, T2, widen)                                                                            \
  KV_INLINE __nv_fp8_storage_t __nv_cvt_##one##_to_fp8(T x, __nv_saturation_t how, __nv_fp8_interpretation_t kind) { \
    return kv::encode_fp8(widen(x), how, kind);                                                                      \
  }                                                                                                                  \
  KV_INLINE __nv_fp8x2_storage_t __nv_cvt_##two##_to_fp8x2(T2 x, __nv_saturation_t how, __nv_fp8_interpretation_t kind) { \
    return __nv_cvt_##one##_to_fp8(T{x.x}, how, kind) | __nv_cvt_##one##_to_fp8(T{x.y}, how, kind) << 8;             \
  }
KV_TO_FP8(float, float2, float, float2, double)
KV_TO_FP8(double, double2, double, double2, double)
KV_TO_FP8(halfraw, halfraw2, __half_raw, __half2_raw, __half2float)
KV_TO_FP8(bfloat16raw, bfloat16raw2, __nv_bfloat16_raw, __nv_bfloat162_raw, __bfloat162float)
#undef KV_TO_FP8

KV_INLINE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t kind) {
  return {kv::encode_half(kv::decode_fp8(x, kind))};
}

KV_INLINE __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x, __nv_fp8_interpretation_t kind) {
  return {__nv_cvt_fp8_to_halfraw(x, kind).x, __nv_cvt_fp8_to_halfraw(x >> 8, kind).x};
}

KV_INLINE __nv_fp8_storage_t __nv_cvt_double_to_e8m0(double x, __nv_saturation_t how, cudaRoundMode rounding) {
  if (x != x) return 0xff;
  int exponent;
  const double fraction = __builtin_frexp(__builtin_fmin(__builtin_fmax(__builtin_fabs(x), 0x1p-127), 0x1p128), &exponent);
  const int code = exponent + 126 + (rounding == cudaRoundPosInf && fraction > 0.5);
  const bool stays_finite = how == __NV_SATFINITE || (rounding == cudaRoundZero && !__builtin_isinf(x));
  return code > 0xfe && stays_finite ? 0xfe : code;
}

KV_INLINE __nv_fp8_storage_t __nv_cvt_float_to_e8m0(float x, __nv_saturation_t how, cudaRoundMode rounding) { return __nv_cvt_double_to_e8m0(x, how, rounding); }

KV_INLINE __nv_fp8_storage_t __nv_cvt_bfloat16raw_to_e8m0(__nv_bfloat16_raw x, __nv_saturation_t how, cudaRoundMode rounding) {
  return __nv_cvt_double_to_e8m0(__bfloat162float(x), how, rounding);
}

#define KV_TO_SCALES(one, two, T, T2)                                                                               \
  KV_INLINE __nv_fp8x2_storage_t __nv_cvt_##two##_to_e8m0x2(T2 x, __nv_saturation_t how, cudaRoundMode rounding) { \
    return __nv_cvt_##one##_to_e8m0(T{x.x}, how, rounding) | __nv_cvt_##one##_to_e8m0(T{x.y}, how, rounding) << 8;  \
  }
KV_TO_SCALES(float, float2, float, float2)
KV_TO_SCALES(double, double2, double, double2)
KV_TO_SCALES(bfloat16raw, bfloat162raw, __nv_bfloat16_raw, __nv_bfloat162_raw)
#undef KV_TO_SCALES

KV_INLINE __nv_bfloat16_raw __nv_cvt_e8m0_to_bf16raw(__nv_fp8_storage_t x) { return {uint16_t(x == 0xff ? 0x7fff : x ? x << 7 : 0x40)}; }

KV_INLINE __nv_bfloat162_raw __nv_cvt_e8m0x2_to_bf162raw(__nv_fp8x2_storage_t x) {
  return {__nv_cvt_e8m0_to_bf16raw(x).x, __nv_cvt_e8m0_to_bf16raw(x >> 8).x};
}

struct __nv_fp8_e8m0 {
  __nv_fp8_storage_t __x;
  __nv_fp8_e8m0() = default;
  KV_INLINE explicit __nv_fp8_e8m0(double x) : __x(__nv_cvt_double_to_e8m0(x, __NV_SATFINITE, cudaRoundPosInf)) {}
  KV_INLINE explicit operator float() const { return __bfloat162float(__nv_cvt_e8m0_to_bf16raw(__x)); }
};
