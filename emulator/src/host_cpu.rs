//! What the processor that emul runs on offers. Nothing else asks it.

#![allow(unsafe_code)]

use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::io;
use std::sync::LazyLock;

use crate::registers::XsaveArea;

#[derive(Clone, Copy, Debug)]
pub struct HostCpu {
    /// The state components that the kernel has enabled. Zero without `xsave`.
    pub(crate) xcr0: u64,
    /// Whether the kernel lets programs use `wrfsbase` and `wrgsbase`.
    pub(crate) fsgsbase: bool,
    pub(crate) bmi2: bool,
}

/// What tells the generations of processors apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct Generation {
    pub is_intel: bool,
    pub has_avx512: bool,
    pub has_avx_vnni: bool,
    pub has_serialize: bool,
}

impl HostCpu {
    pub(crate) fn get() -> Self {
        static HOST: LazyLock<HostCpu> = LazyLock::new(|| {
            const HWCAP2_FSGSBASE: u64 = 2;
            // SAFETY: `xgetbv` runs only where it exists, and `getauxval` only reads.
            let (xcr0, hwcap2) = unsafe {
                let xcr0 = if is_x86_feature_detected!("xsave") { _xgetbv(0) } else { 0 };
                (xcr0, libc::getauxval(libc::AT_HWCAP2))
            };
            let (fsgsbase, bmi2) =
                (hwcap2 & HWCAP2_FSGSBASE != 0, is_x86_feature_detected!("bmi2"));
            HostCpu { xcr0, fsgsbase, bmi2 }
        });
        *HOST
    }

    /// eax, ebx, ecx and edx.
    pub(crate) fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
        let answer = __cpuid_count(leaf, subleaf);
        [answer.eax, answer.ebx, answer.ecx, answer.edx]
    }

    pub fn generation() -> Generation {
        const SERIALIZE: u32 = 1 << 14;
        Generation {
            is_intel: Self::cpuid(0, 0)[1].to_le_bytes() == *b"Genu",
            has_avx512: is_x86_feature_detected!("avx512f"),
            has_avx_vnni: is_x86_feature_detected!("avxvnni"),
            has_serialize: Self::cpuid(7, 0)[3] & SERIALIZE != 0,
        }
    }

    /// The state components that the host has and emul keeps. x87 and SSE need no `xsave`.
    pub(crate) fn kept_components(self) -> u64 {
        self.xcr0 & XsaveArea::COMPONENTS | 0x03
    }

    /// Says why translated code cannot run here, if it cannot.
    pub(crate) fn check(self) -> Result<(), String> {
        self.check_with(|| {
            const ARCH_SET_GS: i32 = 0x1001;
            // SAFETY: only translated code uses gs, and it sets the base each time that it starts.
            let result = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, 0_u64) };
            if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        })
    }

    fn check_with(self, set_gs: impl FnOnce() -> io::Result<()>) -> Result<(), String> {
        if self.xcr0 == 0 {
            return Err("this processor lacks the xsave instruction".into());
        }
        if self.fsgsbase {
            return Ok(());
        }
        set_gs().map_err(|error| {
            format!(
                "this kernel or sandbox does not let emul set the gs register: it offers no \
                 FSGSBASE, and arch_prctl(ARCH_SET_GS) failed: {error}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_needs_one_way_to_set_gs() {
        let refused = || Err(io::Error::from_raw_os_error(libc::EINVAL));
        let old = HostCpu { xcr0: 7, fsgsbase: false, bmi2: true };
        let message = old.check_with(refused).unwrap_err();
        assert!(message.contains("ARCH_SET_GS") && !message.contains('\n'), "{message}");
        assert_eq!(old.check(), Ok(()));
        assert_eq!(HostCpu { fsgsbase: true, ..old }.check_with(refused), Ok(()));
    }
}
