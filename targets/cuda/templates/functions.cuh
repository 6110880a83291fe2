/* Loads, stores and the primitives of the loop language. All arithmetic is FP32. */

#define INFINITE __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fffffff)

struct fp16 {
    unsigned short bits;
};

INLINE float widened(float x) { return x; }
INLINE float widened(fp16 x) { return from_half_bits(x.bits); }
INLINE void assign(float &place, float x) { place = x; }
INLINE void assign(fp16 &place, float x) { place.bits = to_half_bits(x); }

template <int N, class T> struct alignas(N * sizeof(T)) Vector {
    T at[N];
    __device__ float operator[](int lane) const { return widened(at[lane]); }
};

template <int N, class T> INLINE Vector<N, T> load(const T *buffer, int at)
{
    return *reinterpret_cast<const Vector<N, T> *>(buffer + at);
}

template <int N, class T> INLINE Vector<N, T> load(const T *buffer, int at, bool inside)
{
    Vector<N, T> vector = {};
    if (inside) vector = load<N>(buffer, at);
    return vector;
}

template <class T, class... Floats> INLINE void store(T *buffer, int at, Floats... values)
{
    Vector<sizeof...(values), T> vector;
    int lane = 0;
    (assign(vector.at[lane++], values), ...);
    *reinterpret_cast<Vector<sizeof...(values), T> *>(buffer + at) = vector;
}

INLINE float op_neg(float x) { return -x; }
INLINE float op_abs(float x) { return fabsf(x); }
INLINE float op_if_negative(float x, float yes, float no) { return x < 0.0f ? yes : no; }
/* A NaN in `b` comes through. */
INLINE float op_max(float a, float b) { return a > b ? a : b; }
INLINE float op_min(float a, float b) { return a < b ? a : b; }
INLINE float op_sqrt(float x) { return sqrtf(x); }
INLINE float op_exp(float x) { return expf(x); }
INLINE float op_log(float x) { return logf(x); }
INLINE float op_tanh(float x) { return tanhf(x); }
INLINE float op_erf(float x) { return erff(x); }

/* Only for x <= 0. The series keeps it accurate near 0, where EEG in volts lives. */
INLINE float op_expm1(float x)
{
    const float series = ((x * 0.0406f + 0.16663f) * x + 0.5f) * x * x + x;
    const float far = rough_exp2(x * 1.44269504f) - 1.0f;
    return x > -0.125f ? series : far;
}
