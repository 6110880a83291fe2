/* The CUDA runtime calls that the board script makes, on host memory.
   Copies to the host wait for cudaStreamSynchronize, and one that overruns a buffer fails. */
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, TO_DEVICE = 1, TO_HOST = 2 };

typedef struct {
    int count;
    struct { void *target; const void *source; size_t size; } copies[16];
} Stream;

static size_t capacity(const void *buffer) { return ((const size_t *)buffer)[-2]; }

const char *cudaGetErrorString(int status) {
    return status == NO_DEVICE ? "no CUDA-capable device is detected" : "invalid argument";
}

int cudaGetDevice(int *device) {
    *device = 0;
    return atoi(getenv("STAND_IN_SM")) ? SUCCESS : NO_DEVICE;
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    int sm = atoi(getenv("STAND_IN_SM"));
    *value = attribute == 75 ? sm / 10 : attribute == 76 ? sm % 10 : attribute == 16 ? 8 : -1;
    return *value < 0 || device ? INVALID_VALUE : SUCCESS;
}

int cudaMalloc(void **buffer, size_t size) {
    size_t *block = malloc(size + 2 * sizeof(size_t));
    block[0] = size;
    *buffer = block + 2;
    return SUCCESS;
}

int cudaFree(void *buffer) {
    free((size_t *)buffer - 2);
    return SUCCESS;
}

int cudaStreamCreate(Stream **stream) {
    *stream = calloc(1, sizeof(Stream));
    return SUCCESS;
}

int cudaStreamDestroy(Stream *stream) {
    free(stream);
    return SUCCESS;
}

int cudaMemcpyAsync(void *target, const void *source, size_t size, int kind, Stream *stream) {
    if (kind == TO_DEVICE && size <= capacity(target)) {
        memcpy(target, source, size);
    } else if (kind == TO_HOST && size <= capacity(source)) {
        stream->copies[stream->count].target = target;
        stream->copies[stream->count].source = source;
        stream->copies[stream->count++].size = size;
    } else {
        return INVALID_VALUE;
    }
    return SUCCESS;
}

int cudaStreamSynchronize(Stream *stream) {
    for (int i = 0; i < stream->count; i++)
        memcpy(stream->copies[i].target, stream->copies[i].source, stream->copies[i].size);
    stream->count = 0;
    return SUCCESS;
}
