/* A stand-in for libnccl.so.2. Its ranks meet at NCCL_COMM_ID over TCP, and rank 0 really sums their buffers.
 * It works with the stand-in libcuda.so.1, on whose made-up clock an all-reduce takes its time.
 *
 * $HOME/nccl has a line "NAME GPU" for each fault, which shows only between hosts. GPU -1 is every GPU.
 *   slow   hang   kill   wrong   misplace   lose (the card gives up)   sockets   memlock   old (another version)
 *
 * With -DNCCL_H='"/path/to/nccl.h"', the compiler checks each signature and constant against NVIDIA's header.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef NCCL_H
#include NCCL_H
#else
typedef enum { ncclSuccess, ncclUnhandledCudaError, ncclSystemError, ncclInternalError, ncclInvalidArgument,
               ncclInvalidUsage, ncclRemoteError, ncclInProgress } ncclResult_t;
typedef enum { ncclUint32 = 3, ncclFloat32 = 7 } ncclDataType_t;
typedef enum { ncclSum } ncclRedOp_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef struct ncclComm *ncclComm_t;
typedef struct CUstream_st *cudaStream_t;
#endif
_Static_assert(ncclUint32 == 3 && ncclFloat32 == 7 && ncclSum == 0 && ncclInProgress == 7 && sizeof(ncclUniqueId) == 128, "");

struct ncclComm { int rank, ranks, hosts, logged, peers[64]; volatile ncclResult_t failure; };
typedef struct { int rank; char host[64]; } Hello;

/* Like NCCL, it does not flush. */
#define LOG(gpu, level, ...) (printf("%s:%d:%d [%d] NCCL " level " ", host(), getpid(), getpid(), gpu), printf(__VA_ARGS__), puts(""))

static const char *host(void) {
    static char name[64];
    gethostname(name, sizeof name);
    return name;
}

static int has(const char *fault, int gpu) {
    char path[4096], name[32];
    int which, found = 0;
    snprintf(path, sizeof path, "%s/nccl", getenv("HOME"));
    FILE *file = fopen(path, "r");
    while (file && fscanf(file, "%31s %d", name, &which) == 2) found |= !strcmp(name, fault) && (which == gpu || which == -1);
    if (file) fclose(file);
    return found;
}

static int take(int from, void *data, size_t size) { return recv(from, data, size, MSG_WAITALL) == (ssize_t)size; }
static int give(int to, const void *data, size_t size) { return send(to, data, size, MSG_NOSIGNAL) == (ssize_t)size; }

ncclResult_t ncclGetVersion(int *version) { *version = has("old", -1) ? 22105 : 22707; return ncclSuccess; }

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote process exited or there was a network error"
         : result == ncclSystemError ? "unhandled system error (run with NCCL_DEBUG=INFO for details)" : "invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    char address[64];
    int port;
    struct sockaddr_in root = {AF_INET};
    if (!getenv("NCCL_COMM_ID") || sscanf(getenv("NCCL_COMM_ID"), "%63[^:]:%d", address, &port) != 2) return ncclInvalidArgument;
    root.sin_addr.s_addr = inet_addr(address), root.sin_port = htons(port);
    memset(id, 0, sizeof *id);
    memcpy(id, &root, sizeof root);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int ranks, ncclUniqueId id, int rank) {
    ncclComm_t comm = *made = calloc(1, sizeof *comm);
    struct sockaddr *root = (struct sockaddr *)&id;
    Hello hello = {rank};
    int one = 1;
    if (rank < 0 || rank >= ranks || ranks > 64) return ncclInvalidArgument;
    comm->rank = rank, comm->ranks = ranks, comm->hosts = 1;
    LOG(0, "INFO", "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB lo:127.0.0.1<0>");
    LOG(0, "INFO", "Using network %s", has("sockets", -1) ? "Socket" : "IB");
    if (rank) {
        while (connect(comm->peers[0] = socket(AF_INET, SOCK_STREAM, 0), root, sizeof(struct sockaddr_in))) close(comm->peers[0]), usleep(20000);
        strcpy(hello.host, host());
        return give(comm->peers[0], &hello, sizeof hello) && take(comm->peers[0], &comm->hosts, sizeof(int)) ? ncclSuccess : ncclRemoteError;
    }
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
    if (bind(listener, root, sizeof(struct sockaddr_in)) || listen(listener, ranks)) return ncclSystemError;
    for (int joined = 1; joined < ranks; joined++) {
        int peer = accept(listener, NULL, NULL);
        if (!take(peer, &hello, sizeof hello) || hello.rank >= ranks || comm->peers[hello.rank]) return ncclInternalError;
        comm->peers[hello.rank] = peer;
        if (strcmp(hello.host, host())) comm->hosts = 2;
    }
    close(listener);
    for (int other = 1; other < ranks; other++) give(comm->peers[other], &comm->hosts, sizeof(int));
    return ncclSuccess;
}

/* The stand-in driver copies to the host at 55 GB/s, and refuses a stream or a buffer of another GPU. */
static int pass_time(double seconds, const void *buffer, size_t size, void *scratch, cudaStream_t stream) {
    int (*copy)(void *, const void *, size_t, cudaStream_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoHAsync_v2");
    int refused = 0;
    for (double left = seconds * 55e9; left >= 1; left -= size) refused |= copy(scratch, buffer, left < size ? left : size, stream);
    return refused;
}

ncclResult_t ncclAllReduce(const void *sent, void *received, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
    int gpu = *(int *)stream, apart = comm->hosts > 1, met = 1;
    size_t size = 4 * count;
    double busbw = !apart ? 400e9 : has("slow", gpu) ? 11e9 : 46e9, theirs;
    if ((type != ncclUint32 && type != ncclFloat32) || operation != ncclSum) return ncclInvalidArgument;
    if (apart && !comm->logged++)
        LOG(gpu, "INFO", "Channel 00/0 : 0[%d] -> 1[%d] [send] via NET/%s", gpu, gpu, has("sockets", -1) ? "Socket/0" : gpu ? "IB/1/GDRDMA" : "IB/0/GDRDMA");
    if (apart && has("kill", gpu)) raise(SIGKILL);
    if (apart && has("memlock", gpu)) return LOG(gpu, "WARN", "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"), ncclSystemError;
    if (apart && has("lose", gpu)) {
        LOG(gpu, "WARN", "NET/IB: Got completion from peer 127.0.0.1<40000> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_%d", gpu);
        comm->failure = ncclRemoteError;
    }
    while (apart && (has("hang", gpu) || comm->failure)) signal(SIGTERM, SIG_IGN), pause();

    unsigned *sum = malloc(size), *other = malloc(size);
    memcpy(sum, sent, size);
    if (comm->rank) met = give(comm->peers[0], &busbw, 8) && give(comm->peers[0], sum, size) && take(comm->peers[0], &busbw, 8) && take(comm->peers[0], sum, size);
    for (int peer = 1; met && !comm->rank && peer < comm->ranks; peer++) {
        met = take(comm->peers[peer], &theirs, 8) && take(comm->peers[peer], other, size);
        busbw = theirs < busbw ? theirs : busbw;
        for (size_t n = 0; n < count; n++)
            if (type == ncclUint32) sum[n] += other[n]; else ((float *)sum)[n] += ((float *)other)[n];
    }
    for (int peer = 1; met && !comm->rank && peer < comm->ranks; peer++) met = give(comm->peers[peer], &busbw, 8) && give(comm->peers[peer], sum, size);
    memcpy(received, sum, size);
    if (apart && count > 8 && has("wrong", gpu)) ((unsigned *)received)[count - 1] ^= 1;
    if (apart && count > 8 && has("misplace", gpu)) memcpy(received, sum + 4, 16);
    int refused = pass_time(size / busbw * 2 * (comm->ranks - 1) / comm->ranks, received, size, other, stream);
    free(sum), free(other);
    return refused ? ncclUnhandledCudaError : met ? ncclSuccess : ncclRemoteError;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) { *error = comm->failure; return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { free(comm); return ncclSuccess; }
