/* A stand-in for NVIDIA's driver: one 24 GiB card of compute capability 8.6. Built with -DEXECUTES, it has tests/simulator
 * keep its memory and run its kernels. Otherwise it runs nothing, hands out addresses and not memory, and every read gives
 * zeros. With -DSTUB it is the stub that a toolkit has for linking. These variables make it misbehave:
 *
 *   STAND_IN_NAME        the card's name
 *   STAND_IN_CARDS       how many cards there are
 *   STAND_IN_BROKEN_CARD, STAND_IN_FULL_CARD     the one that answers nothing, or has no memory left
 *   STAND_IN_DRIVER      the driver's CUDA version, as 11070 for 11.7
 *   STAND_IN_CAPABILITY  the card's compute capability, as 75 for 7.5
 *   STAND_IN_FREE_MIB    the memory that other processes have left
 *   STAND_IN_LIMIT_KIB   what can really be allocated, if that is less
 *   STAND_IN_HANG_INIT   never return from cuInit
 *   STAND_IN_FAIL_LAUNCH, STAND_IN_HANG_LAUNCH   fail with an illegal address, or hang, at this process's Nth launch
 *   STAND_IN_FAIL_STEP, STAND_IN_HANG_STEP       the same at its Nth read of a step's 12-byte guard; the first two are rehearsals
 *   STAND_IN_NAN_STEP, STAND_IN_NAN_FROM_STEP    make that guard read NaN, once or from then on
 *   STAND_IN_NAN_BATCH, STAND_IN_BATCH_BYTES     put a NaN into the Nth different upload of so many bytes, whenever it comes
 *   STAND_IN_NO_GRAPHS   refuse to record a graph
 *   STAND_IN_ONCE        a file: the fault happens only if it doesn't exist, and then creates it
 *
 * With STAND_IN_LOG, each read from the card appends a line of JSON to that file: its size, and this process's counts so far.
 * With STAND_IN_KERNELS, the process's id and each kernel's name are appended to that file before its first launch.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, STUB_LIBRARY = 34, NO_DEVICE = 100, INVALID_PTX = 218, UNSUPPORTED_PTX = 222,
    ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801, NOT_WHILE_RECORDING = 900, UNKNOWN = 999,
};

#ifdef EXECUTES
#define CARD "Simulated card"
uint64_t simulator_allocate(size_t size);
size_t simulator_free(uint64_t address);
bool simulator_write(uint64_t to, const void *from, size_t len);
bool simulator_read(void *to, uint64_t from, size_t len);
bool simulator_copy(uint64_t to, uint64_t from, size_t len);
void *simulator_load(const char *ptx);
bool simulator_launch(void *module, const unsigned grid[3], const unsigned block[3], unsigned shared, void **parameters);
size_t simulator_parameter_size(void *module, size_t nth);
uint64_t simulator_bytes(void *module, void **parameters);
#else
#define CARD "Stand-in card"
/* An address carries its allocation's size, in units of 512 bytes, above a 36-bit offset. */
static uint64_t simulator_allocate(size_t size) { return (uint64_t)size / 512 << 36; }
static size_t simulator_free(uint64_t address) { return 512 * (address >> 36); }
static bool simulator_write(uint64_t to, const void *from, size_t len) { return true; }
static bool simulator_read(void *to, uint64_t from, size_t len) { return memset(to, 0, len); }
static bool simulator_copy(uint64_t to, uint64_t from, size_t len) { return true; }
static void *simulator_load(const char *ptx) { return (void *)16; }
static bool simulator_launch(void *module, const unsigned grid[3], const unsigned block[3], unsigned shared, void **parameters) { return true; }
static size_t simulator_parameter_size(void *module, size_t nth) { return 0; }
static uint64_t simulator_bytes(void *module, void **parameters) { return 0; }
#endif

static const uint64_t TOTAL = 24ull << 30;
static uint64_t used, peak, launches, kernels, touched, steps, handles, allocations, modules, uploaded, waits;
static int fault; /* Sticky, as on a real card. */

/* A launch, or else a copy from the host's `parameters`. */
struct node { void *function; unsigned grid[3], block[3], shared; void **parameters; uint64_t to; size_t bytes; };
struct graph { struct node *nodes; size_t count; };
static struct graph *recording;

static void record(struct node node) {
    recording->nodes = realloc(recording->nodes, ++recording->count * sizeof node);
    recording->nodes[recording->count - 1] = node;
}

/* A real driver abandons the recording too. */
#define NOT_RECORDING if (recording) return fault = NOT_WHILE_RECORDING

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

static long driver(void) { return setting("STAND_IN_DRIVER", 13020); }
static uint64_t available(void) { return (uint64_t)setting("STAND_IN_FREE_MIB", TOTAL >> 20) << 20; }

static int unless(bool is_sound) { return is_sound ? fault : (fault = ILLEGAL_ADDRESS); }
static int health(int card) { return card == setting("STAND_IN_BROKEN_CARD", -1) ? UNKNOWN : OK; }

static int is_due(const char *name, uint64_t count) {
    const char *once = getenv("STAND_IN_ONCE");
    return (long)count == setting(name, -1) && (!once || open(once, O_CREAT | O_EXCL | O_WRONLY, 0600) >= 0);
}

static int misbehave(const char *fail, const char *hang, uint64_t count) {
    if (is_due(fail, count)) fault = ILLEGAL_ADDRESS;
    if (is_due(hang, count)) for (;;) pause();
    return fault;
}

static void log_read(size_t bytes) {
    FILE *log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : NULL;
    if (!log) return;
    fprintf(log, "{\"process\": %d, \"read\": %zu, \"launches\": %lu, \"kernels\": %lu, \"touched\": %lu, \"allocations\": %lu, \"modules\": %lu, \"uploaded\": %lu, \"waits\": %lu, \"peak\": %lu, \"cpu\": %f}\n",
            getpid(), bytes, launches, kernels, touched, allocations, modules, uploaded, waits, peak, (double)clock() / CLOCKS_PER_SEC);
    fclose(log);
}

static int handle(void **out) { *out = (void *)(uintptr_t)(16 * __atomic_add_fetch(&handles, 1, __ATOMIC_RELAXED)); return OK; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
#ifdef STUB
    return STUB_LIBRARY;
#endif
    while (getenv("STAND_IN_HANG_INIT")) pause();
    return visible && visible[0] != '0' ? NO_DEVICE : OK;
}

int cuDriverGetVersion(int *version) { *version = driver(); return OK; }
int cuGetExportTable(const void **table, const void *id) { return NOT_SUPPORTED; }
int cuDeviceGetCount(int *count) { *count = setting("STAND_IN_CARDS", 1); return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
int cuDeviceGetName(char *name, int len, int device) { snprintf(name, len, "%s", getenv("STAND_IN_NAME") ?: CARD); return health(device); }
int cuDeviceGetLuid(char *luid, unsigned *mask, int device) { return NOT_SUPPORTED; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 7, 16); return OK; }
int cuDeviceGetPCIBusId(char *id, int len, int device) { snprintf(id, len, "0000:%02X:00.0", 10 + device); return health(device); }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = TOTAL; return OK; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = available() - used; *total = TOTAL; return OK; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int values[] = {
        [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64,  /* threads of a block */
        [5] = INT32_MAX, [6] = 65535, [7] = 65535,     /* blocks of a grid */
        [8] = 49152, [81] = 102400, [97] = 101376,     /* shared memory */
        [10] = 32, [12] = 65536, [14] = 512, [16] = 82, [38] = 6 << 20, [39] = 1536,
        [115] = 1,                                     /* memory pools */
    };
    *value = attribute < (int)(sizeof values / sizeof *values) ? values[attribute] : 0;
    if (attribute == 75) *value = setting("STAND_IN_CAPABILITY", 86) / 10;
    if (attribute == 76) *value = setting("STAND_IN_CAPABILITY", 86) % 10;
    return OK;
}

int cuGetErrorName(int code, const char **text) { *text = "CUDA_ERROR"; return OK; }

int cuGetErrorString(int code, const char **text) {
    *text = code == OUT_OF_MEMORY ? "out of memory" : code == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "error";
    return OK;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (available() < 256 << 20 || device == setting("STAND_IN_FULL_CARD", -1)) return OUT_OF_MEMORY;
    return health(device) ?: handle(context);
}

int cuCtxGetCurrent(void **context) { return handle(context); }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -5; return OK; }
int cuStreamCreate(void **stream, unsigned flags) { return handle(stream); }
int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { return handle(stream); }
int cuEventCreate(void **event, unsigned flags) { return handle(event); }
int cuEventElapsedTime(float *milliseconds, void *start, void *end) { *milliseconds = 20; return fault; }

/* A driver refuses the PTX of a newer NVRTC. A cubin is an ELF file, which needs no compiling. */
int cuModuleLoadData(void **module, const char *image) {
    const char *release = strncmp(image, "\177ELF", 4) ? strstr(image, "release ") : NULL;
    int major = 0, minor = 0;
    modules++;
    if (release) sscanf(release, "release %d.%d", &major, &minor);
    if (1000 * major + 10 * minor > driver()) return UNSUPPORTED_PTX;
    return (*module = simulator_load(image)) ? OK : INVALID_PTX;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    FILE *log = getenv("STAND_IN_KERNELS") ? fopen(getenv("STAND_IN_KERNELS"), "a") : NULL;
    if (log) fprintf(log, "%d %s\n", getpid(), name), fclose(log);
    *function = module;
    return OK;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    size_t size = (bytes / 512 + 1) * 512;
    NOT_RECORDING;
    if (fault) return fault;
    if (used + size > available() || used + size > (uint64_t)setting("STAND_IN_LIMIT_KIB", TOTAL >> 10) << 10) return OUT_OF_MEMORY;
    used += size;
    peak = used > peak ? used : peak;
    allocations++;
    *address = simulator_allocate(size);
    return OK;
}

int cuMemFree_v2(uint64_t address) { used -= simulator_free(address); return OK; }
int cuMemAllocAsync(uint64_t *address, size_t bytes, void *stream) { return cuMemAlloc_v2(address, bytes); }
int cuMemFreeAsync(uint64_t address, void *stream) { return cuMemFree_v2(address); }
int cuMemAllocHost_v2(void **memory, size_t bytes) { NOT_RECORDING; return (*memory = aligned_alloc(4096, (bytes / 4096 + 1) * 4096)) ? OK : OUT_OF_MEMORY; }
int cuMemFreeHost(void *memory) { free(memory); return OK; }

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *stream) {
    NOT_RECORDING;
    unless(simulator_read(to, from, bytes));
    log_read(bytes);
    if (bytes != 12) return fault;
    steps++;
    if (is_due("STAND_IN_NAN_STEP", steps) || (long)steps >= setting("STAND_IN_NAN_FROM_STEP", INT32_MAX)) memset(to, 0xff, bytes);
    return misbehave("STAND_IN_FAIL_STEP", "STAND_IN_HANG_STEP", steps);
}

struct side { size_t x, y; int type; void *host; uint64_t device; void *array; size_t pitch; };
struct copy { struct side from, to; size_t width, height; };

int cuMemcpy2DAsync_v2(const struct copy *copy, void *stream) {
    enum { HOST = 1 };
    NOT_RECORDING;
    if (copy->to.type == HOST) log_read(copy->width * copy->height);
    if (copy->from.type == HOST) uploaded += copy->width * copy->height;
    for (size_t row = 0; row < copy->height; row++) {
        size_t from = (copy->from.y + row) * copy->from.pitch + copy->from.x, to = (copy->to.y + row) * copy->to.pitch + copy->to.x;
        if (copy->to.type == HOST) unless(simulator_read((char *)copy->to.host + to, copy->from.device + from, copy->width));
        else if (copy->from.type == HOST) unless(simulator_write(copy->to.device + to, (char *)copy->from.host + from, copy->width));
        else unless(simulator_copy(copy->to.device + to, copy->from.device + from, copy->width));
    }
    return fault;
}

static int launch(const struct node *node) {
    kernels++;
    if (getenv("STAND_IN_LOG")) touched += simulator_bytes(node->function, node->parameters);
    return unless(simulator_launch(node->function, node->grid, node->block, node->shared, node->parameters));
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth,
                   unsigned shared, void *stream, void **parameters) {
    struct node node = {function, {x, y, z}, {width, height, depth}, shared, parameters};
    if (!x || !y || !z || x > INT32_MAX || y > 65535 || z > 65535) return INVALID_VALUE;
    if (width * height * depth > 1024 || depth > 64 || shared > 101376) return INVALID_VALUE;
    if (!recording) return misbehave("STAND_IN_FAIL_LAUNCH", "STAND_IN_HANG_LAUNCH", ++launches) ?: launch(&node);
    node.parameters = NULL;
    for (size_t nth = 0, size; (size = simulator_parameter_size(function, nth)); nth++) {
        node.parameters = realloc(node.parameters, (nth + 1) * sizeof(void *));
        node.parameters[nth] = memcpy(malloc(size), parameters[nth], size);
    }
    record(node);
    return fault;
}

static bool is_spoilt(const unsigned char *values, size_t bytes) {
    static uint64_t seen[256];
    static long count;
    uint64_t digest = 0;
    long nth = 0;
    if ((long)bytes != setting("STAND_IN_BATCH_BYTES", -1)) return false;
    while (bytes--) digest = 31 * digest + *values++;
    while (nth < count && seen[nth] != digest) nth++;
    if (nth == count && count < 256) seen[count++] = digest;
    return nth + 1 == setting("STAND_IN_NAN_BATCH", -1);
}

static int upload(uint64_t to, const void *from, size_t bytes) {
    uploaded += bytes;
    unless(simulator_write(to, from, bytes));
    return is_spoilt(from, bytes) ? unless(simulator_write(to, "\xff\xff\xff\xff", 4)) : fault;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes, void *stream) {
    if (!recording) return upload(to, from, bytes);
    record((struct node){.parameters = (void *)from, .to = to, .bytes = bytes});
    return fault;
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream) {
    NOT_RECORDING;
    return unless(simulator_copy(to, from, bytes));
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
    if (getenv("STAND_IN_NO_GRAPHS")) return NOT_SUPPORTED;
    recording = calloc(1, sizeof *recording);
    return OK;
}

int cuStreamEndCapture(void *stream, struct graph **graph) { *graph = recording; recording = NULL; return fault; }
int cuGraphGetNodes(struct graph *graph, void **nodes, size_t *count) { *count = 0; return OK; }
int cuGraphInstantiateWithFlags(struct graph **ready, struct graph *graph, unsigned long long flags) { *ready = graph; return fault; }

int cuGraphLaunch(const struct graph *graph, void *stream) {
    misbehave("STAND_IN_FAIL_LAUNCH", "STAND_IN_HANG_LAUNCH", ++launches);
    for (const struct node *node = graph->nodes; !fault && node < graph->nodes + graph->count; node++) {
        node->function ? launch(node) : upload(node->to, node->parameters, node->bytes);
    }
    return fault;
}

#define WAIT(name) int name(void) { NOT_RECORDING; waits++; return fault; }
WAIT(cuCtxSynchronize) WAIT(cuStreamSynchronize) WAIT(cuEventSynchronize)

#define IDLE(name) int name(void) { return fault; }
IDLE(cuStreamWaitEvent) IDLE(cuFuncSetAttribute) IDLE(cuEventRecord) IDLE(cuEventQuery) IDLE(cuGraphUpload)

#define HARMLESS(name) int name(void) { return OK; }
HARMLESS(cuCtxSetCurrent) HARMLESS(cuDevicePrimaryCtxRelease_v2) HARMLESS(cuEventDestroy_v2) HARMLESS(cuStreamDestroy_v2)
HARMLESS(cuGraphDestroy) HARMLESS(cuGraphExecDestroy)
