//! The class of each x86 mnemonic, by its name.

use emul_cachesim::Class::{self, *};
use iced_x86::Mnemonic;

/// How a mnemonic is priced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Needs no unit of its own: a no-op, a copy, or a plain load or store.
    Free,
    Of(Class),
    Unknown,
}

use Kind::{Free, Of};

/// The first match wins. A `*` stands for any ending, and a leading `v` is tried with and without.
/// What depends on the operands is settled in `lowering`.
const RULES: &[(Kind, &str)] = &[
    (Free, "nop reservednop endbr* prefetch* vzeroupper wait fnop emms rdssp* incssp* push pop"),
    (Free, "mov movbe movap* movup* movdq* movnt* movss movsd movd movq lddqu kmov*"),
    (Free, "fld fld1 fldz fst fstp fxch ffree*"),
    (Of(Alu), "add sub and or xor not neg inc dec cmp test lea andn bls* bzhi bextr bswap"),
    (Of(Alu), "movzx movsx movsxd cbw cwd cwde cdq cdqe cqo xchg xadd cmpxchg* leave xlatb"),
    (Of(Alu), "clc stc cmc lahf sahf"),
    (Of(Shift), "shl shr sal sar rol ror shlx shrx sarx rorx bt btc btr bts"),
    (Of(DoubleShift), "shld shrd rcl rcr movsb movsw movsq stos* lods* scas* cmpsb cmpsw cmpsq"),
    (Of(Select), "cmov* set*"),
    (Of(Carry), "adc sbb adcx adox"),
    (Of(Multiply), "imul"),
    (Of(MultiplyWide), "mul mulx"),
    (Of(Divide64), "div idiv"),
    (Of(BitCount), "popcnt lzcnt tzcnt"),
    (Of(BitScan), "bsf bsr"),
    (Of(BitDeposit), "pdep pext"),
    (Of(Crc), "crc32"),
    (Of(Branch), "j* loop*"),
    (Of(Call), "call ret"),
    (Of(StringCompare), "pcmpestr* pcmpistr*"),
    (Of(Blend), "blendv* pblendvb"),
    (Of(VectorAlu), "padd* psub* pand* por* pxor* pcmp* pmin* pmax* pabs* pavg* psign* pternlog*"),
    (Of(VectorAlu), "andp* andnp* orp* xorp* blend* pblend* ptestm* ptestnm* popcnt* plzcnt*"),
    (Of(VectorAlu), "kand* kor* kxor* kxnor* knot* kadd* kshift* kunpck* ktest* fabs fchs fcmov*"),
    (Of(VectorShift), "psll* psrl* psra* prol* pror* pshld* pshrd*"),
    (Of(VectorMultiply32), "pmulld pmullq"),
    (Of(VectorMultiply), "pmul* pmadd* psadbw pdp* gf2p8* phminposuw"),
    (Of(FromVector), "pmovmskb movmskp* pextr* extractps ptest testp*"),
    (Of(ToVector), "pinsr*"),
    (Of(Shuffle), "pshuf* shufp* punpck* unpck* pack* palignr permil* insertps pmovzx* pmovsx*"),
    (Of(Shuffle), "movlp* movhp* movhlps movlhps movddup movshdup movsldup broadcast* pbroadcast*"),
    (Of(Permute), "perm2* insert* extract* shuff* shufi* align*"),
    (Of(PermuteElements), "perm* pmov* compress* pcompress* expand* pexpand*"),
    (Of(Horizontal), "hadd* hsub* phadd* phsub* dpp* mpsadbw"),
    (Of(Aes), "aes*"),
    (Of(Sha), "sha1* sha256*"),
    (Of(CarrylessMultiply), "pclmul*"),
    (Of(FloatAdd), "adds* addp* subs* subp*"),
    (Of(FloatMultiply), "muls* mulp* rcp* rsqrt* scalef*"),
    (Of(FloatMultiplyAdd), "fmadd* fmsub* fnmadd* fnmsub*"),
    (Of(FloatSelect), "min* max* cmpp* cmpss cmpsd"),
    (Of(FloatCompare), "comis* ucomis* fcom* fucom* ftst fxam"),
    (Of(IntToFloat), "cvtsi2* cvtusi2* fild"),
    (Of(FloatToInt), "cvtsd2si cvtss2si cvttsd2* cvttss2* fist*"),
    (Of(FloatConvert), "cvt* round* rndscale* getexp* getmant*"),
    (Of(FloatDivide32), "divss divps"),
    (Of(FloatDivide64), "divsd divpd"),
    (Of(SquareRoot32), "sqrtss sqrtps"),
    (Of(SquareRoot64), "sqrtsd sqrtpd fsqrt"),
    (Of(Extended), "fadd* fsub* fmul* fiadd fisub* fimul frndint fldl* fldpi"),
    (Of(ExtendedDivide), "fdiv* fidiv* fscale fxtract fprem*"),
    (Of(Gather), "gather* pgather* scatter* pscatter*"),
    (Of(MaskedStore), "maskmov* pmaskmov*"),
    (Of(Transcendental), "fsin* fcos fptan fpatan f2xm1 fyl2x*"),
    (Of(Fence), "mfence lfence clflush* clwb serialize"),
    (Of(Pause), "pause"),
    (Of(Timestamp), "rdtsc* rdpid xgetbv rdpkru wrpkru rdfsbase rdgsbase wrfsbase wrgsbase"),
    (Of(ReadControl), "stmxcsr fnstcw fnstsw"),
    (Of(Control), "ldmxcsr fldcw fnclex pushf* popf* cld std sfence vzeroall"),
    (Of(SaveState), "xsave* xrstor* fxsave* fxrstor* fnstenv fldenv fnsave frstor fninit"),
    (Of(SystemCall), "syscall int int3 cpuid rdrand rdseed"),
];

/// Matches each mnemonic against the rules when it is first met.
pub(super) struct Classes {
    known: Vec<Option<Kind>>,
}

impl Classes {
    pub(super) fn new() -> Self {
        Self { known: vec![None; Mnemonic::values().len()] }
    }

    pub(super) fn kind(&mut self, mnemonic: Mnemonic) -> Kind {
        *self.known[mnemonic as usize].get_or_insert_with(|| kind_by_name(mnemonic))
    }
}

fn kind_by_name(mnemonic: Mnemonic) -> Kind {
    let name = format!("{mnemonic:?}").to_ascii_lowercase();
    let bare = name.strip_prefix('v').unwrap_or(&name);
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => bare.starts_with(prefix),
        None => bare == pattern || name == pattern,
    };
    let rule = RULES.iter().find(|(_, patterns)| patterns.split_ascii_whitespace().any(matches));
    rule.map_or(Kind::Unknown, |&(kind, _)| kind)
}
