// The scheduler behind gpu.h.
#include "gpu.h"

#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <vector>

Index threadIdx, blockIdx, blockDim, gridDim;
float *shared_memory;

namespace {

constexpr size_t STACK_BYTES = 128 * 1024;

struct Barrier {
    std::vector<unsigned> waiting;
};

// Fibres are reused, and switch by jumps, since swapcontext makes a system call each time.
struct Fibre {
    std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
    jmp_buf place;
    float offered;
};

std::vector<std::unique_ptr<Fibre>> fibres;
std::vector<unsigned> ready;
std::vector<Barrier> warps, blocks;
Barrier team;
unsigned current, team_size, finished;
jmp_buf scheduler;
void (*entry)(const void *);
const void *argument;

void give_way()
{
    if (!_setjmp(fibres[current]->place)) _longjmp(scheduler, 1);
}

void fibre_main()
{
    for (;;) {
        give_way();
        entry(argument);
        ++finished;
    }
}

void add_fibre()
{
    current = fibres.size();
    fibres.emplace_back(new Fibre);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibres[current]->stack.get(), 0, STACK_BYTES};
    makecontext(&context, fibre_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

void resume()
{
    if (!_setjmp(scheduler)) _longjmp(fibres[current]->place, 1);
}

void wait_at(Barrier &barrier, unsigned members)
{
    barrier.waiting.push_back(current);
    if (barrier.waiting.size() == members) {
        ready.insert(ready.end(), barrier.waiting.begin(), barrier.waiting.end());
        barrier.waiting.clear();
    }
    give_way();
}

// Returns whether every thread finished.
bool run_team(unsigned first_block, unsigned count)
{
    team_size = count * blockDim.x, finished = 0;
    while (fibres.size() < team_size) add_fibre();
    warps.assign(team_size / 32 + 1, {}), blocks.assign(count, {}), team = {};
    for (unsigned thread = 0; thread < team_size; ++thread) ready.push_back(thread);
    while (!ready.empty()) {
        current = ready.back();
        ready.pop_back();
        threadIdx.x = current % blockDim.x, blockIdx.x = first_block + current / blockDim.x;
        resume();
    }
    if (finished < team_size) fibres.clear();
    return finished == team_size;
}

} // namespace

void block_barrier() { wait_at(blocks[current / blockDim.x], blockDim.x); }
void cluster_barrier() { wait_at(team, team_size); }

float neighbour(float x, int distance)
{
    fibres[current]->offered = x;
    wait_at(warps[current / 32], 32);
    const float other = fibres[current ^ distance]->offered;
    wait_at(warps[current / 32], 32);
    return other;
}

// Returns 1 if some thread never got past a barrier.
extern "C" int launch(void (*kernel)(const void *), const void *words, unsigned blocks, unsigned trials,
                      unsigned threads, unsigned shared_bytes, bool together)
{
    entry = kernel, argument = words, gridDim = {blocks, trials}, blockDim = {threads, 1};
    std::vector<float> memory(shared_bytes / 4);
    shared_memory = memory.data();
    for (blockIdx.y = 0; blockIdx.y < trials; ++blockIdx.y) {
        memset(shared_memory, 0xff, shared_bytes);
        for (unsigned block = 0; block < blocks; block += together ? blocks : 1)
            if (!run_team(block, together ? blocks : 1)) return 1;
    }
    return 0;
}
