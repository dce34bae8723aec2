// Comes after torch's headers and before a .cu file, which takes the paths that it would take on the card that KV_ARCH names.
#define __CUDACC__ 1
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDA_ARCH_LIST__ KV_ARCH
#ifndef KV_HOST_PASS
#define __CUDA_ARCH__ KV_ARCH
#if KV_ARCH == 900
#define __CUDA_ARCH_FEAT_SM90_ALL 1
#endif
#endif
