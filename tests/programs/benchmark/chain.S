# A chain of 20,000 different functions, each of which calls the next.
    .altmacro
    .macro link number, next
    .type link\number, @function
link\number:
    call link\next
    ret
    .size link\number, . - link\number
    .endm

    .text
    .globl _start
_start:
    call link0
    mov $60, %eax
    xor %edi, %edi
    syscall

    .set count, 0
    .rept 20000
    link %count, %(count + 1)
    .set count, count + 1
    .endr
link20000:
    ret
