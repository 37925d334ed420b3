/* An MPI program with one bottleneck, which times its own calls.
 *
 *   patterns PATTERN SECONDS      see patterns[]
 *
 * Each rank ends with a line for each call site: rank, call, calling function, line, nanoseconds.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "../helper_thread.h"

/* Each of these must stay a function of its own, so that the test can look for its name. */
#define FUNCTION __attribute__((noinline, noclone)) static void

enum { MOST_SITES = 8, HALO_BYTES = 1024, MATRIX = 256, LARGE_BYTES = 1 << 20 };

static struct site { const char *call, *caller; int line; double seconds; } sites[MOST_SITES];
static int rank, ranks, left, right;

static double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds_on(CLOCK_MONOTONIC); }

static void note(const char *call, const char *caller, int line, double start) {
    struct site *site = sites;
    while (site->line && site->line != line) site++;
    *site = (struct site){call, caller, line, site->seconds + now() - start};
}

#define TIMED(call, ...) do { double start = now(); call(__VA_ARGS__); note(#call, __func__, __LINE__, start); } while (0)

/* Work is measured in CPU time, because two CPUs of a virtual machine seldom have the same speed. */
#define COMPUTE(seconds) \
    for (double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + (seconds); seconds_on(CLOCK_THREAD_CPUTIME_ID) < end;) \
        for (volatile int step = 0; step < 50000; step++) {}

FUNCTION relax(double seconds) { COMPUTE(seconds) }

FUNCTION refine_mesh(void) { COMPUTE(0.08) }

FUNCTION exchange_halo(void) {
    static char sent[HALO_BYTES], received[HALO_BYTES];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(received, HALO_BYTES, MPI_CHAR, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(sent, HALO_BYTES, MPI_CHAR, right, 0, MPI_COMM_WORLD, &requests[1]);
    TIMED(MPI_Waitall, 2, requests, statuses);
}

/* The last rank has five times the work. */
FUNCTION halo(void) {
    relax(0.02);
    if (rank == ranks - 1) refine_mesh();
    exchange_halo();
}

FUNCTION balanced(void) {
    relax(0.08);
    exchange_halo();
}

/* The same imbalance, in a team of threads. */
FUNCTION hybrid(void) {
#pragma omp parallel num_threads(3)
    relax(rank == ranks - 1 ? 0.04 : 0.005);
    exchange_halo();
}

FUNCTION collective(void) {
    enum { COUNT = LARGE_BYTES / sizeof(double) };
    static double parts[COUNT], sums[COUNT];
    TIMED(MPI_Allreduce, parts, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

/* Every other byte of a matrix, so that packing costs far more than sending. */
FUNCTION datatype(void) {
    static char sent[MATRIX * MATRIX], received[MATRIX * MATRIX];
    static MPI_Datatype strided = MPI_DATATYPE_NULL;
    if (strided == MPI_DATATYPE_NULL) {
        MPI_Type_vector(sizeof sent / 2, 1, 2, MPI_CHAR, &strided);
        MPI_Type_commit(&strided);
    }
    TIMED(MPI_Sendrecv, sent, 1, strided, right, 0, received, 1, strided, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Unmapping a buffer removes it from the registration cache, so each turn registers again. */
FUNCTION fresh(void) {
    enum { BYTES = LARGE_BYTES };
    char *buffers = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TIMED(MPI_Sendrecv, buffers, BYTES, MPI_CHAR, right, 0, buffers + BYTES, BYTES, MPI_CHAR, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    munmap(buffers, 2 * BYTES);
}

static const struct { const char *name; void (*turn)(void); } patterns[] = {
    {"halo", halo}, {"balanced", balanced}, {"hybrid", hybrid},
    {"collective", collective}, {"datatype", datatype}, {"fresh", fresh}};

/* Runs turns in batches of about a quarter of a second. Between them, rank 0 says how many come next. */
static void run(void (*turn)(void), double seconds) {
    double start = now();
    for (long batch = 1, done = 0; batch > 0;) {
        for (long end = done + batch; done < end; done++) turn();
        double passed = now() - start;
        batch = passed < seconds ? 1 + done * 0.25 / passed : 0;
        MPI_Bcast(&batch, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    }
}

int main(int count, char **words) {
    start_helper_thread();
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int word = 1; word + 1 < count; word += 2) {
        for (size_t at = 0; at < sizeof patterns / sizeof *patterns; at++) {
            if (!strcmp(words[word], patterns[at].name)) run(patterns[at].turn, atof(words[word + 1]));
        }
    }
    for (struct site *site = sites; site->line; site++) {
        printf("%d %s %s %d %.0f\n", rank, site->call, site->caller, site->line, site->seconds * 1e9);
    }
    return MPI_Finalize();
}
