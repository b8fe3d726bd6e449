/*
 * Two entries reach one call, the first from the page before. That page is then protected
 * again, which discards what was translated from it, and the second entry must count as before.
 */
        .text
        .p2align 12
        .globl  _start
_start:
        mov     $stack_top, %esp
        call    from_before
        call    from_here
        mov     $10, %eax                       /* mprotect(before, 4096, PROT_READ) */
        mov     $before, %edi
        mov     $4096, %esi
        mov     $1, %edx
        syscall
        call    from_here
        mov     $60, %eax                       /* exit(0) */
        xor     %edi, %edi
        syscall

        .p2align 12
before:
        .skip   4094
from_before:
        xor     %eax, %eax
from_here:
        inc     %ecx
        call    leaf
        ret

leaf:
        ret

        .bss
        .p2align 12
        .skip   4096
stack_top:
