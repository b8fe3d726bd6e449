# 10 rounds of 16 instructions, and 9 more. A round makes 4 reads and 3 writes, of which the atomic
# add is one in Callgrind. It has 2 bus events, 2 conditional branches and an indirect call.
    .option norelax
    .globl _start
_start:
    lla a1, buffer
    lla a2, leaf
    li a3, 10
1:  fld fa0, 0(a1)
    sd a4, 64(a1)
    amoadd.d a4, a5, (a1)
    lr.w a4, (a1)
    sc.w a5, a4, (a1)
    lbu a4, 128(a1)
    fence
    frrm a4
    rdtime a4
    fence.i
    jalr a2
    beqz a3, 1b
    addi a3, a3, -1
    bnez a3, 1b
    j 2f
2:  li a0, 0
    li a7, 93
    ecall
leaf:
    ld a4, 8(a1)
    ret

    .bss
    .balign 4096
buffer: .skip 4096
