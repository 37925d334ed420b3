/* An MPI program that runs for ten seconds with thousands of distinct stacks and a dozen call sites. */
#include <mpi.h>
#include <stdlib.h>

static void (*steps[10])(int);
static volatile long done;

#define BARRIER if (rand() % 300 == 0) for (int turn = 0; turn < 999; turn++) MPI_Barrier(MPI_COMM_WORLD);
#define STEP(number) static void step_##number(int depth) { \
    if (depth) steps[rand() % 10](depth - 1); \
    else for (int turn = 0; turn < 20000; turn++) done++; \
    BARRIER \
    done++; }

STEP(0)
STEP(1)
STEP(2)
STEP(3)
STEP(4)
STEP(5)
STEP(6)
STEP(7)
STEP(8)
STEP(9)

static void (*steps[10])(int) = {step_0, step_1, step_2, step_3, step_4, step_5, step_6, step_7, step_8, step_9};

int main(void) {
    MPI_Init(NULL, NULL);
    double end = MPI_Wtime() + 10;
    for (int goes_on = 1; goes_on; MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
        step_0(3);
        goes_on = MPI_Wtime() < end;
    }
    return MPI_Finalize();
}
