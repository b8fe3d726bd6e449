! Allocatable arrays, and one that grows on assignment.
program arrays
  real(8), allocatable :: field(:, :), samples(:)
  integer :: step
  samples = [real(8) ::]
  do step = 1, 20
    allocate(field(100, step)) ! field
    call random_number(field)
    samples = [samples, sum(field)]
    deallocate(field)
  end do
  if (sum(samples) < 0) stop 1
end program
