# What a small C project asks of its system, in some hundreds of processes.
AC_INIT([example], [1])
AC_PROG_CC
AC_PROG_SED
AC_CHECK_FUNCS([mmap])
AC_OUTPUT
