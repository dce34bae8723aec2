// Exports a C++ launcher to Python. Its arguments arrive as one buffer, laid out as Python's struct module packs them.
#pragma once
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace kv {

struct Parameter {
  int code;  // of Python's struct module
  int bytes;
};

struct Export {
  const char* (*call)(const char* packed);  // null on success, else what went wrong
  const Parameter* parameters;
  size_t count;
};

template <class T>
constexpr char struct_code() {
  static_assert(std::is_trivially_copyable_v<T>, "a launcher takes numbers, pointers and plain structs, by value");
  if constexpr (std::is_enum_v<T>) return struct_code<std::underlying_type_t<T>>();
  else if constexpr (std::is_pointer_v<T>) return 'P';
  else if constexpr (std::is_same_v<T, bool>) return '?';
  else if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
  else if constexpr (std::is_integral_v<T>) return (std::is_signed_v<T> ? " bh i   q" : " BH I   Q")[sizeof(T)];
  else return 's';
}

template <auto function>
struct Exported;

template <class Result, class... Args, Result (*function)(Args...)>
struct Exported<function> {
  static constexpr Parameter parameters[] = {{struct_code<Args>(), sizeof(Args)}...};

  static constexpr size_t offset(size_t index) {
    size_t at = 0;
    for (size_t i = 0;; at += parameters[i++].bytes) {
      const size_t alignment = parameters[i].code == 's' ? 1 : parameters[i].bytes;
      at = (at + alignment - 1) / alignment * alignment;
      if (i == index) return at;
    }
  }

  template <class T, size_t at>
  static T unpack(const char* packed) {
    T value;
    std::memcpy(static_cast<void*>(&value), packed + at, sizeof value);
    return value;
  }

  template <size_t... I>
  static cudaError_t invoke(const char* packed, std::index_sequence<I...>) {
    cudaError_t returned = cudaSuccess;
    if constexpr (std::is_void_v<Result>) function(unpack<Args, offset(I)>(packed)...);
    else returned = function(unpack<Args, offset(I)>(packed)...);
    const cudaError_t last = cudaGetLastError();  // always read, so that it is not blamed on the next call
    return returned != cudaSuccess ? returned : last;
  }

  static const char* call(const char* packed) {
    try {
      const cudaError_t error = invoke(packed, std::index_sequence_for<Args...>());
      return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
    } catch (...) {
      return "the launcher threw a C++ exception";
    }
  }

  static const Export* describe() {
    static const Export description{call, parameters, sizeof...(Args)};
    return &description;
  }
};

}  // namespace kv

#define KV_EXPORT(name)                                                                    \
  extern "C" __attribute__((visibility("default"))) const kv::Export* kv_export_##name() { \
    return kv::Exported<name>::describe();                                                 \
  }
