// 10 rounds of 16 instructions, and 7 more. A round makes 4 reads and 3 writes, of which the atomic
// add is one in Callgrind. It has 2 bus events, 2 conditional branches and an indirect call.
    .arch armv8.1-a
    .globl _start
_start:
    adrp x1, buffer
    adr x2, leaf
    mov x3, #10
1:  ldp q0, q1, [x1]
    stp x4, x5, [x1, #64]
    ldadd x4, x5, [x1]
    ldxr x4, [x1]
    stxr w5, x4, [x1]
    ldrb w4, [x1, #128]
    prfm pldl1keep, [x1, #256]
    isb
    mrs x4, cntvct_el0
    yield
    blr x2
    cbz x3, 1b
    subs x3, x3, #1
    b.ne 1b
    b 2f
2:  mov x0, #0
    mov x8, #93
    svc #0
leaf:
    ldr x4, [x1, #8]
    ret

    .bss
    .balign 4096
buffer: .skip 4096
