! Diffuses heat through a cube with a seven-point stencil, as compilers vectorise it by default.
#ifndef STEPS
#define STEPS 900
#endif
program heat
  implicit none
  integer, parameter :: n = 64, steps = STEPS
  real(8), allocatable :: a(:, :, :), b(:, :, :)
  integer :: step

  allocate(a(n, n, n), b(n, n, n))
  a = 0
  a(n / 2, n / 2, n / 2) = 1d6
  b = a
  do step = 1, steps
    call diffuse(a, b)
    call diffuse(b, a)
  end do
  print '(f12.4)', a(n / 2, n / 2, n / 2)

contains

  subroutine diffuse(from, to)
    real(8), intent(in) :: from(n, n, n)
    real(8), intent(inout) :: to(n, n, n)
    integer :: i, j, k

    do k = 2, n - 1
      do j = 2, n - 1
        do i = 2, n - 1
          to(i, j, k) = 0.4d0 * from(i, j, k) + 0.1d0 * (from(i - 1, j, k) + from(i + 1, j, k) &
            + from(i, j - 1, k) + from(i, j + 1, k) + from(i, j, k - 1) + from(i, j, k + 1))
        end do
      end do
    end do
  end subroutine
end program
