//! Stops the build with one line on a host that emul does not run on. The compiler would print a
//! page of errors about assembly and system calls.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = std::env::var("TARGET").unwrap_or_default();
    if !(target.starts_with("x86_64-") && target.ends_with("-linux-gnu")) {
        println!("cargo::error=emul runs only on x86-64 Linux with glibc, not on {target}");
    }
}
