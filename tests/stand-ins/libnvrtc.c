/* A stand-in for NVRTC that compiles nothing, for the tests that are about the driver and must be quick. */
#include <stddef.h>

int nvrtcCreateProgram(void **program) { *program = (void *)16; return 0; }
int nvrtcCompileProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }
int nvrtcGetPTXSize(void *program, size_t *size) { *size = 1; return 0; }
int nvrtcGetPTX(void *program, char *ptx) { *ptx = 0; return 0; }
