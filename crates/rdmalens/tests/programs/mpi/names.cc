// Waits in MPI from a method, and from a template that the compiler inlines.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <ctime>

namespace mesh {

// Rank 0 is late by a fifth of a second.
void hold_up() {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (auto end = std::clock() + CLOCKS_PER_SEC / 5; rank == 0 && std::clock() < end;) {}
}

struct Halo {
    // Its last call becomes a jump, so it has no frame on the stack while it waits.
    __attribute__((noinline)) void exchange() {
        hold_up();
        MPI_Barrier(MPI_COMM_WORLD);
    }
};

template <class Value> void share(Value &value) {
    hold_up();
    MPI_Bcast(&value, sizeof value, MPI_BYTE, 0, MPI_COMM_WORLD);
}

}  // namespace mesh

int main() {
    double step = 1;
    MPI_Init(nullptr, nullptr);
    mesh::Halo().exchange();
    mesh::share(step);
    return MPI_Finalize();
}
