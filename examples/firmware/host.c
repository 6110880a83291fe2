/* Stands in for the board: reads float32 trials from stdin, and prints the class of each. */
#include <stdio.h>

#include "model.h"

int classify(const float trial[DECODER_INPUT_SIZE]);

int main(void)
{
    static float trial[DECODER_INPUT_SIZE];
    while (fread(trial, sizeof trial, 1, stdin) == 1)
        printf("%d\n", classify(trial));
    return 0;
}
