/* A stand-in for libnvidia-ml.so.1, for the real pynvml to load. It reads "GPUS LINKS PID" from $HOME/nvml. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned gpus, links, pid;

/* A text that $HOME/NAME may replace. */
static int text_of(const char *name, const char *usual, char *text, unsigned size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("HOME"), name);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(text, size, file)) strncpy(text, usual, size);
    if (file) fclose(file);
    return 0;
}

int nvmlInitWithFlags(unsigned flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/nvml", getenv("HOME"));
    FILE *file = fopen(path, "r");
    if (!file) return 9; /* driver not loaded */
    int read = fscanf(file, "%u %u %u", &gpus, &links, &pid);
    fclose(file);
    return read == 3 ? 0 : 999;
}
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return text_of("driver", "570.148.08", text, size); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = gpus; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = (void *)(long)(index + 1); return 0; }
int nvmlDeviceGetName(void *handle, char *text, unsigned size) { return text_of("model", "NVIDIA H100 80GB HBM3", text, size); }
int nvmlDeviceGetNvLinkState(void *handle, unsigned link, unsigned *active) {
    if (link >= 18) return 2; /* invalid argument */
    *active = (long)handle != 1 || link < links; /* only the first GPU loses links */
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, unsigned *processes) {
    unsigned room = *count;
    *count = pid && (long)handle == 1;
    if (*count > room) return 7; /* insufficient size */
    if (*count) processes[0] = pid;
    return 0;
}
