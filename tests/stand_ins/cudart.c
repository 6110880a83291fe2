/* The CUDA runtime calls that the board script makes, on host memory.
   A stream runs nothing until it is synchronized. A copy fails unless it stays inside one pinned
   and one device buffer. STAND_IN_FAULT=capture makes every capture fail. */
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, CAPTURING = 900, INVALIDATED = 901 };
enum { TO_DEVICE = 1, TO_HOST = 2, DEVICE = 0x600D, PINNED = 0x7057 };

typedef struct { void *target; const void *source; size_t size; void (*kernel)(void); } Step;
typedef struct { int count; Step steps[16]; } Graph;
typedef struct { Graph queued; int capturing; } Stream;

static int live; /* what has been made, and not yet destroyed */
int standInLiveObjects(void) { return live; }

static int make(void **object, size_t size, size_t kind) {
    size_t *block = calloc(1, size + 2 * sizeof(size_t));
    block[0] = size, block[1] = kind;
    *object = block + 2;
    return live++, SUCCESS;
}

static int destroy(void *object) { return free((size_t *)object - 2), live--, SUCCESS; }

static int holds(const void *buffer, size_t size, size_t kind) {
    return ((const size_t *)buffer)[-1] == kind && size <= ((const size_t *)buffer)[-2];
}

static int enqueue(Stream *stream, Step step) {
    stream->queued.steps[stream->queued.count++] = step;
    return SUCCESS;
}

const char *cudaGetErrorString(int status) {
    return status == NO_DEVICE ? "no CUDA-capable device is detected" : "invalid argument";
}

int cudaGetLastError(void) { return SUCCESS; }
int cudaRuntimeGetVersion(int *version) { return *version = 12060, SUCCESS; }

int cudaGetDevice(int *device) {
    *device = 0;
    return atoi(getenv("STAND_IN_SM")) ? SUCCESS : NO_DEVICE;
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    int sm = atoi(getenv("STAND_IN_SM"));
    *value = attribute == 75 ? sm / 10 : attribute == 76 ? sm % 10 : attribute == 16 ? 8 : -1;
    return *value < 0 || device ? INVALID_VALUE : SUCCESS;
}

int cudaMalloc(void **buffer, size_t size) { return make(buffer, size, DEVICE); }
int cudaMallocHost(void **buffer, size_t size) { return make(buffer, size, PINNED); }
int cudaFree(void *buffer) { return holds(buffer, 0, DEVICE) ? destroy(buffer) : INVALID_VALUE; }
int cudaFreeHost(void *buffer) { return holds(buffer, 0, PINNED) ? destroy(buffer) : INVALID_VALUE; }

int cudaStreamCreateWithFlags(void **stream, unsigned flags) {
    return flags > 1 ? INVALID_VALUE : make(stream, sizeof(Stream), 0);
}

int cudaStreamDestroy(Stream *stream) { return destroy(stream); }

int cudaMemcpyAsync(void *target, const void *source, size_t size, int kind, Stream *stream) {
    const void *device = kind == TO_DEVICE ? target : source;
    const void *host = kind == TO_HOST ? target : source;
    if (!holds(device, size, DEVICE) || !holds(host, size, PINNED)) return INVALID_VALUE;
    return enqueue(stream, (Step){target, source, size, NULL});
}

/* For the stand-in for TensorRT. */
int standInLaunch(Stream *stream, void (*kernel)(void)) {
    return enqueue(stream, (Step){NULL, NULL, 0, kernel});
}

int standInIsCapturing(Stream *stream) { return stream->capturing; }

int cudaStreamSynchronize(Stream *stream) {
    if (stream->capturing) return CAPTURING;
    for (int i = 0; i < stream->queued.count; i++) {
        Step step = stream->queued.steps[i];
        if (step.kernel) step.kernel();
        else memcpy(step.target, step.source, step.size);
    }
    stream->queued.count = 0;
    return SUCCESS;
}

int cudaStreamBeginCapture(Stream *stream, int mode) {
    if (mode > 2 || stream->capturing || stream->queued.count) return INVALID_VALUE;
    return stream->capturing = 1, SUCCESS;
}

int cudaGraphInstantiateWithFlags(void **ready, const Graph *graph, unsigned long long flags) {
    if (flags || !graph) return INVALID_VALUE;
    make(ready, sizeof(Graph), 0);
    return memcpy(*ready, graph, sizeof(Graph)), SUCCESS;
}

int cudaStreamEndCapture(Stream *stream, void **graph) {
    int fails = !strcmp(getenv("STAND_IN_FAULT"), "capture");
    if (!fails) cudaGraphInstantiateWithFlags(graph, &stream->queued, 0);
    stream->capturing = stream->queued.count = 0;
    return fails ? INVALIDATED : SUCCESS;
}

int cudaGraphLaunch(const Graph *ready, Stream *stream) {
    for (int i = 0; i < ready->count; i++) enqueue(stream, ready->steps[i]);
    return SUCCESS;
}

int cudaGraphDestroy(Graph *graph) { return destroy(graph); }
int cudaGraphExecDestroy(Graph *ready) { return destroy(ready); }
