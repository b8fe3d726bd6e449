//! Building programs for other architectures.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, Source, available, repository};

/// An architecture, by the first word of its compiler's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target(pub &'static str);

impl Target {
    pub const AARCH64: Self = Self("aarch64");
    pub const RISCV64: Self = Self("riscv64");
    pub const X86_64: Self = Self("x86_64");

    /// AArch64 and RISC-V, as far as their compilers are installed.
    pub fn foreign() -> impl Iterator<Item = Self> {
        [Self::AARCH64, Self::RISCV64].into_iter().filter(|target| target.is_available())
    }

    pub fn is_available(self) -> bool {
        available(&format!("{}-linux-gnu-g++", self.0), &format!("g++-{}-linux-gnu", self.0))
    }

    pub fn sysroot(self) -> PathBuf {
        format!("/usr/{}-linux-gnu", self.0).into()
    }

    /// Builds a program as usual, but with this architecture's compiler.
    #[track_caller]
    pub fn build(self, source: Source) -> PathBuf {
        let cross = |word: &str| match word {
            "cc" | "gcc" => format!("{}-linux-gnu-gcc", self.0),
            "c++" | "g++" => format!("{}-linux-gnu-g++", self.0),
            _ => word.to_owned(),
        };
        let command = Vec::from_iter(source.build_command().split(' ').map(cross)).join(" ");
        source.command(&command).build()
    }

    /// A Lua interpreter that runs the script in its first argument, from the `lua-src` package.
    pub fn lua(self, flags: &str) -> PathBuf {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "metadata",
            "--format-version=1",
            "--all-features",
            "--filter-platform=x86_64-unknown-linux-gnu",
        ]);
        let metadata: serde_json::Value =
            serde_json::from_str(&cargo.current_dir(repository()).succeed().stdout).expect("JSON");
        let package = metadata["packages"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["name"] == "lua-src");
        let manifest =
            Path::new(package.and_then(|it| it["manifest_path"].as_str()).expect("a dependency"));
        let mut folders = manifest.with_file_name("").read_dir().expect("the package").flatten();
        let folder = folders
            .find(|it| it.file_name().to_string_lossy().starts_with("lua-5.4"))
            .expect("Lua 5.4")
            .path();
        let command =
            format!("cc {flags} -I'{0}' $SRC '{0}'/*.c -o $OUT -lm 2>&1", folder.display());
        self.build(Source::file("tests/programs/architectures/lua.c").command(&command))
    }
}
