/* The primitives of the loop language. Each is within about 1e-6 of its exact value, relatively. */

#define SIGN_BIT 0x80000000u
#define INFINITE __builtin_inff()
#define NOT_A_NUMBER __builtin_nanf("")

INLINE vec op_neg(vec x) { return -x; }
INLINE vec op_abs(vec x) { return from_bits(as_bits(x) & ~SIGN_BIT); }
INLINE vec with_sign(vec size, vec sign) { return from_bits(as_bits(op_abs(size)) | (as_bits(sign) & SIGN_BIT)); }

INLINE vec op_if_negative(vec x, vec yes, vec no)
{
#if X86_VECTORS && LANES <= 8
    /* Selects by the sign bit, with no comparison. */
    __asm__("vblendvps %3, %2, %1, %0" : "=x"(x) : "x"(no), "x"(yes), "x"(x));
    return x;
#else
    return choose(x < 0.0f, yes, no);
#endif
}

/* A NaN in `b` comes through. */
#if X86_VECTORS
INLINE vec op_max(vec a, vec b) { vec y; __asm__("vmaxps %2, %1, %0" : "=v"(y) : "v"(a), "v"(b)); return y; }
INLINE vec op_min(vec a, vec b) { vec y; __asm__("vminps %2, %1, %0" : "=v"(y) : "v"(a), "v"(b)); return y; }
#else
INLINE vec op_max(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec op_min(vec a, vec b) { return choose(a < b, a, b); }
#endif

/* The instruction is named, because sqrtf would need the C library to set errno. */
INLINE float root(float x)
{
#if defined(__AVX__)
    __asm__("vsqrtss %0, %0, %0" : "+x"(x));
#elif defined(__SSE__)
    __asm__("sqrtss %0, %0" : "+x"(x));
#elif defined(__aarch64__)
    __asm__("fsqrt %s0, %s0" : "+w"(x));
#elif defined(__ARM_FP) && (__ARM_FP & 4)
    __asm__("vsqrt.f32 %0, %0" : "+t"(x));
#else
    x = __builtin_sqrtf(x);
#endif
    return x;
}

INLINE vec op_sqrt(vec x)
{
#if X86_VECTORS
    __asm__("vsqrtps %0, %0" : "+v"(x));
    return x;
#elif LANES == 1
    return root(x);
#else
#define ROOT(i) root(x[i])
    return (vec){EACH_LANE(ROOT)};
#endif
}

/* Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits. */
#define ROUNDER (12582912.0f + 127.0f)
#define LOG2_E 1.44269504f
#define LN_2 0.693147181f

/* exp(r) - 1 for |r| <= ln(2) / 2. */
INLINE vec expm1_near_zero(vec r)
{
    return (((r * 0.00833807082f + 0.0418725687f) * r + 0.16666831f) * r + 0.499994026f) * (r * r) + r;
}

INLINE vec op_exp(vec x)
{
    x = op_min(splat(89.0f), op_max(splat(-88.0f), x));
    const vec rounded = x * LOG2_E + ROUNDER, n = rounded - ROUNDER;
    const vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    return (expm1_near_zero(r) + 1.0f) * from_bits(as_bits(rounded) << 23);
}

/* Only for x <= 0. It stays accurate near 0, where EEG in volts lives. */
INLINE vec op_expm1(vec x)
{
    x = op_max(splat(-20.0f), x);
    const vec rounded = x * LOG2_E + ROUNDER, power = from_bits(as_bits(rounded) << 23);
    return expm1_near_zero(x - (rounded - ROUNDER) * LN_2) * power + (power - 1.0f);
}

INLINE vec op_log(vec x)
{
    const mask tiny = x < 1.17549435e-38f;
    const bits raw = as_bits(choose(tiny, x * 8388608.0f, x));
    /* Splits x into 2^exponent * (1 + r), with r between -1/3 and 1/3. */
    const mask exponent = (mask)(raw - 0x3f2aaaabu) >> 23;
    const vec r = from_bits(raw - ((bits)exponent << 23)) - 1.0f;
    vec y = ((r * 0.140262509f - 0.153885585f) * r + 0.139958281f) * r - 0.164159571f;
    y = (((y * r + 0.200111675f) * r - 0.250078191f) * r + 0.333331982f) * r - 0.499999361f;
    y = y * (r * r) + r + (to_float(exponent) - choose(tiny, splat(23.0f), splat(0.0f))) * LN_2;
    y = choose(x < INFINITE, y, x);
    return choose(x <= 0.0f, choose(x < 0.0f, splat(NOT_A_NUMBER), splat(-INFINITE)), y);
}

INLINE vec op_tanh(vec x)
{
    const vec e = op_expm1(op_abs(x) * -2.0f);
    return with_sign(e / (e + 2.0f), x);
}

/* The polynomial is log(1 - erf(a)) / a. */
INLINE vec op_erf(vec x)
{
    const vec a = op_min(splat(4.0f), op_abs(x));
    vec y = ((a * -4.07080598e-05f + 0.000381001401f) * a - 0.00125174821f) * a - 0.000205714577f;
    y = (((y * a + 0.0193217154f) * a - 0.102814411f) * a - 0.636616497f) * a - 1.12837921f;
    return with_sign(op_expm1(y * a), x);
}

#if LANES > 1
#define SWAP_1(i) ((i) ^ 1)
#define SWAP_2(i) ((i) ^ 2)
#define SWAP_4(i) (((i) ^ 4) % LANES)
#define SWAP_8(i) (((i) ^ 8) % LANES)
/* Leaves the result over all lanes in every lane. */
#define ACROSS(name, combine) \
    INLINE vec name(vec x) \
    { \
        if (LANES > 8) x = combine(x, SHUFFLE(x, x, SWAP_8)); \
        if (LANES > 4) x = combine(x, SHUFFLE(x, x, SWAP_4)); \
        x = combine(x, SHUFFLE(x, x, SWAP_2)); \
        return combine(x, SHUFFLE(x, x, SWAP_1)); \
    }
#define SUM(a, b) ((a) + (b))
ACROSS(add_across, SUM)
ACROSS(max_across, op_max)
ACROSS(min_across, op_min)
#endif
