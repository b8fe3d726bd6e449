//! The kinds of work that a machine prices, the same for every architecture.

/// Something that operations queue for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Alu,
    /// Shifts and conditional moves, which only some of the integer units do.
    Shifter,
    Multiplier,
    Divider,
    Brancher,
    VectorAlu,
    VectorAdder,
    VectorMultiplier,
    VectorDivider,
    Shuffler,
    /// Nothing else runs meanwhile.
    Microcode,
}

impl Unit {
    pub(super) const COUNT: usize = Unit::Microcode as usize + 1;

    pub(super) fn is_vector(self) -> bool {
        use Unit::*;
        matches!(self, VectorAlu | VectorAdder | VectorMultiplier | VectorDivider | Shuffler)
    }
}

macro_rules! classes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $unit:ident,)*) => {
        /// Instructions that cost about the same, apart from their loads and stores.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Class {
            $($(#[$doc])* $variant,)*
        }

        impl Class {
            pub(super) const ALL: &[Class] = &[$(Class::$variant,)*];
            pub(super) const COUNT: usize = Self::ALL.len();

            /// Its key in a machine file.
            pub(super) fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub(super) fn unit(self) -> Unit {
                [$(Unit::$unit,)*][self as usize]
            }
        }
    };
}

classes! {
    Alu "alu" Alu,
    /// An address with a scaled index, computed into a register.
    Address "address" Alu,
    /// One with a base, an index and an offset.
    LongAddress "long_address" Alu,
    Shift "shift" Shifter,
    DoubleShift "double_shift" Shifter,
    Select "select" Shifter,
    Carry "carry" Shifter,
    Multiply "multiply" Multiplier,
    MultiplyWide "multiply_wide" Multiplier,
    Divide32 "divide32" Divider,
    Divide64 "divide64" Divider,
    BitCount "bit_count" Alu,
    BitScan "bit_scan" Multiplier,
    BitDeposit "bit_deposit" Multiplier,
    Crc "crc" Multiplier,
    Branch "branch" Brancher,
    /// A call, a return or an indirect jump.
    Call "call" Brancher,
    VectorAlu "vector_alu" VectorAlu,
    VectorShift "vector_shift" Shuffler,
    VectorMultiply "vector_multiply" VectorMultiplier,
    VectorMultiply32 "vector_multiply32" VectorMultiplier,
    Blend "blend" VectorMultiplier,
    /// Within 128 bits.
    Shuffle "shuffle" Shuffler,
    /// Moves whole 128-bit lanes.
    Permute "permute" Shuffler,
    PermuteElements "permute_elements" Shuffler,
    Horizontal "horizontal" Shuffler,
    ToVector "to_vector" Shuffler,
    FromVector "from_vector" VectorAdder,
    StringCompare "string_compare" VectorMultiplier,
    Aes "aes" VectorMultiplier,
    Sha "sha" VectorMultiplier,
    CarrylessMultiply "carryless_multiply" VectorMultiplier,
    FloatAdd "float_add" VectorAdder,
    FloatMultiply "float_multiply" VectorMultiplier,
    FloatMultiplyAdd "float_multiply_add" VectorMultiplier,
    /// Minimum, maximum, and comparison into a mask.
    FloatSelect "float_select" VectorMultiplier,
    /// Comparison into the flags.
    FloatCompare "float_compare" VectorAdder,
    FloatConvert "float_convert" VectorAdder,
    IntToFloat "int_to_float" VectorAdder,
    FloatToInt "float_to_int" VectorAdder,
    FloatDivide32 "float_divide32" VectorDivider,
    FloatDivide64 "float_divide64" VectorDivider,
    SquareRoot32 "square_root32" VectorDivider,
    SquareRoot64 "square_root64" VectorDivider,
    /// Arithmetic on 80-bit floats.
    Extended "extended" VectorMultiplier,
    ExtendedDivide "extended_divide" VectorDivider,
    /// Of four elements. Scatters too.
    Gather "gather" Microcode,
    MaskedStore "masked_store" Microcode,
    Transcendental "transcendental" Microcode,
    Atomic "atomic" Microcode,
    Fence "fence" Microcode,
    Pause "pause" Microcode,
    Timestamp "timestamp" Microcode,
    /// Reads a floating-point mode, as every call of `sin` does.
    ReadControl "read_control" Microcode,
    /// Sets a mode, or reads or sets all the flags.
    Control "control" Microcode,
    SaveState "save_state" Microcode,
    /// Entering and leaving the kernel, without the time spent there.
    SystemCall "system_call" Microcode,
}

impl Class {
    pub(super) fn is_float(self) -> bool {
        (Self::FloatAdd as usize..=Self::ExtendedDivide as usize).contains(&(self as usize))
    }
}
