// The streaming layers that EEG decoders need and hls4ml lacks. Written by orbitalc.
#ifndef NNET_EEG_H_
#define NNET_EEG_H_

#include <stdint.h>
#include <type_traits>

#include "ap_fixed.h"
#include "ap_int.h"
#include "hls_stream.h"
#include "nnet_common.h"

namespace nnet {

// No value here overflows its width, so a simulation can use the processor's own integers.
#if defined(__SYNTHESIS__) || defined(NNET_EEG_AP_INT)
template <int BITS> using whole = ap_int<BITS>;
#else
template <int BITS> using whole = typename std::conditional<BITS <= 32, int32_t, int64_t>::type;
#endif

// A fixed-point number's bits, as a whole number.
template <class T> whole<T::width> bits_of(const T &value) {
    #pragma HLS INLINE
    return (long long)value.V;
}

// Drops SHIFT bits as AP_RND does, and saturates as AP_SAT does.
template <class T, int SHIFT, int BITS> T narrowed(whole<BITS> exact) {
    #pragma HLS INLINE
    const long long top = (1LL << (T::width - 1)) - 1;
    const whole<BITS + 1> halves = (whole<BITS + 1>(exact) * 2) >> (SHIFT < BITS ? SHIFT : BITS);
    const long long rounded = (halves + 1) >> 1;
    T result;
    result.V = rounded > top ? top : rounded < -top - 1 ? -top - 1 : rounded;
    return result;
}

// Says after each trial whether any value lay at an end of its range.
template <class data_T, class flag_T, typename CONFIG_T>
void watch(hls::stream<data_T> &data, hls::stream<flag_T> &flags) {
    const long long top = (1LL << (data_T::value_type::width - 1)) - 1;
    bool saturated = false;
Steps:
    for (int step = 0; step < CONFIG_T::n_in; step++) {
        #pragma HLS PIPELINE II=1
        data_T in = data.read();
        for (unsigned c = 0; c < data_T::size; c++) {
            #pragma HLS UNROLL
            saturated |= bits_of(in[c]) == top || bits_of(in[c]) == -top - 1;
        }
    }
    flag_T flag;
    flag[0] = saturated;
    flags.write(flag);
}

// A convolution with groups, dilation and any number of taps.
//
// The past lies in rings of memory. What drops out of one enters the next, so all are read at one
// address, and no array of registers grows with the window. The weights go by pass, age within a
// ring, lane, ring and channel, which makes each cycle's share one word.
template <class data_T, class res_T, typename CONFIG_T>
void ring_conv(hls::stream<data_T> &data, hls::stream<res_T> &res,
               typename CONFIG_T::weight_t weights[CONFIG_T::n_weights],
               typename CONFIG_T::bias_t biases[res_T::size]) {
    const int CHANNELS = data_T::size, GROUPS = CONFIG_T::groups;
    const int DEPTH = CHANNELS / GROUPS, MADE = res_T::size / GROUPS;
    const int LANES = CONFIG_T::lanes, RINGS = CONFIG_T::segments, TAPS = CONFIG_T::segment_taps;
    const int LENGTH = TAPS * CONFIG_T::dilation, MULTIPLIERS = LANES * RINGS * CHANNELS;
    const int BITS = data_T::value_type::width, PRODUCT_BITS = BITS + CONFIG_T::weight_t::width;
    typedef whole<CONFIG_T::sum_bits> sum_t;
    #pragma HLS ARRAY_RESHAPE variable=weights cyclic factor=MULTIPLIERS
    #pragma HLS ARRAY_PARTITION variable=biases complete

    // Only weights of zero meet what an earlier trial left here.
    static whole<BITS> past[LENGTH][RINGS * CHANNELS];
    #pragma HLS ARRAY_PARTITION variable=past complete dim=2
    #pragma HLS BIND_STORAGE variable=past type=ram_s2p impl=lutram

    int newest = 0, until_output = CONFIG_T::span;
Steps:
    for (int step = 0; step < CONFIG_T::n_in; step++) {
        #pragma HLS PIPELINE off
        data_T in = data.read();
        newest = newest == LENGTH - 1 ? 0 : newest + 1;
        for (int at = RINGS * CHANNELS - 1; at >= CHANNELS; at--) {
            #pragma HLS UNROLL
            past[newest][at] = past[newest][at - CHANNELS];
        }
        for (int c = 0; c < CHANNELS; c++) {
            #pragma HLS UNROLL
            past[newest][c] = bits_of(in[c]);
        }
        if (--until_output) continue;
        until_output = CONFIG_T::stride;

        sum_t sums[LANES][CHANNELS], totals[res_T::size];
        #pragma HLS ARRAY_PARTITION variable=sums complete dim=0
        #pragma HLS ARRAY_PARTITION variable=totals complete
        int pass = 0, tap = 0;
    Reuse:
        for (int word = 0; word < MADE / LANES * TAPS; word++) {
            #pragma HLS PIPELINE II=1
            const int age = tap * CONFIG_T::dilation;
            const int row = newest - age + (newest < age ? LENGTH : 0);
            for (int lane = 0; lane < LANES; lane++) {
                sum_t products[CHANNELS];
                #pragma HLS ARRAY_PARTITION variable=products complete
                for (int c = 0; c < CHANNELS; c++) products[c] = 0;
                for (int ring = 0; ring < RINGS; ring++) {
                    const int first = word * MULTIPLIERS + (lane * RINGS + ring) * CHANNELS;
                    for (int c = 0; c < CHANNELS; c++) {
                        const whole<PRODUCT_BITS> value = past[row][ring * CHANNELS + c];
                        products[c] += value * bits_of(weights[first + c]);
                    }
                }
                for (int c = 0; c < CHANNELS; c++) {
                    sums[lane][c] = products[c] + (tap ? sums[lane][c] : sum_t(0));
                }
                for (int group = 0; group < GROUPS; group++) {
                    if (tap < TAPS - 1) continue;
                    sum_t total = 0;
                    for (int c = 0; c < DEPTH; c++) total += sums[lane][group * DEPTH + c];
                    totals[group * MADE + pass * LANES + lane] = total;
                }
            }
            if (++tap == TAPS) tap = 0, pass++;
        }

        res_T out;
        for (unsigned c = 0; c < res_T::size; c++) {
            #pragma HLS UNROLL
            out[c] = narrowed<typename res_T::value_type, CONFIG_T::shift, CONFIG_T::sum_bits>(
                totals[c] + bits_of(biases[c]));
        }
        res.write(out);
    }
}

// Blends the two knots around a sum. Each doubling of the sum has 2^knot_bits of them.
template <typename CONFIG_T>
whole<CONFIG_T::table_t::width> look_up(whole<CONFIG_T::total_bits> sum,
                                        typename CONFIG_T::table_t table[CONFIG_T::n_table]) {
    #pragma HLS INLINE
    const int KNOT_BITS = CONFIG_T::knot_bits, BLEND_BITS = CONFIG_T::blend_bits;
    const long long value = sum;
    const unsigned long long size = value < 0 ? -value : value, high = size >> (KNOT_BITS + 1);
    const int shift = high ? 64 - __builtin_clzll(high) : 0;
    const int knot = (shift << KNOT_BITS) + (size >> shift) + (value < 0 ? CONFIG_T::n_knots : 0);
    const unsigned long long places =
        shift > BLEND_BITS ? size >> (shift - BLEND_BITS) : size << (BLEND_BITS - shift);
    const whole<BLEND_BITS + 1> blend = places & ((1 << BLEND_BITS) - 1);
    const whole<CONFIG_T::table_t::width> below = bits_of(table[knot]);
    const whole<CONFIG_T::table_t::width + BLEND_BITS + 1> rise = bits_of(table[knot + 1]) - below;
    return below + ((rise * blend) >> BLEND_BITS);
}

// A tabulated function of the sum of a window's values, or of their squares: an activation, an
// average, or square, average and logarithm in one.
//
// Where windows overlap, a sum is the running total less the total at which its window opened.
template <class data_T, class res_T, typename CONFIG_T>
void curve(hls::stream<data_T> &data, hls::stream<res_T> &res,
           typename CONFIG_T::table_t table[CONFIG_T::n_table]) {
    const int CHANNELS = data_T::size, LANES = CONFIG_T::lanes, PARTS = CHANNELS / LANES;
    const int OPEN = CONFIG_T::open_windows;
    const int BITS = data_T::value_type::width, TABLE_BITS = CONFIG_T::table_t::width;
    typedef whole<CONFIG_T::total_bits> total_t;
    #pragma HLS BIND_STORAGE variable=table type=rom_np impl=bram

    whole<BITS> values[CHANNELS];
    total_t totals[CHANNELS], opened[OPEN * PARTS][LANES];
    typename res_T::value_type results[CHANNELS];
    #pragma HLS ARRAY_PARTITION variable=values complete
    #pragma HLS ARRAY_PARTITION variable=totals complete
    #pragma HLS ARRAY_PARTITION variable=opened complete dim=2
    #pragma HLS ARRAY_PARTITION variable=results complete

    int part = 0, newest = 0, oldest = 0, until_open = 0, until_close = CONFIG_T::span - 1;
    bool is_first = true;
Parts:
    for (int turn = 0; turn < CONFIG_T::n_in * PARTS; turn++) {
        #pragma HLS PIPELINE II=1
        if (part == 0) {
            data_T in = data.read();
            for (int c = 0; c < CHANNELS; c++) values[c] = bits_of(in[c]);
        }
        for (int lane = 0; lane < LANES; lane++) {
            const int c = part * LANES + lane;
            const whole<2 * BITS> value = values[c];
            const bool restarts = is_first || (OPEN == 1 && !until_open);
            const total_t before = CONFIG_T::span == 1 || restarts ? total_t(0) : totals[c];
            const total_t term = CONFIG_T::squares ? total_t(value * value) : total_t(value);
            const total_t after = before + term;
            totals[c] = after;
            if (OPEN > 1 && !until_open) opened[newest * PARTS + part][lane] = before;
            if (until_close) continue;
            const total_t start = OPEN > 1 ? opened[oldest * PARTS + part][lane] : total_t(0);
            results[c] = narrowed<typename res_T::value_type, CONFIG_T::shift, TABLE_BITS>(
                look_up<CONFIG_T>(after - start, table));
        }
        if (++part < PARTS) continue;
        if (!until_close) {
            res_T out;
            for (int c = 0; c < CHANNELS; c++) out[c] = results[c];
            res.write(out);
            oldest = oldest == OPEN - 1 ? 0 : oldest + 1;
        }
        if (!until_open) newest = newest == OPEN - 1 ? 0 : newest + 1;
        until_open = (until_open ? until_open : CONFIG_T::stride) - 1;
        until_close = (until_close ? until_close : CONFIG_T::stride) - 1;
        part = 0;
        is_first = false;
    }
}

}  // namespace nnet

#endif
