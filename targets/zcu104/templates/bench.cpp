// Drives splr_top in Verilator, as a processor and its DMAs would.
#include <cstdint>
#include <cstring>
#include <random>

#include "Vsplr_top.h"

namespace {

struct Bench {
    VerilatedContext context;
    Vsplr_top *top = nullptr;
    std::minstd_rand random;

    ~Bench() { delete top; }

    void withdraw() { top->s_axis_frames_tvalid = top->s_axis_labels_tvalid = 0; }

    // No output depends on an input within a cycle, so outputs can be read before this.
    void tick() {
        top->aclk = 0;
        top->eval();
        top->aclk = 1;
        top->eval();
    }

    template <class Flag> bool wait_for(const Flag &flag, int64_t patience) {
        while (!flag && patience-- > 0) tick();
        return flag;
    }
};

}  // namespace

extern "C" {

void bench_reset(Bench *bench) {
    Vsplr_top &top = *bench->top;
    top.s_axi_awvalid = top.s_axi_wvalid = top.s_axi_arvalid = 0;
    top.m_axis_results_tready = 0;
    bench->withdraw();
    top.s_axi_bready = top.s_axi_rready = 1;
    top.s_axi_wstrb = 0xF;
    top.aresetn = 0;
    bench->tick();
    top.aresetn = 1;
    top.eval();
}

// Registers start at random, so that nothing can rely on a value that the reset does not give.
Bench *bench_open() {
    Bench *bench = new Bench;
    bench->context.threads(1);
    bench->context.randReset(2);
    bench->context.randSeed(1);
    bench->top = new Vsplr_top(&bench->context);
    bench_reset(bench);
    return bench;
}

void bench_close(Bench *bench) { delete bench; }

// Both return -1 if the core refuses the access, or does not answer.
int64_t bench_read(Bench *bench, uint32_t address, int64_t patience) {
    Vsplr_top &top = *bench->top;
    top.s_axi_araddr = address;
    top.s_axi_arvalid = 1;
    bench->wait_for(top.s_axi_arready, patience);
    bench->tick();
    top.s_axi_arvalid = 0;
    bool good = bench->wait_for(top.s_axi_rvalid, patience) && !top.s_axi_rresp;
    int64_t value = top.s_axi_rdata;
    bench->tick();
    return good ? value : -1;
}

int64_t bench_write(Bench *bench, uint32_t address, uint32_t value, int64_t patience) {
    Vsplr_top &top = *bench->top;
    top.s_axi_awaddr = address;
    top.s_axi_wdata = value;
    top.s_axi_awvalid = top.s_axi_wvalid = 1;
    bench->wait_for(top.s_axi_awready, patience);
    bench->tick();
    top.s_axi_awvalid = top.s_axi_wvalid = 0;
    bool good = bench->wait_for(top.s_axi_bvalid, patience) && !top.s_axi_bresp;
    bench->tick();
    return good ? 0 : -1;
}

// Each stream pauses in `stall_percent` of its cycles. Returns the cycles taken, or -1 if the core
// stops moving, or does not put TLAST on the last word alone.
int64_t bench_exchange(Bench *bench, const uint8_t *frames, int64_t beats, const uint32_t *labels,
                       int64_t label_count, int32_t *results, int64_t words,
                       uint32_t stall_percent, int64_t patience) {
    Vsplr_top &top = *bench->top;
    auto goes = [&] { return bench->random() % 100 >= stall_percent; };
    int64_t beat = 0, label = 0, word = 0, cycles = 0, moved_at = 0;
    for (; beat < beats || label < label_count || word < words; cycles++) {
        if (!top.s_axis_frames_tvalid && beat < beats && goes()) {
            std::memcpy(top.s_axis_frames_tdata.data(), frames + 16 * beat, 16);
            top.s_axis_frames_tlast = beat == beats - 1;
            top.s_axis_frames_tvalid = 1;
        }
        if (!top.s_axis_labels_tvalid && label < label_count && goes()) {
            top.s_axis_labels_tdata = labels[label];
            top.s_axis_labels_tvalid = 1;
        }
        top.m_axis_results_tready = word < words && goes();
        bool sends_beat = top.s_axis_frames_tvalid && top.s_axis_frames_tready;
        bool sends_label = top.s_axis_labels_tvalid && top.s_axis_labels_tready;
        bool receives = top.m_axis_results_tvalid && top.m_axis_results_tready;
        if (receives) {
            if (top.m_axis_results_tlast != (word == words - 1)) return bench->withdraw(), -1;
            results[word++] = top.m_axis_results_tdata;
        }
        bench->tick();
        if (sends_beat) top.s_axis_frames_tvalid = 0, beat++;
        if (sends_label) top.s_axis_labels_tvalid = 0, label++;
        if (sends_beat || sends_label || receives) moved_at = cycles;
        if (cycles - moved_at > patience) return bench->withdraw(), -1;
    }
    top.m_axis_results_tready = 0;
    return cycles;
}

}  // extern "C"
