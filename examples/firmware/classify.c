/* What firmware calls. It needs no heap, no operating system and no library. */
#include "model.h"

static decoder_workspace workspace;

/* The class of one trial, which must be filtered and scaled as in the model's training. */
int classify(const float trial[DECODER_INPUT_SIZE])
{
    float scores[DECODER_OUTPUT_SIZE];
    int best = 0;
    decoder_run(trial, scores, 1, &workspace);
    for (int candidate = 1; candidate < DECODER_OUTPUT_SIZE; candidate++)
        if (scores[candidate] > scores[best])
            best = candidate;
    return best;
}
