/* Runs compiled graphs that pass values to each other, one trial at a time. See routine.py. */
#include <stddef.h>
#include <string.h>

typedef struct {
    size_t size, given_stride;
    float *given, *result, *own[2], *now;
} value;

typedef struct {
    void (*run)(float *const *ports, const float *constants, float *arena);
    const float *constants;
    size_t inputs, ports, *values;
} part;

static void run_parts(const part *first, const part *end, value *values, float *arena)
{
    for (; first < end; ++first) {
        float *ports[first->ports];
        for (size_t at = 0; at < first->ports; ++at) {
            value *v = &values[first->values[at]];
            if (at >= first->inputs) v->now = v->own[v->now == v->own[0]];
            ports[at] = v->now;
        }
        first->run(ports, first->constants, arena);
    }
}

void run_trials(const part *parts, size_t starts, size_t total, size_t repeats, value *values,
                size_t count, const value *done, float *arena, size_t trial, size_t end)
{
    for (; trial < end; ++trial) {
        for (value *v = values; v < values + count; ++v)
            v->now = v->given ? v->given + trial * v->given_stride : NULL;
        run_parts(parts, parts + starts, values, arena);
        for (size_t turn = 0; turn < repeats; ++turn) {
            run_parts(parts + starts, parts + total, values, arena);
            if (done && *done->now > 0) break;
        }
        for (value *v = values; v < values + count; ++v)
            if (v->result) memcpy(v->result + trial * v->size, v->now, v->size * sizeof(float));
    }
}
