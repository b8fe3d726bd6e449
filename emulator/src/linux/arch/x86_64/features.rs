//! The feature bits of `cpuid`: which of them the guest may see, and what Linux calls them.

use iced_x86::CpuidFeature::{self, *};

/// eax, ebx, ecx and edx.
pub(super) type Words = [u32; 4];
pub(super) const EAX: usize = 0;
pub(super) const EBX: usize = 1;
pub(super) const ECX: usize = 2;
pub(super) const EDX: usize = 3;

pub(super) const EXTENDED: u32 = 0x8000_0000;

/// Leaf 7, subleaf 1, where new instructions are announced today. The decoder's name for each
/// feature is our proof that it knows the instructions.
const KNOWN_EAX: &[(u32, CpuidFeature)] = &[
    (0, SHA512),
    (1, SM3),
    (2, SM4),
    (3, RAO_INT),
    (4, AVX_VNNI),
    (5, AVX512_BF16),
    (7, CMPCCXADD),
    (23, AVX_IFMA),
];
const KNOWN_EDX: &[(u32, CpuidFeature)] =
    &[(4, AVX_VNNI_INT8), (5, AVX_NE_CONVERT), (10, AVX_VNNI_INT16), (14, PREFETCHITI)];
/// They say that short `rep` strings are fast, and bring no instructions.
const FAST_STRINGS: u32 = 0b111 << 10;

/// Clears every bit that may announce an instruction which the decoder does not know: AVX10, APX,
/// MOVRS, and whatever is given a bit that is reserved today.
pub(super) fn keep_known(leaf: u32, subleaf: u32, words: Words) -> Words {
    let bits = |known: &[(u32, CpuidFeature)]| known.iter().map(|(bit, _)| 1 << bit).sum::<u32>();
    let mask = match (leaf, subleaf) {
        (1, _) => [!0, !0, !(1 << 16), !0],
        (7, 0) => [!0, !(1 << 22), !(1 << 15 | 1 << 26), 0xfcd5_ef3e],
        (7, 1) => [bits(KNOWN_EAX) | FAST_STRINGS, 0, 0, bits(KNOWN_EDX)],
        // Later subleaves, AMX, and the leaves from AVX10's on.
        (7 | 0x1d | 0x1e | 0x24..0x4000_0000, _) => [0; 4],
        // LWP has state that emul does not keep.
        (0x8000_0001, _) => [!0, !0, !(1 << 14 | 1 << 15 | 1 << 18 | 1 << 20 | 1 << 31), !0],
        // Hints about speculation and fast strings, and `prefetchi`.
        (0x8000_0021, _) => [0x0010_0fff, !0, 0, 0],
        _ => [!0; 4],
    };
    std::array::from_fn(|word| words[word] & mask[word])
}

/// The flags in `/proc/cpuinfo`, from bit 0 up, for the bits that a fixed processor may have.
const FLAG_NAMES: [(u32, usize, &str); 5] = [
    (
        1,
        EDX,
        "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 - clflush \
              - dts acpi mmx fxsr sse sse2 ss ht tm - pbe",
    ),
    (
        EXTENDED + 1,
        EDX,
        "- - - - - - - - - - - syscall - - - - - - - - nx - - - - - pdpe1gb rdtscp - lm",
    ),
    (
        1,
        ECX,
        "pni pclmulqdq dtes64 monitor ds_cpl vmx smx est tm2 ssse3 - sdbg fma cx16 xtpr pdcm \
              - pcid dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave - avx f16c \
              rdrand",
    ),
    (EXTENDED + 1, ECX, "lahf_lm - - - - abm"),
    (
        7,
        EBX,
        "fsgsbase tsc_adjust - bmi1 - avx2 - smep bmi2 erms invpcid - - - - - avx512f \
              avx512dq rdseed - - - - - - - - - avx512cd - avx512bw avx512vl",
    ),
];

pub(super) fn flag_names(cpuid: impl Fn(u32) -> Words) -> String {
    let names = FLAG_NAMES.into_iter().flat_map(|(leaf, word, names)| {
        let bits = cpuid(leaf)[word];
        let present = move |&(bit, name): &(usize, &str)| bits >> bit & 1 != 0 && name != "-";
        names.split(' ').enumerate().filter(present).map(|(_, name)| name)
    });
    Vec::from_iter(names).join(" ")
}

/// Clears the number of the host's core that happened to answer.
pub(super) fn without_core_number(leaf: u32, mut words: Words) -> Words {
    match leaf {
        1 => words[EBX] &= 0x00ff_ffff,
        0xb | 0x1f | 0x8000_0026 => words[EDX] = 0,
        0x8000_001e => (words[EAX], words[EBX]) = (0, words[EBX] & !0xff),
        _ => {}
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_from_the_future_shows_only_known_instructions() {
        let shown = |leaf, subleaf, word: usize, bit: u32| {
            keep_known(leaf, subleaf, [!0; 4])[word] >> bit & 1 == 1
        };
        let [avx10, apx, movrs] =
            [shown(7, 1, EDX, 19), shown(7, 1, EDX, 21), shown(7, 1, EAX, 31)];
        assert!(
            !(avx10 || apx || movrs || shown(0x24, 0, EBX, 0) || shown(0x8000_0021, 0, EAX, 23))
        );
        let [avx2, vnni, fp16] = [shown(7, 0, EBX, 5), shown(7, 1, EAX, 4), shown(7, 0, EDX, 23)];
        assert!(avx2 && vnni && fp16);
    }
}
