/* Stands where NVRTC would, and has the real one (REAL_NVRTC) do the work. To the PTX it appends, as comments, the lines of
 * C++ from which the simulator learns the length of each buffer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((int (*)())dlsym(dlopen(REAL_NVRTC, RTLD_NOW | RTLD_DEEPBIND), #name))

struct program { void *real; char *notes; size_t notes_len; };

int nvrtcGetNumSupportedArchs(int *count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
int nvrtcGetSupportedArchs(int *architectures) { return REAL(nvrtcGetSupportedArchs)(architectures); }

int nvrtcCreateProgram(struct program **out, const char *source) {
    struct program *program = *out = calloc(1, sizeof *program);
    FILE *notes = open_memstream(&program->notes, &program->notes_len);
    char *lines = strdup(source), *rest = lines;
    for (char *line; (line = strsep(&rest, "\n"));)
        if (strstr(line, "__global__") || strstr(line, "uint32_t static_meta[")) fprintf(notes, "\n// C++ %s", line);
    fclose(notes);
    free(lines);
    return REAL(nvrtcCreateProgram)(&program->real, source, NULL, 0, NULL, NULL);
}

int nvrtcCompileProgram(struct program *program, int count, const char **options) {
    return REAL(nvrtcCompileProgram)(program->real, count, options);
}

int nvrtcGetPTXSize(struct program *program, size_t *size) {
    int status = REAL(nvrtcGetPTXSize)(program->real, size);
    *size += program->notes_len;
    return status;
}

int nvrtcGetPTX(struct program *program, char *ptx) {
    int status = REAL(nvrtcGetPTX)(program->real, ptx);
    strcat(ptx, program->notes);
    return status;
}

int nvrtcGetProgramLogSize(struct program *program, size_t *size) { return REAL(nvrtcGetProgramLogSize)(program->real, size); }
int nvrtcGetProgramLog(struct program *program, char *log) { return REAL(nvrtcGetProgramLog)(program->real, log); }

int nvrtcDestroyProgram(struct program **program) {
    int status = REAL(nvrtcDestroyProgram)(&(*program)->real);
    free((*program)->notes);
    free(*program);
    return status;
}
