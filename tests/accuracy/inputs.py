"""Writes what the benchmark's programs read into the current folder, the same every time."""

import bz2
import lzma
import math
import random
import shutil
import struct
import subprocess
import wave
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

HERE = Path(__file__).resolve().parent
RANDOM = random.Random(1)
LETTERS = "eeeettaaooiinnsshhrrdlcumwfgypbvk"
VOCABULARY = ["".join(RANDOM.choices(LETTERS, k=RANDOM.randrange(2, 10))) for _ in range(20_000)]


def word() -> str:
    """A few words are common and most are rare, as in prose."""
    return VOCABULARY[int(len(VOCABULARY) ** RANDOM.random()) - 1]


def write(name: str, lines: Iterable[str]) -> None:
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="ascii")


def write_texts() -> None:
    write("words.txt", ("".join(f"{word()} " for _ in range(10)) for _ in range(40_000)))
    words = Path("words.txt").read_bytes()
    Path("words.txt.bz2").write_bytes(bz2.compress(words))
    Path("words.txt.xz").write_bytes(lzma.compress(words, preset=2))
    orders = [(number, word(), number * 37 % 1009) for number in range(40_000)]
    record = '{{"id": {}, "name": "{}", "prices": [{}, 2.5]}}'
    write("records.json", (record.format(*order) for order in orders))
    element = '<order id="{}"><name>{}</name><price>{}</price></order>'
    write("orders.xml", ["<orders>", *(element.format(*it) for it in orders[:15_000]), "</orders>"])


def write_picture(name: str, side: int, copies: int) -> None:
    pixels = bytes(
        int(110 + 50 * math.sin(x * y / 9000 + colour) + 40 * (x // 37 % 2) * (y // 53 % 2))
        + RANDOM.randrange(12)
        for y, x, colour in product(range(side), range(side), range(3))
    )
    Path(name).write_bytes(f"P6\n{side} {side * copies}\n255\n".encode() + pixels * copies)


def write_sound() -> None:
    rate, samples = 44_100, list[int]()
    for _ in range(16):
        pitch = 2 * math.pi * 110 * 2 ** (RANDOM.randrange(36) / 12) / rate
        for tick in range(rate // 4):
            tone = (math.sin(pitch * tick) + math.sin(3 * pitch * tick) / 3) * 0.9997**tick
            samples += [int(tone * level) + RANDOM.randrange(200) for level in (12_000, 8000)]
    with wave.open("sound.wav", "wb") as sound:
        sound.setparams((2, 2, rate, 0, "NONE", ""))
        sound.writeframes(struct.pack(f"<{len(samples)}h", *samples) * 4)


def beam() -> Iterator[str]:
    """A block of brick elements, held at one end and loaded at the other."""

    def node(x: int, y: int, z: int) -> int:
        return 1 + (x * 7 + y) * 7 + z

    yield "*NODE, NSET=NALL"
    yield from (f"{node(x, y, z)},{x},{y},{z}" for x, y, z in product(range(41), range(7), range(7)))
    yield "*ELEMENT, TYPE=C3D8, ELSET=EALL"
    for number, (x, y, z) in enumerate(product(range(40), range(6), range(6)), 1):
        square = [(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1)]
        yield f"{number}," + ",".join(str(node(*at, z + up)) for up in (0, 1) for at in square)
    yield "*BOUNDARY"
    yield from (f"{node(0, y, z)},1,3" for y, z in product(range(7), range(7)))
    yield "*MATERIAL, NAME=STEEL\n*ELASTIC\n210000,0.3\n*SOLID SECTION, ELSET=EALL, MATERIAL=STEEL"
    yield f"*STEP\n*STATIC\n*CLOAD\n{node(40, 3, 3)},2,10\n*EL FILE\nS\n*END STEP"


def linear_program() -> Iterator[str]:
    def terms(variables: Iterable[int]) -> str:
        return "\n".join(f" + {RANDOM.randrange(1, 50)} x{variable}" for variable in variables)

    yield f"Maximize\nprofit: {terms(range(700))}\nSubject To"
    for row in range(500):
        used = {row, row + 200, *RANDOM.sample(range(700), 8)}
        yield f"c{row}: {terms(sorted(used))} <= {RANDOM.randrange(500, 1000)}"
    yield "End"


def alkane() -> Iterator[str]:
    yield "PM7 1SCF GRADIENTS THREADS=1\nA chain of carbons\n"
    carbons = 24
    for carbon in range(carbons):
        x, side = 1.27 * carbon, (-1) ** carbon
        yield f"C {x:.2f} {0.43 * side:.2f} 0"
        yield from (f"H {x:.2f} {1.07 * side:.2f} {z}" for z in (-0.88, 0.88))
    yield f"H -0.9 -0.2 0\nH {1.27 * (carbons - 1) + 0.9:.2f} 0.2 0"


def ladder() -> Iterator[str]:
    yield "A ladder of diodes\nV1 n0 0 SIN(0 5 1k)\n.model junction D\n.options num_threads=1"
    for n in range(60):
        yield f"R{n} n{n} n{n + 1} 100\nC{n} n{n + 1} 0 10n\nD{n} n{n + 1} 0 junction"
    yield ".tran 2u 10m\n.print tran v(n60)\n.end"


def assembly() -> Iterator[str]:
    registers = ["%rax", "%rbx", "%rcx", "%rdx", "%rsi", "%rdi", "%r8", "%r12"]
    for n in range(30_000):
        first, second = RANDOM.sample(registers, 2)
        yield f"{word()}_{n}: mov {8 * RANDOM.randrange(40)}({first}), {second}\n.L{n}:"
        yield f"{RANDOM.choice(['add', 'cmp', 'xor'])} ${RANDOM.randrange(999)}, {first}"
        yield f"jne .L{max(0, n - RANDOM.randrange(30))}\ncall {word()}_outside"


def write_proteins() -> None:
    def protein(length: int) -> str:
        return "".join(RANDOM.choices("AAALLLGGVVEESSIKRDTPNQFYMHCW", k=length))

    query = protein(300)
    write("query.fa", [">query", query])
    relatives = (query[:150] if n % 400 == 0 else "" for n in range(8000))
    write("proteins.fa", (f">p{n}\n{part}{protein(250)}" for n, part in enumerate(relatives)))


def clauses() -> Iterator[str]:
    """Three literals each, and few enough to be satisfiable."""
    yield "p cnf 230 940"
    for _ in range(940):
        chosen = RANDOM.sample(range(1, 231), 3)
        yield " ".join(str(variable * RANDOM.choice((1, -1))) for variable in chosen) + " 0"


def write_held_out() -> None:
    write("long.s", assembly())
    rows = (f"{n // 500},{RANDOM.random():.5f},{RANDOM.randrange(9999)}" for n in range(200_000))
    write("table.csv", rows)
    lines = Path("words.txt").read_text(encoding="ascii").splitlines()
    write("edited.txt", (RANDOM.choice(lines) if RANDOM.random() < 0.1 else it for it in lines))
    edges = (f"n{RANDOM.randrange(n // 2, n)} -> n{n}" for n in range(1, 300) for _ in range(2))
    write("graph.dot", ["digraph {", *edges, "}"])
    write("clauses.cnf", clauses())
    write_proteins()
    write("cells.txt", (f"{n} {point}" for n, point in enumerate(points[:15_000])))
    atoms = "\n".join(alkane()).splitlines()[3:]
    write("alkane.xyz", [str(len(atoms)), "", *atoms])


def link_sources() -> None:
    Path("scripts").symlink_to(HERE / "scripts")
    Path("cc1").symlink_to(subprocess.check_output(["gcc", "-print-prog-name=cc1"], text=True).strip())
    source = HERE / "kernels/branches.c"
    subprocess.check_call(["gcc", "-E", source, "-o", "branches.i"])
    if shutil.which("clang"):
        subprocess.check_call(["clang", "-E", "-w", source, "-o", "simple.i"])


write_texts()
write_picture("small.ppm", 512, 3)
write_picture("large.ppm", 512, 24)
write_sound()
write("beam.inp", beam())
write("plan.lp", linear_program())
write("alkane.mop", alkane())
write("ladder.cir", ladder())
points = [f"{RANDOM.random()} {RANDOM.random()} {RANDOM.random()}" for _ in range(30_000)]
write("points.node", ["30000 3 0 0", *(f"{n} {point}" for n, point in enumerate(points))])
write("points.txt", ["3", "10000", *points[:10_000]])
write_held_out()
link_sources()
