#!/usr/bin/env python3
"""Writes costs/CPU.toml: what llvm-mca says one sample instruction of each class costs.

Usage: generate_costs.py [LLVM_MCA]
"""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# Classes that are missing here trap, drain the pipeline or run long microcode. LLVM does not
# model that, so the presets state their costs.
X86_SAMPLES = {
    "alu": "add %rcx, %rdx",
    "address": "lea 8(%rcx,%rsi,4), %rdx",
    "shift": "shl $3, %rdx",
    "double_shift": "shld $3, %rcx, %rdx",
    "select": "cmovne %rcx, %rdx",
    "carry": "adc %rcx, %rdx",
    "multiply": "imul %rcx, %rdx",
    "multiply_wide": "mul %rcx",
    "divide32": "div %ecx",
    "divide64": "div %rcx",
    "bit_count": "popcnt %rcx, %rdx",
    "bit_scan": "bsr %rcx, %rdx",
    "bit_deposit": "pdep %rsi, %rcx, %rdx",
    "crc": "crc32 %rcx, %rdx",
    "branch": "jne .",
    "vector_alu": "vpaddd %xmm1, %xmm2, %xmm3",
    "vector_shift": "vpslld $3, %xmm2, %xmm3",
    "vector_multiply": "vpmaddwd %xmm1, %xmm2, %xmm3",
    "vector_multiply32": "vpmulld %xmm1, %xmm2, %xmm3",
    "blend": "vblendvps %xmm0, %xmm1, %xmm2, %xmm3",
    "shuffle": "vpshufb %xmm1, %xmm2, %xmm3",
    "permute": "vperm2i128 $1, %ymm1, %ymm2, %ymm3",
    "permute_elements": "vpermd %ymm1, %ymm2, %ymm3",
    "horizontal": "vhaddps %xmm1, %xmm2, %xmm3",
    "to_vector": "vmovq %rcx, %xmm3",
    "from_vector": "vpmovmskb %xmm1, %edx",
    "string_compare": "vpcmpistri $12, %xmm1, %xmm2",
    "aes": "vaesenc %xmm1, %xmm2, %xmm3",
    "sha": "sha256rnds2 %xmm0, %xmm1, %xmm2",
    "carryless_multiply": "vpclmulqdq $0, %xmm1, %xmm2, %xmm3",
    "float_add": "vaddsd %xmm1, %xmm2, %xmm3",
    "float_multiply": "vmulsd %xmm1, %xmm2, %xmm3",
    "float_multiply_add": "vfmadd231sd %xmm1, %xmm2, %xmm3",
    "float_select": "vmaxsd %xmm1, %xmm2, %xmm3",
    "float_compare": "vucomisd %xmm1, %xmm2",
    "float_convert": "vcvtdq2ps %xmm1, %xmm3",
    "int_to_float": "vcvtsi2sd %rcx, %xmm2, %xmm3",
    "float_to_int": "vcvttsd2si %xmm1, %rdx",
    "float_divide32": "vdivss %xmm1, %xmm2, %xmm3",
    "float_divide64": "vdivsd %xmm1, %xmm2, %xmm3",
    "square_root32": "vsqrtss %xmm1, %xmm2, %xmm3",
    "square_root64": "vsqrtsd %xmm1, %xmm2, %xmm3",
    "extended": "fmul %st(1), %st",
    "extended_divide": "fdiv %st(1), %st",
}

AARCH64_SAMPLES = {
    "alu": "add x0, x1, x2",
    "address": "add x0, x1, x2, lsr #7",
    "shift": "lsl x0, x1, #3",
    "double_shift": "bfi x0, x1, #3, #7",
    "select": "csel x0, x1, x2, ne",
    "carry": "adc x0, x1, x2",
    "multiply": "mul w0, w1, w2",
    "multiply_wide": "mul x0, x1, x2",
    "divide32": "udiv w0, w1, w2",
    "divide64": "udiv x0, x1, x2",
    "bit_count": "clz x0, x1",
    "crc": "crc32x w0, w1, x2",
    "branch": "b.ne .",
    "vector_alu": "add v0.4s, v1.4s, v2.4s",
    "vector_shift": "shl v0.4s, v1.4s, #3",
    "vector_multiply": "smull v0.4s, v1.4h, v2.4h",
    "vector_multiply32": "mul v0.4s, v1.4s, v2.4s",
    "blend": "bsl v0.16b, v1.16b, v2.16b",
    "shuffle": "zip1 v0.4s, v1.4s, v2.4s",
    "horizontal": "addv s0, v1.4s",
    "to_vector": "fmov d0, x1",
    "from_vector": "fmov x0, d1",
    "aes": "aese v0.16b, v1.16b",
    "sha": "sha256h q0, q1, v2.4s",
    "carryless_multiply": "pmull v0.1q, v1.1d, v2.1d",
    "float_add": "fadd d0, d1, d2",
    "float_multiply": "fmul d0, d1, d2",
    "float_multiply_add": "fmadd d0, d1, d2, d3",
    "float_select": "fmax d0, d1, d2",
    "float_compare": "fcmp d1, d2",
    "float_convert": "fcvt d0, s1",
    "int_to_float": "scvtf d0, x1",
    "float_to_int": "fcvtzs x0, d1",
    "float_divide32": "fdiv s0, s1, s2",
    "float_divide64": "fdiv d0, d1, d2",
    "square_root32": "fsqrt s0, s1",
    "square_root64": "fsqrt d0, d1",
}

RISCV_SAMPLES = {
    "alu": "add a0, a1, a2",
    "shift": "slli a0, a1, 3",
    "multiply": "mul a0, a1, a2",
    "multiply_wide": "mulhu a0, a1, a2",
    "divide32": "divuw a0, a1, a2",
    "divide64": "divu a0, a1, a2",
    "branch": "bne a0, a1, .",
    "vector_alu": "fsgnj.d fa0, fa1, fa2",
    "to_vector": "fmv.d.x fa0, a1",
    "from_vector": "fmv.x.d a0, fa1",
    "float_add": "fadd.d fa0, fa1, fa2",
    "float_multiply": "fmul.d fa0, fa1, fa2",
    "float_multiply_add": "fmadd.d fa0, fa1, fa2, fa3",
    "float_select": "fmax.d fa0, fa1, fa2",
    "float_compare": "flt.d a0, fa1, fa2",
    "float_convert": "fcvt.d.s fa0, fa1",
    "int_to_float": "fcvt.d.l fa0, a1",
    "float_to_int": "fcvt.l.d a0, fa1",
    "float_divide32": "fdiv.s fa0, fa1, fa2",
    "float_divide64": "fdiv.d fa0, fa1, fa2",
    "square_root32": "fsqrt.s fa0, fa1",
    "square_root64": "fsqrt.d fa0, fa1",
}


@dataclass(frozen=True)
class Cpu:
    name: str
    triple: str
    samples: dict[str, str]


CPUS = [
    Cpu(name, "x86_64", X86_SAMPLES)
    for name in ("znver3", "znver4", "icelake-server", "sapphirerapids")
] + [
    Cpu("neoverse-n1", "aarch64", AARCH64_SAMPLES),
    Cpu("sifive-p550", "riscv64", RISCV_SAMPLES),
]

HEADER = """\
# Written by generate_costs.py from `llvm-mca -mcpu={cpu}`, LLVM {version}. Do not edit.
# The figures come from the scheduling models of the LLVM Project, which is under the
# Apache License v2.0 with LLVM Exceptions: https://llvm.org/LICENSE.txt

[instructions]
"""


def output_of(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def cost_lines(llvm_mca: str, cpu: Cpu) -> list[str]:
    command = [llvm_mca, f"-mtriple={cpu.triple}", f"-mcpu={cpu.name}", "-instruction-tables"]
    report = json.loads(output_of([*command, "-json"], "\n".join(cpu.samples.values())))
    rows = report["CodeRegions"][0]["InstructionInfoView"]["InstructionList"]
    return [
        f"{name} = {{ latency = {row['Latency']}, uops = {row['NumMicroOpcodes']}, "
        f"interval = {row['RThroughput']:.2f} }}\n"
        for name, row in zip(cpu.samples, rows, strict=True)
    ]


def main() -> None:
    llvm_mca = sys.argv[1] if len(sys.argv) > 1 else "llvm-mca"
    version = re.findall(r"version (\S+)", output_of([llvm_mca, "--version"]))[0]
    for cpu in CPUS:
        text = HEADER.format(cpu=cpu.name, version=version) + "".join(cost_lines(llvm_mca, cpu))
        (Path(__file__).parent / "costs" / f"{cpu.name}.toml").write_text(text)


if __name__ == "__main__":
    main()
