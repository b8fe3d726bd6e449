//! Every encoding, with random operands, against iced's decoder.

use fastrand::Rng;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::*;

const ROUNDS: u64 = 2000;
const SIZES: [Size; 4] = [Size::Byte, Size::Word, Size::Dword, Size::Qword];

/// An operand as a decoder sees it.
#[derive(Debug, PartialEq)]
enum Seen {
    Register(Register),
    Memory { in_gs: bool, base: Register, index: Register, scale: u32, offset: u64, bytes: usize },
    Constant(u64),
    Target(u64),
}

fn bytes(size: Size) -> usize {
    1 << size as usize
}

fn name(register: Gpr, size: Size) -> Register {
    let is_it = |it: &Register| {
        it.is_gpr()
            && (it.full_register().number(), it.size()) == (register as usize, bytes(size))
            && !(Register::AH..=Register::BH).contains(it)
    };
    Register::values().find(is_it).unwrap()
}

/// With `None`, memory is not accessed.
fn expect(operand: impl Into<Operand>, size: impl Into<Option<Size>>) -> Seen {
    let size = size.into();
    match operand.into() {
        Operand::Register(register) => Seen::Register(name(register, size.unwrap())),
        Operand::Memory(Mem { base, index, displacement, in_gs }) => Seen::Memory {
            in_gs,
            base: match base {
                Base::None => Register::None,
                Base::Register(base) => name(base, Size::Qword),
                Base::Arena => Register::RIP,
            },
            index: index.map_or(Register::None, |(index, _)| name(index, Size::Qword)),
            scale: index.map_or(1, |(_, scale)| scale.into()),
            offset: i64::from(displacement) as u64,
            bytes: size.map_or(0, bytes),
        },
    }
}

fn constant(value: impl Into<i64>, size: Size) -> Seen {
    Seen::Constant(value.into() as u64 & u64::MAX >> (64 - 8 * bytes(size)))
}

fn seen(instruction: &Instruction, operand: u32) -> Seen {
    match instruction.op_kind(operand) {
        OpKind::Register => Seen::Register(instruction.op_register(operand)),
        OpKind::NearBranch64 => Seen::Target(instruction.near_branch64()),
        OpKind::Memory => Seen::Memory {
            in_gs: instruction.segment_prefix() == Register::GS,
            base: instruction.memory_base(),
            index: instruction.memory_index(),
            scale: instruction.memory_index_scale(),
            offset: instruction.memory_displacement64(),
            bytes: instruction.memory_size().size(),
        },
        kind => Seen::Constant(match kind {
            OpKind::Immediate8to16 => instruction.immediate(operand) & 0xffff,
            OpKind::Immediate8to32 => instruction.immediate(operand) & 0xffff_ffff,
            _ => instruction.immediate(operand),
        }),
    }
}

fn decode(asm: &Asm) -> Vec<Instruction> {
    Decoder::with_ip(64, asm.bytes(), asm.origin().0.into(), DecoderOptions::NONE).iter().collect()
}

struct Random(Rng);

impl Random {
    fn of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// Often at the edge of a shorter encoding.
    fn number(&mut self) -> i32 {
        let any = self.0.i32(..) >> self.0.u32(..32);
        self.of(&[0, 1, -1, 127, 128, -128, -129, i32::MAX, i32::MIN, any, any, any, any])
    }

    fn memory(&mut self) -> Mem {
        let (base, index, number) = (self.of(&Gpr::ALL), self.of(&Gpr::ALL), self.number());
        let memory = match self.0.u8(..5) {
            0 => return Mem::arena(number >> 1),
            1 => Mem::absolute(number),
            2 => Mem::table(number as u32),
            3 => Mem::table_at(base, number),
            _ => Mem::at(base, number),
        };
        match index != Gpr::Rsp && self.0.bool() {
            true => memory.indexed(index, self.of(&[1, 2, 4, 8])),
            false => memory,
        }
    }

    fn operand(&mut self) -> Operand {
        if self.0.bool() { self.memory().into() } else { self.of(&Gpr::ALL).into() }
    }
}

#[test]
fn a_decoder_reads_what_was_asked_for() {
    use Mnemonic::*;
    use Size::{Byte, Dword, Qword, Word};
    for seed in 0..ROUNDS {
        let mut random = Random(Rng::with_seed(seed));
        let (size, wide) = (random.of(&SIZES), random.of(&[Dword, Qword]));
        let (first, second) = (random.of(&Gpr::ALL), random.of(&Gpr::ALL));
        let (memory, operand, number) = (random.memory(), random.operand(), random.number());
        let (origin, target) = (random.0.u32(..1 << 29), CodeAddr(random.0.u32(..1 << 29)));
        let check = |emit: &dyn Fn(&mut Asm), mnemonic, operands: &[Seen]| {
            let mut asm = Asm::new(CodeAddr(origin));
            emit(&mut asm);
            let [found] = decode(&asm)[..] else { panic!("seed {seed}: {:x?}", asm.bytes()) };
            let seen: Vec<_> = (0..found.op_count()).map(|index| seen(&found, index)).collect();
            assert_eq!((found.mnemonic(), &seen[..]), (mnemonic, operands), "seed {seed}");
        };

        let (loaded, load) = if matches!(size, Byte | Word) { (Dword, Movzx) } else { (size, Mov) };
        check(
            &|it| it.load(size, first, operand),
            load,
            &[expect(first, loaded), expect(operand, size)],
        );
        check(
            &|it| it.load_signed_word(first, memory),
            Movsx,
            &[expect(first, Qword), expect(memory, Word)],
        );
        check(
            &|it| it.store(size, memory, first),
            Mov,
            &[expect(memory, size), expect(first, size)],
        );
        check(
            &|it| it.store_constant(size, memory, number),
            Mov,
            &[expect(memory, size), constant(number, size)],
        );
        check(
            &|it| it.test(size, operand, number as u32),
            Test,
            &[expect(operand, size), constant(number, size)],
        );
        check(&|it| it.lea(wide, first, memory), Lea, &[expect(first, wide), expect(memory, None)]);
        check(&|it| it.increment(size, memory), Inc, &[expect(memory, size)]);
        check(&|it| it.not(first), Not, &[expect(first, Qword)]);
        check(
            &|it| it.multiply(wide, first, operand),
            Imul,
            &[expect(first, wide), expect(operand, wide)],
        );
        let product = [expect(first, Dword), expect(second, Dword), constant(number, Dword)];
        check(&|it| it.multiply_constant(first, second, number as u32), Imul, &product);

        let value = random.0.u64(..) >> random.of(&[0, 31, 32, 50]);
        let filled = expect(first, if value >> 32 == 0 { Dword } else { Qword });
        check(&|it| it.constant(first, value), Mov, &[filled, Seen::Constant(value)]);

        let (alu, mnemonic) = random.of(&[
            (Alu::Add, Add),
            (Alu::Or, Or),
            (Alu::And, And),
            (Alu::Sub, Sub),
            (Alu::Xor, Xor),
            (Alu::Cmp, Cmp),
        ]);
        check(
            &|it| it.alu(alu, size, first, operand),
            mnemonic,
            &[expect(first, size), expect(operand, size)],
        );
        check(
            &|it| it.alu_memory(alu, size, memory, first),
            mnemonic,
            &[expect(memory, size), expect(first, size)],
        );
        check(
            &|it| it.alu_constant(alu, size, operand, number),
            mnemonic,
            &[expect(operand, size), constant(number, size)],
        );

        let (bits, (shift, mnemonic)) =
            (random.0.u32(..64), random.of(&[(Shift::Left, Shl), (Shift::Right, Shr)]));
        check(
            &|it| it.shift(shift, size, first, bits),
            mnemonic,
            &[expect(first, size), constant(bits, Byte)],
        );
        let rotation = [expect(first, Qword), expect(second, Qword), constant(bits, Byte)];
        check(&|it| it.rotate_right(first, second, bits), Rorx, &rotation);

        let (condition, jump, conditional_move) = random.of(&[
            (Condition::BELOW, Jb, Cmovb),
            (Condition::NOT_BELOW, Jae, Cmovae),
            (Condition::EQUAL, Je, Cmove),
            (Condition::NOT_EQUAL, Jne, Cmovne),
            (Condition::ABOVE, Ja, Cmova),
            (Condition::ABOVE.inverse(), Jbe, Cmovbe),
        ]);
        let moved = [expect(first, wide), expect(operand, wide)];
        check(&|it| it.move_if(condition, wide, first, operand), conditional_move, &moved);
        let there = [Seen::Target(target.0.into())];
        check(&|it| _ = it.jump_if(condition, target), jump, &there);
        check(&|it| _ = it.jump(target), Jmp, &there);
        let call = |asm: &mut Asm| {
            let branch = asm.call();
            asm.point(branch, target);
        };
        check(&call, Call, &there);
        check(&|it| it.jump_through(operand), Jmp, &[expect(operand, Qword)]);
        check(&|it| it.call_through(memory), Call, &[expect(memory, Qword)]);
        let pushed = [constant(target.0 >> 1, Qword)];
        check(&|it| it.push_constant(target.0 >> 1), Push, &pushed);
        check(&|it| it.ret_popping(16), Ret, &[constant(16, Word)]);

        let (system, mnemonic, operand, size) = random.of(&[
            (System::Push, Push, operand, Some(Qword)),
            (System::Pop, Pop, operand, Some(Qword)),
            (System::LoadMxcsr, Ldmxcsr, memory.into(), Some(Dword)),
            (System::Xsave, Xsave64, memory.into(), None),
            (System::Xrstor, Xrstor64, memory.into(), None),
            (System::WriteFsBase, Wrfsbase, first.into(), Some(Qword)),
            (System::WriteGsBase, Wrgsbase, first.into(), Some(Qword)),
        ]);
        check(&|it| it.system(system, operand), mnemonic, &[expect(operand, size)]);
    }
}

#[test]
fn the_fixed_sequences_are_what_their_names_say() {
    use Mnemonic::*;
    let mut asm = Asm::new(CodeAddr(0));
    asm.flags_to_ax();
    asm.flags_from_ax();
    asm.push_flags();
    asm.pop_flags();
    asm.zero_upper_vectors();
    asm.syscall();
    asm.undefined();
    asm.ret();
    let found: Vec<_> = decode(&asm).iter().map(Instruction::mnemonic).collect();
    assert_eq!(found, [Lahf, Seto, Add, Sahf, Pushfq, Popfq, Vzeroupper, Syscall, Ud2, Ret]);
}

#[test]
fn a_short_branch_hops_over_the_jump_that_is_made_without_it() {
    let mut asm = Asm::new(CodeAddr(0x1000));
    let branch = asm.skip_unless(&[0x67, 0xe3, 0x80]);
    asm.point(branch, CodeAddr(0x40));
    let [short, jump] = decode(&asm)[..] else { panic!("{:x?}", asm.bytes()) };
    assert_eq!((short.mnemonic(), short.near_branch64()), (Mnemonic::Jecxz, jump.next_ip()));
    assert_eq!((jump.mnemonic(), jump.near_branch64()), (Mnemonic::Jmp, 0x40));
}
