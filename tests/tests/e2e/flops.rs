//! `--flops`, against counts worked out by hand.

use std::path::{Path, PathBuf};

use emul_tests::{ProfileText, Run, Scratch, Source, missing, skip};

use crate::modes::{TOOLS, optimisation_choices, tool_options};

const ROUNDS: u64 = 5000;

/// Instructions, and the operations that they do. There is memory at rbx.
type Cases = &'static [(&'static str, u64)];

const SCALAR_AND_SSE: Cases = &[
    ("addsd %xmm1, %xmm0; subss (%rbx), %xmm2; mulsd %xmm1, %xmm3", 3),
    ("divss %xmm1, %xmm0; sqrtsd %xmm1, %xmm2; maxsd %xmm1, %xmm3; minss %xmm1, %xmm4", 4),
    ("fld1; fadd %st, %st; fmull (%rbx); fsqrt; fchs; fstp %st", 3),
    ("addps %xmm1, %xmm0; mulpd (%rbx), %xmm2", 4 + 2),
    ("haddps %xmm1, %xmm0; addsubpd %xmm1, %xmm2; rsqrtps %xmm1, %xmm3", 4 + 2 + 4),
    ("dpps $0xf1, %xmm1, %xmm0; dppd $0x31, %xmm1, %xmm2", 7 + 3),
    ("paddd %xmm1, %xmm0; pminsd %xmm1, %xmm0; xorps %xmm2, %xmm2; imul %rax, %rax", 0),
    ("ucomisd %xmm1, %xmm0; cmpltps %xmm1, %xmm2; cvtsi2sd %rax, %xmm3; movsd (%rbx), %xmm4", 0),
];
const AVX2: Cases = &[
    ("vaddpd %ymm1, %ymm2, %ymm0; vmulps (%rbx), %ymm2, %ymm3; vdivpd %xmm1, %xmm2, %xmm4", 14),
    ("vfmadd231pd %ymm1, %ymm2, %ymm0; vfnmsub132ps (%rbx), %ymm2, %ymm3", 8 + 16),
    ("vfmadd213sd %xmm1, %xmm2, %xmm0; vfmaddsub213ps %xmm1, %xmm2, %xmm3", 2 + 8),
    ("vbroadcastsd (%rbx), %ymm0; vpmulld %ymm1, %ymm2, %ymm3; vroundpd $1, %ymm1, %ymm2", 0),
];
/// k1 has lanes 0, 2, 3, 9 and 15, and k2 none.
const AVX512: Cases = &[
    ("vaddps %zmm1, %zmm2, %zmm0; vfmadd231pd (%rbx){1to8}, %zmm2, %zmm3", 16 + 16),
    ("vaddps %zmm1, %zmm2, %zmm0{%k1}", 5),
    ("vfmadd231pd (%rbx), %zmm2, %zmm0{%k1}{z}", 2 * 3),
    ("vmulpd %xmm1, %xmm2, %xmm0{%k1}; vaddsd %xmm1, %xmm2, %xmm3{%k1}", 1 + 1),
    ("vsqrtps %zmm1, %zmm0{%k2}; vpaddd %zmm1, %zmm2, %zmm0{%k1}; vmovups %zmm0, (%rbx){%k1}", 0),
    // Every other round has each of the two lanes. The flags and r10 must survive the counting.
    (
        "kmovw %r15d, %k3; mov %r15, %r10; cmp %r10, %r15; vaddpd %xmm1, %xmm2, %xmm0{%k3}; \
         jne 9f; cmp %r10, %r15; jne 9f",
        1,
    ),
];

/// Each case is a function of its own, which `_start` calls in a loop.
fn program(cases: Cases, set_up: &str) -> PathBuf {
    let calls = String::from_iter((0..cases.len()).map(|index| format!("call case{index}\n")));
    let function = |(index, (code, _)): (usize, &(&str, u64))| {
        format!(
            ".type case{index}, @function\ncase{index}: {code}; ret\n.size case{index}, .-case{index}\n"
        )
    };
    let text = format!(
        ".globl _start; .comm memory, 64, 64; .type _start, @function
        _start: mov ${ROUNDS}, %r15; lea memory(%rip), %rbx; {set_up}
        round: {calls} dec %r15; jnz round
        mov $60, %eax; xor %edi, %edi; syscall
        .size _start, .-_start\n{}9: ud2\n",
        String::from_iter(cases.iter().enumerate().map(function))
    );
    Source::text("flops.S", &text).build()
}

fn profile(program: &Path, tool: &str, options: &[impl AsRef<str>]) -> ProfileText {
    let (dir, options) = (Scratch::new(), options.iter().map(AsRef::as_ref));
    dir.emul().args(tool_options(tool)).arg("--flops=yes").args(options).arg(program).succeed();
    dir.profile("out")
}

fn check(cases: Cases, set_up: &str) {
    let program = program(cases, set_up);
    let others = [vec!["--cache-sim=no".to_owned()], vec!["--branch-sim=yes".to_owned()]];
    for tool in TOOLS {
        for options in optimisation_choices().iter().chain(&others) {
            let profile = profile(&program, tool, options);
            for (index, (code, flops)) in cases.iter().enumerate() {
                let name = format!("case{index}");
                assert_eq!(profile.function(&name)["Flops"], flops * ROUNDS, "{code} {options:?}");
                if tool == "callgrind" {
                    let call = profile.inclusive("_start", &name, "Flops");
                    assert_eq!(call, flops * ROUNDS, "the call of {code} {options:?}");
                }
            }
        }
    }
}

#[test]
fn scalar_and_sse_instructions_count_their_lanes() {
    check(SCALAR_AND_SSE, "");
}

#[test]
fn a_fused_multiply_add_counts_twice() {
    match is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        true => check(AVX2, ""),
        false => skip("the processor lacks AVX2"),
    }
}

#[test]
fn a_masked_instruction_counts_its_active_lanes() {
    match is_x86_feature_detected!("avx512vl") {
        true => check(AVX512, "mov $0x820d, %eax; kmovw %eax, %k1; kxorw %k2, %k2, %k2"),
        false => skip("the processor lacks AVX-512"),
    }
}

#[test]
fn counting_them_moves_no_other_event() {
    let (dir, program) = (Scratch::new(), program(SCALAR_AND_SSE, ""));
    dir.emul().args(tool_options("callgrind")).arg(&program).succeed();
    let mut with = profile(&program, "callgrind", &["--cycles=yes"]).totals();
    assert!(with.remove("Flops").is_some());
    assert_eq!(with, dir.profile("out").totals());
}

#[test]
fn a_matrix_product_of_openblas_takes_two_operations_for_each_term() {
    const SOURCE: &str = "// build: cc -O2 $SRC -o $OUT -l:libopenblas.so.0
        enum { N = 301, ROWS = 101, PLAIN = 111 };
        double a[N * N], b[N * N], c[N * N];
        void cblas_dgemm(int, int, int, int, int, int, double, double *, int, double *, int, double, double *, int);
        int main(void) { cblas_dgemm(ROWS, PLAIN, PLAIN, N, N, N, 1, a, N, b, N, 0, c, N); }\n";
    if !Path::new("/usr/lib/x86_64-linux-gnu/libopenblas.so.0").exists() {
        return missing("OpenBLAS is missing; install libopenblas0");
    }
    let (dir, program) = (Scratch::new(), Source::text("dgemm.c", SOURCE).build());
    for cpu in ["--cpu=host", "--cpu=x86-64-v2"] {
        let mut emul = dir.emul();
        emul.env("OPENBLAS_NUM_THREADS", "1").args(tool_options("callgrind"));
        emul.args([cpu, "--flops", "--cache-sim=no"]).arg(&program).succeed();
        let flops = dir.profile("out").inclusive("main", "cblas_dgemm", "Flops") as f64;
        assert!((1.0..1.01).contains(&(flops / (2.0 * 301_f64.powi(3)))), "{cpu}: {flops}");
    }
}

#[cfg(feature = "unicorn")]
#[test]
fn other_architectures_count_alike() {
    use emul_tests::Target;

    const SOURCE: &str = "// build: cc -O3 -static -fno-math-errno $SRC -o $OUT -lm
        float a[400], b[400];
        __attribute__((noipa)) void work(float scale) {
            for (int i = 0; i < 400; i++) a[i] = (a[i] + scale * b[i]) / __builtin_sqrtf(b[i]);
        }
        int main(void) { work(2); }\n";
    for target in Target::foreign().chain([Target::X86_64]) {
        let program = target.build(Source::text("flops.c", SOURCE));
        let profile = profile(&program, "callgrind", &["--engine=unicorn"]);
        assert_eq!(profile.function("work")["Flops"], 4 * 400, "{target:?}");
    }
}
