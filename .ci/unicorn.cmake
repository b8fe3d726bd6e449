# Makes Unicorn quick to build, for tests: little optimisation, and no 32-bit Arm.
set(CMAKE_C_FLAGS_RELEASE "-Og -DNDEBUG" CACHE STRING "" FORCE)
set(UNICORN_ARCH "x86;aarch64;riscv" CACHE STRING "" FORCE)
