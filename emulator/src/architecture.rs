//! The architectures that a guest can have, and the engines that run them.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Architecture {
    #[default]
    X86_64,
    Foreign(Foreign),
}

/// The architectures that only the Unicorn engine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Aarch64,
    Riscv64,
}

impl Foreign {
    /// As `uname -m` and the names of cross compilers have it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64",
            Self::Riscv64 => "riscv64",
        }
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Aarch64 => "AArch64",
            Self::Riscv64 => "RISC-V",
        })
    }
}

/// What runs an x86-64 guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EngineKind {
    #[default]
    Native,
    Unicorn,
}

pub(crate) const HAS_UNICORN: bool = cfg!(feature = "unicorn");
pub(crate) const HOW_TO_GET_UNICORN: &str = "this emul was built without the Unicorn engine; \
    to get one with it, run `cargo install --locked --path cli --features unicorn` in emul's source folder";

impl FromStr for EngineKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "native" => Ok(Self::Native),
            "unicorn" if HAS_UNICORN => Ok(Self::Unicorn),
            "unicorn" => Err(HOW_TO_GET_UNICORN.into()),
            _ => Err("expected native or unicorn".into()),
        }
    }
}
