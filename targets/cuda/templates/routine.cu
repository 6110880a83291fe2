/* The bookkeeping of a routine. Each block has one trial. */
{% include "hardware.cuh" %}
struct Copy {
    float *target;
    const float *source;
    size_t size, stride;
    const int *stopped; /* if given, only trials that stopped at a turn of this one's parity */
    size_t turn;
};

KERNEL copy_rows(const Copy copy)
{
    const size_t trial = blockIdx.y;
    if (copy.stopped && (!copy.stopped[trial] || (copy.stopped[trial] + copy.turn) % 2)) return;
    float *target = copy.target + trial * copy.size;
    const float *source = copy.source + trial * copy.stride;
    if (target != source)
        for (size_t at = threadIdx.x; at < copy.size; at += blockDim.x) target[at] = source[at];
}

struct Stop {
    int *stopped;
    const float *done;
    size_t turn;
};

KERNEL stop_if_done(const Stop stop)
{
    if (!stop.stopped[blockIdx.y] && stop.done[blockIdx.y] > 0) stop.stopped[blockIdx.y] = stop.turn;
}
