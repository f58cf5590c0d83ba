/* A stand-in for NVRTC that compiles nothing, for the tests that are about the driver and must be quick.
 * STAND_IN_NEWEST_ARCH is the newest compute capability that it claims to know, as 86 for 8.6. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static const int ARCHITECTURES[] = {50, 60, 70, 75, 80, 86, 89, 90, 100, 120};

int nvrtcGetNumSupportedArchs(int *count) {
    int newest = atoi(getenv("STAND_IN_NEWEST_ARCH") ?: "120");
    for (*count = 1; ARCHITECTURES[*count - 1] < newest;) ++*count;
    return 0;
}

int nvrtcGetSupportedArchs(int *architectures) {
    int count;
    nvrtcGetNumSupportedArchs(&count);
    memcpy(architectures, ARCHITECTURES, count * sizeof(int));
    return 0;
}

int nvrtcCreateProgram(void **program) { *program = (void *)16; return 0; }
int nvrtcCompileProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }
int nvrtcGetPTXSize(void *program, size_t *size) { *size = 1; return 0; }
int nvrtcGetPTX(void *program, char *ptx) { *ptx = 0; return 0; }
int nvrtcGetCUBINSize(void *program, size_t *size) { *size = 5; return 0; }
int nvrtcGetCUBIN(void *program, char *cubin) { memcpy(cubin, "\177ELF", 5); return 0; }
