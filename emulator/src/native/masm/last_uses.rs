//! What stands in for a probe while the caches are skipped. `meter/sampling/last_uses.rs` has the table.

use super::Masm;
use crate::native::accesses::DataAccess;
use crate::native::asm::{Alu, Mem, Shift, Size};
use crate::native::header::{T0, T1, slot};

impl Masm<'_> {
    pub(super) fn note_use(&mut self, access: &DataAccess, line_bits: u32) {
        self.load_address(access);
        let hot = &mut self.code.hot;
        hot.load(Size::Dword, T1, T0);
        hot.shift(Shift::Right, Size::Dword, T1, line_bits);
        hot.alu(Alu::Add, Size::Qword, T0, slot!(epoch));
        hot.save(Mem::table(0).indexed(T1, 8), T0);
    }
}
