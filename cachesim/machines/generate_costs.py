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


@dataclass(frozen=True)
class Cpu:
    name: str
    triple: str
    samples: dict[str, str]


CPUS = [
    Cpu(name, "x86_64", X86_SAMPLES)
    for name in ("znver3", "znver4", "icelake-server", "sapphirerapids")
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
