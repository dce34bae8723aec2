// The one call of the driver that launchers need: the encoding of a tensor map, with the driver's limits.
#pragma once
#include <kv/hopper_abi.h>
#include <kv/runtime_api.h>

typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef cudaStream_t CUstream;
typedef unsigned long long CUdeviceptr;
typedef enum cudaError_enum { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED = 801, CUDA_ERROR_UNKNOWN = 999 } CUresult;
typedef struct CUlaunchAttribute_st {
  int id;
  alignas(8) char value[64];
} CUlaunchAttribute;  // CUTLASS's headers hold some; nothing here takes one

typedef struct alignas(64) CUtensorMap_st {
  cuuint64_t opaque[16];
} CUtensorMap;

#define KV_TYPE(name) CU_TENSOR_MAP_DATA_TYPE_##name
typedef enum CUtensorMapDataType_enum {
  KV_TYPE(UINT8), KV_TYPE(UINT16), KV_TYPE(UINT32), KV_TYPE(INT32), KV_TYPE(UINT64), KV_TYPE(INT64), KV_TYPE(FLOAT16), KV_TYPE(FLOAT32),
  KV_TYPE(FLOAT64), KV_TYPE(BFLOAT16), KV_TYPE(FLOAT32_FTZ), KV_TYPE(TFLOAT32), KV_TYPE(TFLOAT32_FTZ),
  KV_TYPE(16U4_ALIGN8B), KV_TYPE(16U4_ALIGN16B), KV_TYPE(16U6_ALIGN16B),
} CUtensorMapDataType;
#undef KV_TYPE
typedef enum CUtensorMapInterleave_enum { CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_INTERLEAVE_16B, CU_TENSOR_MAP_INTERLEAVE_32B } CUtensorMapInterleave;
typedef enum CUtensorMapSwizzle_enum {
  CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B,
  CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B_FLIP_8B, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B,
} CUtensorMapSwizzle;
typedef enum CUtensorMapL2promotion_enum {
  CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_64B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
} CUtensorMapL2promotion;
typedef enum CUtensorMapFloatOOBfill_enum { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA } CUtensorMapFloatOOBfill;

inline CUresult cuTensorMapEncodeTiled(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* base, const cuuint64_t* sizes,
                                       const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  if (kv::card().arch < 90) return CUDA_ERROR_NOT_SUPPORTED;
  if (interleave || type > CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ || swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
    kv::lacks("a tensor map that is interleaved, or has a type or swizzle of Blackwell's");
  if (rank < 1 || rank > 5 || size_t(base) % 16 || (fill && type < CU_TENSOR_MAP_DATA_TYPE_FLOAT16)) return CUDA_ERROR_INVALID_VALUE;
  const kv::Element element = type >= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 ? kv::Element::tf32 : type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ ? kv::Element::f32_ftz : kv::Element(type);
  kv::TensorMap map{kv::TensorMap::encoded, static_cast<char*>(base), {}, {}, {}, {}, uint8_t(rank), uint8_t(swizzle ? 16 << swizzle : 0), element, fill != 0};
  uint64_t box_bytes = kv::width_of(element);
  for (unsigned axis = 0; axis < rank; ++axis) {
    map.sizes[axis] = sizes[axis], map.strides[axis] = axis ? strides[axis - 1] : 0, map.box[axis] = box[axis];
    if (sizes[axis] - 1 >= 1ull << 32 || map.strides[axis] % 16 || map.strides[axis] >> 40 || box[axis] - 1 >= 256 || steps[axis] - 1 >= 8)
      return CUDA_ERROR_INVALID_VALUE;
    map.steps[axis] = steps[axis], box_bytes *= (box[axis] + steps[axis] - 1) / steps[axis];
  }
  const unsigned row_bytes = box[0] * kv::width_of(map.element);
  if (row_bytes % 16 || (swizzle && row_bytes > map.swizzle_bytes) || box_bytes > kv::card().shared_bytes + 1024) return CUDA_ERROR_INVALID_VALUE;
  static_assert(sizeof map <= sizeof *to);
  memcpy(to, &map, sizeof map);
  return CUDA_SUCCESS;
}
typedef decltype(&cuTensorMapEncodeTiled) PFN_cuTensorMapEncodeTiled, PFN_cuTensorMapEncodeTiled_v12000;

inline CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*, const int*, const int*,
                                        cuuint32_t, cuuint32_t, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                        CUtensorMapFloatOOBfill) {
  return kv::lacks("a tensor map in im2col mode"), CUDA_ERROR_NOT_SUPPORTED;
}
typedef decltype(&cuTensorMapEncodeIm2col) PFN_cuTensorMapEncodeIm2col, PFN_cuTensorMapEncodeIm2col_v12000;

#define KV_MEMSET(bits)                                                                                            \
  KV_INLINE CUresult cuMemsetD##bits##Async(CUdeviceptr to, uint##bits##_t value, size_t count, CUstream stream) { \
    if (value != uint##bits##_t(uint8_t(value) * 0x01010101u)) kv::lacks("a memset of a value whose bytes differ"); \
    return CUresult(cudaMemsetAsync((void*)to, value, count * sizeof value, stream));                              \
  }
KV_MEMSET(8) KV_MEMSET(16) KV_MEMSET(32)
#undef KV_MEMSET

inline CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
inline CUresult cuGetErrorString(CUresult result, const char** words) { return *words = cudaGetErrorString(cudaError_t(result)), CUDA_SUCCESS; }
inline CUresult cuGetErrorName(CUresult result, const char** words) { return cuGetErrorString(result, words); }

enum { cudaEnableDefault, cudaEnableLegacyStream, cudaEnablePerThreadDefaultStream };
enum cudaDriverEntryPointQueryResult { cudaDriverEntryPointSuccess, cudaDriverEntryPointSymbolNotFound, cudaDriverEntryPointVersionNotSufficent };

inline cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long, cudaDriverEntryPointQueryResult* status = nullptr) {
  if (strcmp(name, "cuTensorMapEncodeTiled")) kv::lacks(name);
  if (status) *status = cudaDriverEntryPointSuccess;
  return kv::answer(function, &cuTensorMapEncodeTiled);
}

inline cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long flags,
                                                    cudaDriverEntryPointQueryResult* status = nullptr) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
