//! The man page and the completions, read by the programs that they are for.

use emul_tests::{Run, Scratch, require};

fn generated(what: &str) -> Scratch {
    let dir = Scratch::new();
    dir.write("document", dir.emul().args(["generate", what]).succeed().stdout);
    dir
}

#[test]
fn the_man_page_formats_cleanly_and_has_options_and_commands() {
    require!("groff", "groff-base");
    let dir = generated("man");
    let page = dir.command("groff").args(["-man", "-Tascii", "-P-cbou", "document"]).succeed();
    assert_eq!(page.stderr, "");
    for expected in ["--cache-sim", "--toggle-collect", "EXAMPLES", "EMUL SHIM"] {
        assert!(page.stdout.contains(expected), "no {expected} in {page}");
    }
}

#[test]
fn bash_completes_options_and_commands() {
    require!("bash", "bash");
    let dir = generated("bash");
    for (typed, expected) in
        [("--cache-s", "--cache-sim\n"), ("run --branch", "--branch-sim\n"), ("mach", "machines\n")]
    {
        let script = format!(
            r#". ./document; COMP_WORDS=(emul {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _emul emul "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(dir.command("bash").args(["-c", &script]).succeed().stdout, expected);
    }
}

#[test]
fn zsh_and_fish_parse_their_completions() {
    for shell in ["zsh", "fish"] {
        require!(shell, shell);
        let dir = generated(shell);
        assert!(dir.read("document").contains("cache-sim"));
        assert_eq!(dir.command(shell).args(["-n", "document"]).succeed().stderr, "");
    }
}
