//! Encodes the few x86-64 instructions that the translator adds to the guest's own.

#[cfg(test)]
mod tests;

use crate::registers::Gpr;

/// A place in the arena, as an offset from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(super) struct CodeAddr(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Byte,
    Word,
    Dword,
    Qword,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    None,
    Register(Gpr),
    /// The displacement counts from the start of the arena, and is encoded relative to `rip`.
    Arena,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mem {
    base: Base,
    index: Option<(Gpr, u8)>,
    displacement: i32,
    in_gs: bool,
}

impl Mem {
    pub(super) const fn arena(offset: i32) -> Self {
        Self { base: Base::Arena, index: None, displacement: offset, in_gs: false }
    }

    pub(super) fn absolute(displacement: i32) -> Self {
        Self { base: Base::None, ..Self::arena(displacement) }
    }

    pub(super) const fn at(base: Gpr, displacement: i32) -> Self {
        Self { base: Base::Register(base), ..Self::arena(displacement) }
    }

    /// An entry of the current core's tables.
    pub(super) fn table(offset: u32) -> Self {
        Self { in_gs: true, ..Self::absolute(offset as i32) }
    }

    /// The same, at an offset that is in a register.
    pub(super) fn table_at(offset: Gpr, displacement: i32) -> Self {
        Self { in_gs: true, ..Self::at(offset, displacement) }
    }

    pub(super) fn indexed(self, index: Gpr, scale: u8) -> Self {
        debug_assert!(index != Gpr::Rsp && self.base != Base::Arena, "that has no encoding");
        Self { index: Some((index, scale)), ..self }
    }

    pub(super) const fn plus(self, bytes: usize) -> Self {
        Self { displacement: self.displacement + bytes as i32, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Register(Gpr),
    Memory(Mem),
}

impl From<Gpr> for Operand {
    fn from(register: Gpr) -> Self {
        Self::Register(register)
    }
}

impl From<Mem> for Operand {
    fn from(memory: Mem) -> Self {
        Self::Memory(memory)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Alu {
    Add = 0,
    Or = 1,
    AddWithCarry = 2,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shift {
    Left = 4,
    Right = 5,
}

/// A condition code, as encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Condition(pub u8);

impl Condition {
    pub(super) const BELOW: Self = Self(2);
    pub(super) const NOT_BELOW: Self = Self(3);
    pub(super) const EQUAL: Self = Self(4);
    pub(super) const NOT_EQUAL: Self = Self(5);
    pub(super) const ABOVE: Self = Self(7);

    pub(super) fn inverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// The 32-bit displacement that ends a jump or call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Branch(pub CodeAddr);

impl Branch {
    pub(super) fn displacement_to(self, target: CodeAddr) -> [u8; 4] {
        target.0.wrapping_sub(self.0.0 + 4).to_le_bytes()
    }
}

pub(super) struct Asm {
    origin: CodeAddr,
    bytes: Vec<u8>,
}

impl Asm {
    pub(super) fn new(origin: CodeAddr) -> Self {
        Self { origin, bytes: Vec::new() }
    }

    pub(super) fn restart(&mut self, origin: CodeAddr) {
        self.origin = origin;
        self.bytes.clear();
    }

    pub(super) fn origin(&self) -> CodeAddr {
        self.origin
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn here(&self) -> CodeAddr {
        CodeAddr(self.origin.0 + self.bytes.len() as u32)
    }

    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Pads with `int3`, so the padding must never run.
    pub(super) fn align(&mut self, alignment: u32) {
        let padding = self.here().0.next_multiple_of(alignment) - self.here().0;
        self.bytes.resize(self.bytes.len() + padding as usize, 0xcc);
    }

    pub(super) fn load(&mut self, size: Size, to: Gpr, from: impl Into<Operand>) {
        let from = from.into();
        match size {
            Size::Byte => self.encode(Size::Byte, &[0x0f, 0xb6], to as u8, from, &[]),
            Size::Word => self.encode(Size::Dword, &[0x0f, 0xb7], to as u8, from, &[]),
            _ => self.encode(size, &[0x8b], to as u8, from, &[]),
        }
    }

    /// Keeps the rest of the register.
    pub(super) fn load_low_byte(&mut self, to: Gpr, from: Mem) {
        self.encode(Size::Byte, &[0x8a], to as u8, from.into(), &[]);
    }

    pub(super) fn load_signed_word(&mut self, to: Gpr, from: Mem) {
        self.encode(Size::Qword, &[0x0f, 0xbf], to as u8, from.into(), &[]);
    }

    pub(super) fn load_signed_dword(&mut self, to: Gpr, from: Mem) {
        self.encode(Size::Qword, &[0x63], to as u8, from.into(), &[]);
    }

    pub(super) fn test(&mut self, size: Size, operand: impl Into<Operand>, mask: u32) {
        let opcode = 0xf6 | u8::from(size != Size::Byte);
        self.encode(
            size,
            &[opcode],
            0,
            operand.into(),
            &mask.to_le_bytes()[..immediate_length(size)],
        );
    }

    pub(super) fn store(&mut self, size: Size, to: Mem, from: Gpr) {
        self.encode_pair(size, 0x88, from, to.into());
    }

    pub(super) fn mov(&mut self, to: Gpr, from: impl Into<Operand>) {
        self.load(Size::Qword, to, from);
    }

    pub(super) fn save(&mut self, to: Mem, from: Gpr) {
        self.store(Size::Qword, to, from);
    }

    /// Leaves the flags alone.
    pub(super) fn constant(&mut self, to: Gpr, value: u64) {
        let wide = u32::try_from(value).is_err();
        if wide || to as u8 >= 8 {
            self.bytes.push(0x40 | u8::from(wide) << 3 | to as u8 >> 3);
        }
        self.bytes.push(0xb8 | to as u8 & 7);
        self.raw(&value.to_le_bytes()[..if wide { 8 } else { 4 }]);
    }

    pub(super) fn store_constant(&mut self, size: Size, to: Mem, value: i32) {
        self.encode(
            size,
            &[0xc6 | u8::from(size != Size::Byte)],
            0,
            to.into(),
            &value.to_le_bytes()[..immediate_length(size)],
        );
    }

    pub(super) fn lea(&mut self, size: Size, to: Gpr, address: Mem) {
        self.encode(size, &[0x8d], to as u8, address.into(), &[]);
    }

    pub(super) fn alu(&mut self, operation: Alu, size: Size, to: Gpr, from: impl Into<Operand>) {
        self.encode_pair(size, (operation as u8) << 3 | 2, to, from.into());
    }

    pub(super) fn alu_memory(&mut self, operation: Alu, size: Size, to: Mem, from: Gpr) {
        self.encode_pair(size, (operation as u8) << 3, from, to.into());
    }

    pub(super) fn alu_constant(
        &mut self,
        operation: Alu,
        size: Size,
        to: impl Into<Operand>,
        value: i32,
    ) {
        let (opcode, length) = match size {
            Size::Byte => (0x80, 1),
            _ if i8::try_from(value).is_ok() => (0x83, 1),
            _ => (0x81, immediate_length(size)),
        };
        self.encode(size, &[opcode], operation as u8, to.into(), &value.to_le_bytes()[..length]);
    }

    pub(super) fn increment(&mut self, size: Size, counter: Mem) {
        self.encode(size, &[0xfe | u8::from(size != Size::Byte)], 0, counter.into(), &[]);
    }

    /// Leaves the flags alone.
    pub(super) fn not(&mut self, register: Gpr) {
        self.encode(Size::Qword, &[0xf7], 2, register.into(), &[]);
    }

    pub(super) fn shift(&mut self, direction: Shift, size: Size, register: Gpr, bits: u32) {
        self.encode(
            size,
            &[0xc0 | u8::from(size != Size::Byte)],
            direction as u8,
            register.into(),
            &[bits as u8],
        );
    }

    /// `rorx`, which needs BMI2.
    pub(super) fn rotate_right(&mut self, to: Gpr, from: Gpr, bits: u32) {
        let (to, from) = (to as u8, from as u8);
        let extensions = !((to >> 3) << 7 | (from >> 3) << 5) & 0xe0;
        self.raw(&[0xc4, extensions | 3, 0xfb, 0xf0, 0xc0 | (to & 7) << 3 | from & 7, bits as u8]);
    }

    pub(super) fn multiply(&mut self, size: Size, to: Gpr, by: impl Into<Operand>) {
        self.encode(size, &[0x0f, 0xaf], to as u8, by.into(), &[]);
    }

    /// On 32 bits.
    pub(super) fn multiply_constant(&mut self, to: Gpr, from: Gpr, by: u32) {
        self.encode(Size::Dword, &[0x69], to as u8, from.into(), &by.to_le_bytes());
    }

    pub(super) fn move_if(
        &mut self,
        condition: Condition,
        size: Size,
        to: Gpr,
        from: impl Into<Operand>,
    ) {
        self.encode(size, &[0x0f, 0x40 | condition.0], to as u8, from.into(), &[]);
    }

    /// Puts the arithmetic flags in `ax`: `lahf`, `seto al`.
    pub(super) fn flags_to_ax(&mut self) {
        self.raw(&[0x9f, 0x0f, 0x90, 0xc0]);
    }

    /// `add al, 127`, which overflows if `al` is 1, then `sahf`.
    pub(super) fn flags_from_ax(&mut self) {
        self.raw(&[0x04, 0x7f, 0x9e]);
    }

    pub(super) fn jump(&mut self, target: CodeAddr) -> Branch {
        self.branch(&[0xe9], target)
    }

    pub(super) fn jump_if(&mut self, condition: Condition, target: CodeAddr) -> Branch {
        self.branch(&[0x0f, 0x80 | condition.0], target)
    }

    /// A call to be [pointed](Self::point) at its target later.
    #[must_use]
    pub(super) fn call(&mut self) -> Branch {
        self.branch(&[0xe8], self.origin)
    }

    pub(super) fn call_to(&mut self, target: CodeAddr) {
        self.branch(&[0xe8], target);
    }

    /// A jump to be [bound](Self::bind) later.
    #[must_use]
    pub(super) fn skip_if(&mut self, condition: Condition) -> Branch {
        self.jump_if(condition, self.origin)
    }

    #[must_use]
    pub(super) fn skip(&mut self) -> Branch {
        self.jump(self.origin)
    }

    /// A jump to be bound later, which is made unless `short_branch` is taken. That is an
    /// instruction which ends in an 8-bit displacement.
    #[must_use]
    pub(super) fn skip_unless(&mut self, short_branch: &[u8]) -> Branch {
        self.raw(short_branch);
        let end = self.bytes.len();
        let jump = self.skip();
        self.bytes[end - 1] = (self.bytes.len() - end) as u8;
        jump
    }

    pub(super) fn bind(&mut self, branch: Branch) {
        self.point(branch, self.here());
    }

    pub(super) fn point(&mut self, branch: Branch, target: CodeAddr) {
        self.patch(branch.0, branch.displacement_to(target));
    }

    pub(super) fn patch(&mut self, at: CodeAddr, bytes: [u8; 4]) {
        self.bytes[(at.0 - self.origin.0) as usize..][..4].copy_from_slice(&bytes);
    }

    pub(super) fn jump_through(&mut self, target: impl Into<Operand>) {
        self.encode(Size::Dword, &[0xff], 4, target.into(), &[]);
    }

    pub(super) fn call_through(&mut self, target: Mem) {
        self.encode(Size::Dword, &[0xff], 2, target.into(), &[]);
    }

    pub(super) fn ret(&mut self) {
        self.bytes.push(0xc3);
    }

    /// Also takes `bytes` of arguments off the stack.
    pub(super) fn ret_popping(&mut self, bytes: u8) {
        self.raw(&[0xc2, bytes, 0]);
    }

    pub(super) fn undefined(&mut self) {
        self.raw(&[0x0f, 0x0b]);
    }

    pub(super) fn system(&mut self, instruction: System, operand: impl Into<Operand>) {
        let (prefix, size, opcode, extension): (&[u8], _, &[u8], _) = match instruction {
            System::Push => (&[], Size::Dword, &[0xff], 6),
            System::Pop => (&[], Size::Dword, &[0x8f], 0),
            System::LoadMxcsr => (&[], Size::Dword, &[0x0f, 0xae], 2),
            System::Xsave => (&[], Size::Qword, &[0x0f, 0xae], 4),
            System::Xrstor => (&[], Size::Qword, &[0x0f, 0xae], 5),
            System::WriteFsBase => (&[0xf3], Size::Qword, &[0x0f, 0xae], 2),
            System::WriteGsBase => (&[0xf3], Size::Qword, &[0x0f, 0xae], 3),
        };
        self.raw(prefix);
        self.encode(size, opcode, extension, operand.into(), &[]);
    }

    pub(super) fn push(&mut self, register: Gpr) {
        self.stack_operation(0x50, register);
    }

    /// Only the low half of the word is the value's.
    pub(super) fn push_constant(&mut self, value: u32) {
        let [a, b, c, d] = value.to_le_bytes();
        self.raw(&[0x68, a, b, c, d]);
    }

    pub(super) fn pop(&mut self, register: Gpr) {
        self.stack_operation(0x58, register);
    }

    fn stack_operation(&mut self, opcode: u8, register: Gpr) {
        if register as u8 >= 8 {
            self.bytes.push(0x41);
        }
        self.bytes.push(opcode | register as u8 & 7);
    }

    pub(super) fn push_flags(&mut self) {
        self.bytes.push(0x9c);
    }

    pub(super) fn pop_flags(&mut self) {
        self.bytes.push(0x9d);
    }

    pub(super) fn syscall(&mut self) {
        self.raw(&[0x0f, 0x05]);
    }

    pub(super) fn zero_upper_vectors(&mut self) {
        self.raw(&[0xc5, 0xf8, 0x77]);
    }

    fn branch(&mut self, opcode: &[u8], target: CodeAddr) -> Branch {
        self.raw(opcode);
        let branch = Branch(self.here());
        self.raw(&branch.displacement_to(target));
        branch
    }

    /// For a register and an operand of one size, given the opcode for bytes.
    #[inline(always)]
    fn encode_pair(&mut self, size: Size, opcode: u8, register: Gpr, operand: Operand) {
        let field = register as u8 | if needs_rex(size, register) { FORCE_REX } else { 0 };
        self.encode(size, &[opcode | u8::from(size != Size::Byte)], field, operand, &[]);
    }

    /// Builds the instruction in a fixed buffer, because this is most of the translator's time.
    #[inline(always)]
    fn encode(
        &mut self,
        size: Size,
        opcode: &[u8],
        register: u8,
        operand: Operand,
        immediate: &[u8],
    ) {
        let mut out = Encoding::default();
        let (base, index) = match operand {
            Operand::Register(base) => (base as u8, 0),
            Operand::Memory(memory) => {
                out.push_if(memory.in_gs, 0x65);
                let base = if let Base::Register(base) = memory.base { base as u8 } else { 0 };
                (base, memory.index.map_or(0, |(index, _)| index as u8))
            }
        };
        out.push_if(size == Size::Word, 0x66);
        let extensions = u8::from(size == Size::Qword) << 3
            | (register >> 3 & 1) << 2
            | (index >> 3) << 1
            | base >> 3;
        let is_forced = register & FORCE_REX != 0
            || matches!(operand, Operand::Register(register) if needs_rex(size, register));
        out.push_if(extensions != 0 || is_forced, 0x40 | extensions);
        out.extend(opcode);
        let register = (register & 7) << 3;
        match operand {
            Operand::Register(_) => out.extend(&[0xc0 | register | base & 7]),
            Operand::Memory(Mem { base: Base::Arena, displacement, .. }) => {
                let end = self.here().0 + (out.length + 5 + immediate.len()) as u32;
                out.extend(&[register | 5]);
                out.extend(&displacement.wrapping_sub(end as i32).to_le_bytes());
            }
            Operand::Memory(memory) => out.memory(register, memory),
        }
        out.extend(immediate);
        let length = self.bytes.len() + out.length;
        self.bytes.extend_from_slice(&out.bytes);
        self.bytes.truncate(length);
    }
}

/// Instructions with one operand that only the entry and exit routines need.
#[derive(Clone, Copy, Debug)]
pub(super) enum System {
    Push,
    Pop,
    LoadMxcsr,
    Xsave,
    Xrstor,
    WriteFsBase,
    WriteGsBase,
}

#[derive(Default)]
struct Encoding {
    bytes: [u8; 16],
    length: usize,
}

impl Encoding {
    #[inline(always)]
    fn push_if(&mut self, wanted: bool, byte: u8) {
        self.bytes[self.length] = byte;
        self.length += usize::from(wanted);
    }

    #[inline(always)]
    fn extend(&mut self, bytes: &[u8]) {
        self.bytes[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    #[inline(always)]
    fn memory(&mut self, register: u8, memory: Mem) {
        const NO_INDEX: u8 = 4 << 3;
        let index = memory
            .index
            .map_or(NO_INDEX, |(index, scale)| (scale.ilog2() as u8) << 6 | (index as u8 & 7) << 3);
        let Base::Register(base) = memory.base else {
            self.extend(&[register | 4, index | 5]);
            return self.extend(&memory.displacement.to_le_bytes());
        };
        let base = base as u8 & 7;
        let mode = match memory.displacement {
            0 if base != 5 => 0x00,
            -128..=127 => 0x40,
            _ => 0x80,
        };
        if memory.index.is_some() || base == 4 {
            self.extend(&[mode | register | 4, index | base]);
        } else {
            self.extend(&[mode | register | base]);
        }
        match mode {
            0x40 => self.extend(&[memory.displacement as u8]),
            0x80 => self.extend(&memory.displacement.to_le_bytes()),
            _ => {}
        }
    }
}

/// In an instruction's register field: it needs a REX prefix even if no bit of that is set.
const FORCE_REX: u8 = 0x10;

/// Without the prefix, the numbers of spl, bpl, sil and dil mean ah, ch, dh and bh.
fn needs_rex(size: Size, register: Gpr) -> bool {
    size == Size::Byte && register as u8 >= Gpr::Rsp as u8
}

fn immediate_length(size: Size) -> usize {
    match size {
        Size::Byte => 1,
        Size::Word => 2,
        Size::Dword | Size::Qword => 4,
    }
}
