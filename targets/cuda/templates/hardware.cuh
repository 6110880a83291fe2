/* All that names an instruction of the GPU. */
#ifndef ORBITALC_HARDWARE
#define ORBITALC_HARDWARE

#define INLINE static __device__ __forceinline__
#define SHARED_ARENA extern __shared__ __align__(16) float arena[]
#ifdef __CUDACC_RTC__
#define KERNEL extern "C" __global__ void
#else
#define KERNEL static __global__ void
#endif

INLINE float from_half_bits(unsigned short bits)
{
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE unsigned short to_half_bits(float x)
{
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

INLINE float rough_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float neighbour(float x, int distance) { return __shfl_xor_sync(0xffffffffu, x, distance); }

/* Weights that were hoisted out of a loop over tasks would not fit in the registers. */
INLINE void keep_loads_here() { asm volatile("" ::: "memory"); }

INLINE void block_barrier() { __syncthreads(); }

INLINE void cluster_barrier()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

/* For a row of the grid in a cooperative launch. The arrivals add up to one flip of the counter's
 * top bit, so it never needs a reset. */
INLINE void grid_barrier(unsigned *counter)
{
    __syncthreads();
    if (threadIdx.x == 0) {
        const unsigned share = blockIdx.x ? 1 : 0x80000000u - (gridDim.x - 1);
        unsigned before, now;
        asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
        do
            asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
        while (!((before ^ now) >> 31));
    }
    __syncthreads();
}

#endif
