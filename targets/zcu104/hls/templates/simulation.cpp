// Drives decoder_axi in C simulation, as a DMA would.
#include <cassert>
#include <cstdlib>
#include <cstring>

#include "firmware/nnet_utils/nnet_helpers.h"

// hls4ml reads its weights from text files when it first runs. Here their text is built in.
namespace nnet {
template <class T, size_t SIZE> void load_built_in(T *weights, const char *name) {
    static const char *const files[][2] = {
#include "weights.inc"
    };
    for (auto &file : files) {
        if (std::strcmp(file[0], name)) continue;
        char *end = nullptr;
        for (size_t at = 0; at < SIZE; at++) weights[at] = std::strtod(at ? end + 1 : file[1], &end);
    }
}
}  // namespace nnet
#define load_weights_from_txt load_built_in

#include "decoder_axi.cpp"
#include "firmware/decoder.cpp"

// Returns the bytes received, or -1 unless they fit, are all kept, and only the last has TLAST.
extern "C" __attribute__((visibility("default"))) int64_t
exchange(const uint64_t *halves, int64_t beats, uint8_t *bytes, int64_t room) {
    hls::stream<beat_t> frames("frames");
    hls::stream<word_t> results("results");
    const int WORD_BYTES = decltype(word_t::data)::width / 8;
    int64_t sent = 0, received = 0;
    bool good = true;
    while (sent < beats) {
        for (int at = 0; at < STEPS * STEP_BEATS && sent < beats; at++, sent++) {
            beat_t beat;
            beat.data = ap_uint<128>(halves[2 * sent + 1]) << 64 | ap_uint<128>(halves[2 * sent]);
            beat.last = sent == beats - 1;
            frames.write(beat);
        }
        decoder_axi(frames, results);
        while (!results.empty()) {
            word_t word = results.read();
            const bool is_last = sent == beats && results.empty();
            good &= word.last == is_last && word.keep.and_reduce() && received + WORD_BYTES <= room;
            for (int at = 0; good && at < WORD_BYTES; at++) {
                bytes[received++] = (word.data >> 8 * at).to_uint();
            }
        }
    }
    return good ? received : -1;
}
