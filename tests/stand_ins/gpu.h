// Runs CUDA kernels on the host. Each thread is a fibre, which gives way only where it must wait, so
// a missing barrier shows as a wrong result. Memory starts as NaN.
#define ORBITALC_HARDWARE

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline
#define KERNEL extern "C" void
#define SHARED_ARENA float *arena = shared_memory
#define __device__
#define __launch_bounds__(...)
#define __cluster_dims__(...)

struct Index {
    unsigned x, y;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern float *shared_memory;

void block_barrier();
void cluster_barrier();
float neighbour(float x, int distance);
INLINE void grid_barrier(unsigned *) { cluster_barrier(); }
INLINE void keep_loads_here() {}
INLINE float rough_exp2(float x) { return exp2f(x); }

template <class To, class From> INLINE To same_bits(From x)
{
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}
INLINE float __int_as_float(int bits) { return same_bits<float>(bits); }
INLINE float from_half_bits(unsigned short bits) { return same_bits<_Float16>(bits); }
INLINE unsigned short to_half_bits(float x) { return same_bits<unsigned short>((_Float16)x); }
