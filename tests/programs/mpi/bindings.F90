! For two ranks. It is compiled three times, with HALO as a subroutine's name and BINDING as 1 for
! mpif.h, 2 for `use mpi` and 3 for `use mpi_f08`.
subroutine HALO(rank)
#if BINDING == 1
  include 'mpif.h'
#elif BINDING == 2
  use mpi
#else
  use mpi_f08
#endif
  integer :: rank, error, i
#if BINDING == 3
  type(MPI_Request) :: request
  type(MPI_Datatype) :: strided
#else
  integer :: request, strided
#endif
  real(8) :: a(1000)
  a = 1
  call MPI_Type_vector(5, 2, 4, MPI_DOUBLE_PRECISION, strided, error)
  call MPI_Type_commit(strided, error)
  do i = 1, 10
    if (rank == 0) then
      call MPI_Send(a, 50, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, error)
    else
      call MPI_Irecv(a, 1000, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, request, error)
      call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    end if
  end do
  call MPI_Bcast(a, 3, strided, 0, MPI_COMM_WORLD, error)
end subroutine

#if BINDING == 3
program bindings
  use mpi_f08
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call halo1(rank)
  call halo2(rank)
  call halo3(rank)
  call MPI_Finalize(error)
end program
#endif
