// Puts the decoder on AXI4-Stream, for a DMA in simple mode. Written by orbitalc.
//
// A trial is {{ steps }} steps of {{ step_beats }} beats. TLAST ends a batch on both streams.
#include "ap_axi_sdata.h"
#include "firmware/decoder.h"
#include "firmware/nnet_utils/nnet_eeg.h"

typedef ap_axiu<128, 0, 0, 0> beat_t;
typedef ap_axiu<{{ result_bits }}, 0, 0, 0> word_t;
// Bit 0: the trial ends its batch. Bit 1: TLAST cut it short.
typedef ap_uint<2> ending_t;

static const int STEPS = {{ steps }}, STEP_BEATS = {{ step_beats }}, VALUE_BITS = {{ value_bits }};
static const int SCORE_STEPS = {{ score_steps }}, SCORES = SCORE_STEPS * {{ output.type }}::size;

// A short trial is filled with zeros, so that the next batch starts in step.
static void unpack(hls::stream<beat_t> &frames, hls::stream<{{ input.type }}> &steps,
                   hls::stream<ending_t> &endings) {
    const int IN_BEAT = 128 / VALUE_BITS;
    const long long top = (1LL << ({{ input.type }}::value_type::width - 1)) - 1;
    bool ended = false, is_short = false;
    {{ input.type }} step;
    int part = 0;
Beats:
    for (int turn = 0; turn < STEPS * STEP_BEATS; turn++) {
        #pragma HLS PIPELINE II=1
        ap_uint<128> data = 0;
        is_short = ended;
        if (!ended) {
            beat_t beat = frames.read();
            data = beat.data;
            ended = beat.last;
        }
        const unsigned long long halves[2] = {data.to_uint64(), (data >> 64).to_uint64()};
        for (int c = 0; c < (int){{ input.type }}::size; c++) {
            if (c / IN_BEAT != part) continue;
            const int place = c % IN_BEAT * VALUE_BITS;
            const long long value = (int{{ value_bits }}_t)(halves[place / 64] >> place % 64);
            step[c].V = value > top ? top : value < -top - 1 ? -top - 1 : value;
        }
        if (++part < STEP_BEATS) continue;
        steps.write(step);
        part = 0;
    }
    endings.write(ended | is_short << 1);
}

static void send(hls::stream<word_t> &results, ap_uint<{{ result_bits }}> data, bool last) {
    #pragma HLS INLINE
    word_t word;
    word.data = data;
    word.keep = word.strb = -1;
    word.last = last;
    results.write(word);
}

static void pack(hls::stream<{{ output.type }}> &scores,
{%- for flag in flags %}
                 hls::stream<{{ flag.type }}> &flag{{ loop.index0 }},
{%- endfor %}
                 hls::stream<ending_t> &endings, hls::stream<word_t> &results) {
    int values[SCORES];
    for (int step = 0; step < SCORE_STEPS; step++) {
        {{ output.type }} some = scores.read();
        for (unsigned c = 0; c < {{ output.type }}::size; c++) {
            values[step * {{ output.type }}::size + c] = nnet::bits_of(some[c]);
        }
    }
    const ending_t ending = endings.read();
    unsigned status = ending[1] ? 1u << {{ short_bit }} : 0;
{%- for flag in flags %}
    if (flag{{ loop.index0 }}.read()[0]) status |= 1u << {{ [loop.index0, short_bit - 1] | min }};
{%- endfor %}
{%- if feeds_head %}

    // The SPLR core takes a level from 0 in each byte, and a warning in the frame's last bit.
    const int BEATS = (SCORES + 15) / 16, MIDDLE = 1 << ({{ output.type }}::value_type::width - 1);
    for (int beat = 0; beat < BEATS; beat++) {
        ap_uint<128> data = 0;
        for (int at = 15; at >= 0; at--) {
            const int c = 16 * beat + at;
            data = data << 8 | (c < SCORES ? values[c] + MIDDLE : 0);
        }
        data[127] = beat == BEATS - 1 && status;
        send(results, data, beat == BEATS - 1 && ending[0]);
    }
{%- else %}
    for (int at = 0; at < SCORES; at++) send(results, values[at], false);
    send(results, {{ identity }}u, false);
    send(results, status, ending[0]);
{%- endif %}
}

void decoder_axi(hls::stream<beat_t> &frames, hls::stream<word_t> &results) {
    #pragma HLS INTERFACE axis port=frames
    #pragma HLS INTERFACE axis port=results
    #pragma HLS INTERFACE ap_ctrl_none port=return
    #pragma HLS DATAFLOW

    hls::stream<{{ input.type }}> steps("steps");
    hls::stream<{{ output.type }}> scores("scores");
    hls::stream<ending_t> endings("endings");
    // A flag waits here for its trial's scores, while later trials follow through the stages.
    #pragma HLS STREAM variable=endings depth={{ trials_in_flight }}
{%- for flag in flags %}
    hls::stream<{{ flag.type }}> flag{{ loop.index0 }}("flag{{ loop.index0 }}");
    #pragma HLS STREAM variable=flag{{ loop.index0 }} depth={{ trials_in_flight }}
{%- endfor %}

{% set all_flags %}{% for flag in flags %}, flag{{ loop.index0 }}{% endfor %}{% endset %}    unpack(frames, steps, endings);
    decoder(steps, scores{{ all_flags }});
    pack(scores{{ all_flags }}, endings, results);
}
