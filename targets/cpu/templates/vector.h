/* Vectors of LANES floats, in the vector extensions of GCC and Clang. The compiler splits a vector
 * that is wider than the processor's, so any LANES builds anywhere. */

#if !defined(__GNUC__)
#error "this code needs GCC or Clang"
#elif defined(__FAST_MATH__)
#error "-ffast-math breaks the rounding that exp relies on"
#elif __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the constants are stored little-endian"
#endif

#if defined(__clang__)
#pragma clang fp contract(fast)
#pragma clang diagnostic ignored "-Wunused-function"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#endif
/* No vector crosses a call, so the calling convention for them does not matter. */
#pragma GCC diagnostic ignored "-Wpsabi"

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define KERNEL static __attribute__((noinline)) void
#else
#define KERNEL static __attribute__((noipa)) void
#endif

#if LANES > 1 && (defined(__AVX512F__) || (defined(__AVX__) && LANES <= 8))
#define X86_VECTORS 1
#else
#define X86_VECTORS 0
#endif

INLINE ptrdiff_t at_most(ptrdiff_t index, ptrdiff_t limit) { return index < limit ? index : limit; }

#if LANES == 1

typedef float vec;
typedef int32_t mask;
typedef uint32_t bits;

INLINE vec splat(float x) { return x; }
INLINE vec load(const float *from) { return *from; }
INLINE void store(float *to, vec x) { *to = x; }
INLINE vec choose(mask which, vec yes, vec no) { return which ? yes : no; }
INLINE bits as_bits(vec x) { bits y; __builtin_memcpy(&y, &x, sizeof y); return y; }
INLINE vec from_bits(bits x) { vec y; __builtin_memcpy(&y, &x, sizeof y); return y; }
INLINE vec to_float(mask x) { return (vec)x; }
INLINE vec held(vec x) { return x; }
INLINE void scatter(float *to, ptrdiff_t step, int count, vec x) { (void)step, (void)count, *to = x; }

#else

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
typedef float vec_in_memory __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16)));
typedef float quad_in_memory __attribute__((vector_size(16), aligned(4), may_alias));
typedef struct { vec v[4]; } vec4;

#define QUAD_OF(f, q) f(4 * q), f(4 * q + 1), f(4 * q + 2), f(4 * q + 3)
#if LANES == 4
#define EACH_LANE(f) QUAD_OF(f, 0)
#elif LANES == 8
#define EACH_LANE(f) QUAD_OF(f, 0), QUAD_OF(f, 1)
#else
#define EACH_LANE(f) QUAD_OF(f, 0), QUAD_OF(f, 1), QUAD_OF(f, 2), QUAD_OF(f, 3)
#endif

#if defined(__clang__) || __GNUC__ >= 12
#define HAS_SHUFFLEVECTOR 1
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define HAS_SHUFFLEVECTOR 0
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (mask){EACH_LANE(f)})
#endif

#define SAME(i) x
#define INDEX(i) (i)
INLINE vec splat(float x) { return (vec){EACH_LANE(SAME)}; }
INLINE vec load(const float *from) { return *(const vec_in_memory *)from; }
INLINE void store(float *to, vec x) { *(vec_in_memory *)to = x; }
INLINE bits as_bits(vec x) { return (bits)x; }
INLINE vec from_bits(bits x) { return (vec)x; }
INLINE vec to_float(mask x) { return __builtin_convertvector(x, vec); }
INLINE vec choose(mask which, vec yes, vec no) { return (vec)((which & (mask)yes) | (~which & (mask)no)); }

INLINE vec keep_lanes(vec x, int first, int end, vec others)
{
    const mask lane = {EACH_LANE(INDEX)};
    return choose((lane >= first) & (lane < end), x, others);
}

/* Marks a loaded value that has several uses. GCC would load it again for each. */
INLINE vec held(vec x)
{
#if X86_VECTORS
    __asm__("" : "+v"(x));
#endif
    return x;
}

#define GATHERED(i) ((i) < count ? from[(i) * step] : 0.0f)
INLINE vec gather(const float *from, ptrdiff_t step, int count) { return (vec){EACH_LANE(GATHERED)}; }

INLINE void scatter(float *to, ptrdiff_t step, int count, vec x)
{
    if (step == 1) {
        __builtin_memcpy(to, &x, (size_t)count * sizeof(float));
        return;
    }
#pragma GCC unroll 16
    for (int lane = 0; lane < count; ++lane) to[lane * step] = x[lane];
}

/* Quad q of the vector is the four floats at `from + q * step`. */
INLINE vec load_quads(const float *from, ptrdiff_t step)
{
#define QUAD(q) (*(const quad_in_memory *)(from + (q) * step))
#define JOIN(a, b) __builtin_shufflevector(QUAD(a), QUAD(b), QUAD_OF(INDEX, 0), QUAD_OF(INDEX, 1))
#define FROM_QUADS(i) QUAD((i) / 4)[(i) % 4]
#if LANES == 4
    (void)step;
    return QUAD(0);
#elif LANES == 8 && HAS_SHUFFLEVECTOR
    return JOIN(0, 1);
#elif LANES == 16 && HAS_SHUFFLEVECTOR
    return SHUFFLE(JOIN(0, 1), JOIN(2, 3), INDEX);
#else
    return (vec){EACH_LANE(FROM_QUADS)};
#endif
}

INLINE void store_quads(float *to, ptrdiff_t step, vec x)
{
#if LANES == 4
#define STORE_QUAD(q) ((void)step, store(to, x))
#elif HAS_SHUFFLEVECTOR
#define STORE_QUAD(q) (*(quad_in_memory *)(to + q * step) = __builtin_shufflevector(x, x, QUAD_OF(INDEX, q)))
#else
#define LANE(i) x[i]
#define STORE_QUAD(q) (*(quad_in_memory *)(to + q * step) = (quad){QUAD_OF(LANE, q)})
#endif
    STORE_QUAD(0);
#if LANES >= 8
    STORE_QUAD(1);
#endif
#if LANES == 16
    STORE_QUAD(2), STORE_QUAD(3);
#endif
}

/* Transposes each 4 x 4 block. No shuffle leaves its quad, which every processor does quickly. */
INLINE vec4 transpose_quads(vec a, vec b, vec c, vec d)
{
#define LOW_SINGLES(i) ((i) / 4 * 4 + (i) % 4 / 2 + (i) % 2 * LANES)
#define HIGH_SINGLES(i) (LOW_SINGLES(i) + 2)
#define LOW_PAIRS(i) ((i) / 4 * 4 + (i) % 2 + (i) % 4 / 2 * LANES)
#define HIGH_PAIRS(i) (LOW_PAIRS(i) + 2)
    const vec ab0 = SHUFFLE(a, b, LOW_SINGLES), ab1 = SHUFFLE(a, b, HIGH_SINGLES);
    const vec cd0 = SHUFFLE(c, d, LOW_SINGLES), cd1 = SHUFFLE(c, d, HIGH_SINGLES);
    return (vec4){ {SHUFFLE(ab0, cd0, LOW_PAIRS), SHUFFLE(ab0, cd0, HIGH_PAIRS),
                    SHUFFLE(ab1, cd1, LOW_PAIRS), SHUFFLE(ab1, cd1, HIGH_PAIRS)} };
}

/* Lane l of vector i is from[l * step + i]. */
INLINE vec4 load_transposed(const float *from, ptrdiff_t step)
{
    return transpose_quads(load_quads(from, 4 * step), load_quads(from + step, 4 * step),
                           load_quads(from + 2 * step, 4 * step), load_quads(from + 3 * step, 4 * step));
}

INLINE void store_transposed(float *to, ptrdiff_t step, vec a, vec b, vec c, vec d)
{
    const vec4 rows = transpose_quads(a, b, c, d);
    store_quads(to, 4 * step, rows.v[0]);
    store_quads(to + step, 4 * step, rows.v[1]);
    store_quads(to + 2 * step, 4 * step, rows.v[2]);
    store_quads(to + 3 * step, 4 * step, rows.v[3]);
}

#endif
