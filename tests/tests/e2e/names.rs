//! A function is asked for by the name that its source gives it, whatever the compiler made of it.

use emul_tests::{Run, Scratch, Source, require};

#[test]
fn a_clone_counts_as_its_function_in_regions_calls_and_filters() {
    let source = r#"static __attribute__((noinline)) void burn(int rounds, int unused) {
            for (volatile int i = 0; i < rounds; i++) {}
        }
        int main(void) { burn(10000, 1), burn(10000, 1); }"#;
    let (dir, program) = (Scratch::new(), Source::text("clones.c", source).build());
    let run = |option: &str| dir.emul().args(["-q", "-o", "out", option]).arg(&program).succeed();

    assert_eq!(run("--region=burn").stderr, "");
    let functions = dir.profile("out").functions();
    assert!(functions.keys().all(|name| name.starts_with("burn.")), "{functions:?}");
    assert!(dir.profile("out").totals()["Ir"] > 20_000);

    assert_eq!(run("--calls=burn").stderr, "");

    dir.write("rules", "SCOREP_REGION_NAMES_BEGIN EXCLUDE void?burn(int,?int) brun");
    let warning = run("--filter=rules").stderr;
    assert!(warning.trim_end().ends_with("rules of the filter: brun"), "{warning}");
    assert!(dir.profile("out").function("main")["Ir"] > 20_000);
}

#[test]
fn fortran_procedures_go_by_their_own_names() {
    require!("gfortran", "gfortran");
    let source = "module solver
        contains
          subroutine relax(a)
            real :: a(5000)
            call edge
          contains
            subroutine edge
              do i = 2, 5000; a(i) = a(i) + a(i - 1); end do
            end subroutine
          end subroutine
        end module
        use solver
        real :: a(5000) = 0
        call relax(a)
        end";
    let program = Source::text("grid.f90", source).command("gfortran -g $SRC -o $OUT").build();
    for name in ["relax", "Solver::RELAX", "edge"] {
        let dir = Scratch::new();
        let run =
            dir.emul().args(["-o", "out", &format!("--region={name}")]).arg(&program).succeed();
        assert!(dir.profile("out").totals()["Ir"] > 5000 && run.stderr.contains(" edge "), "{run}");
        let report = dir.emul().args(["report", "--inclusive", "out"]).succeed().stdout;
        assert!(report.contains(" edge ") && !report.contains("_MOD_"), "{report}");
    }
}
