! A contained function, which is inlined into the program.
program contained
  implicit none
  integer :: i, total
  total = 0
  do i = 1, command_argument_count() + 100
    total = total + collatz(i)
  end do
  print *, total
contains
  integer function collatz(n)
    integer, intent(in) :: n
    collatz = merge(n / 2, 3 * n + 1, mod(n, 2) == 0)
  end function
end program
