! Waits in MPI from a module's procedure, from an external one, and from the main program.
module edges
  use mpi
contains
  subroutine swap_edges(seconds)
    double precision :: seconds
    integer :: error
    call hold_up(seconds)
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (error /= 0) stop 1
  end subroutine
end module

! Rank 0 is late by this long.
subroutine hold_up(seconds)
  use mpi
  double precision :: seconds, start, now
  integer :: rank, error
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call cpu_time(start)
  now = start
  do while (rank == 0 .and. now < start + seconds)
    call cpu_time(now)
  end do
end subroutine

subroutine share_step(seconds)
  use mpi_f08
  double precision :: seconds
  call hold_up(seconds)
  call MPI_Bcast(seconds, 1, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD)
  if (seconds < 0) stop 1
end subroutine

program weather
  use edges
  double precision :: seconds = 0.2, longest
  integer :: error
  call MPI_Init(error)
  call swap_edges(seconds)
  call share_step(seconds)
  call hold_up(seconds)
  call MPI_Allreduce(seconds, longest, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
