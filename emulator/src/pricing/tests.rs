use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::*;

const ORIGIN: u64 = 0x40_0000;

const ADD_RAX_RCX: &[u8] = &[0x48, 0x01, 0xc8];
const IMUL_RAX_RCX: &[u8] = &[0x48, 0x0f, 0xaf, 0xc1];
const IMUL_RAX_RCX_5: &[u8] = &[0x48, 0x6b, 0xc1, 0x05];
const ADD_RCX_RAX: &[u8] = &[0x48, 0x01, 0xc1];
const IMUL_RDX_RCX: &[u8] = &[0x48, 0x0f, 0xaf, 0xd1];
const XOR_EAX_EAX: &[u8] = &[0x31, 0xc0];
const XOR_EDX_EDX: &[u8] = &[0x31, 0xd2];
const DIV_RCX: &[u8] = &[0x48, 0xf7, 0xf1];
const LOAD_RAX_AT_RAX: &[u8] = &[0x48, 0x8b, 0x00];
const LOAD_RAX_AT_RSI: &[u8] = &[0x48, 0x8b, 0x06];
const ADD_RSI_8: &[u8] = &[0x48, 0x83, 0xc6, 0x08];
const ADDSD_XMM0_AT_RSI: &[u8] = &[0xf2, 0x0f, 0x58, 0x06];
const LOAD_XMM0_AT_RDI: &[u8] = &[0xf2, 0x0f, 0x10, 0x07];
const STORE_XMM0_AT_RDI: &[u8] = &[0xf2, 0x0f, 0x11, 0x07];
const ADD_RDI_8: &[u8] = &[0x48, 0x83, 0xc7, 0x08];
const JS_NEXT: &[u8] = &[0x78, 0x00];
const CLZERO: &[u8] = &[0x0f, 0x01, 0xfc];
const STORE_ECX_AT_RDI: &[u8] = &[0x89, 0x0f];
const LOAD_ECX_AT_RDI: &[u8] = &[0x8b, 0x0f];
const LOAD_RAX_AT_RDI: &[u8] = &[0x48, 0x8b, 0x07];
const STORE_XMM0_AFTER_RDI: &[u8] = &[0xf2, 0x0f, 0x11, 0x47, 0x08];
const MOV_RDI_RBX: &[u8] = &[0x48, 0x89, 0xdf];
const PREFETCH_AT_RDI: &[u8] = &[0x0f, 0x18, 0x0f];
const RET: &[u8] = &[0xc3];
const NOP: &[u8] = &[0x90];

/// `body`, closed into a loop by `dec r8; jnz`.
fn looping(body: &[&[u8]]) -> Vec<u8> {
    let mut bytes = body.concat();
    bytes.extend([0x49, 0xff, 0xc8, 0x75, (bytes.len() as u8 + 5).wrapping_neg()]);
    bytes
}

/// Prices each block of `bytes` from `start` on.
fn block_prices(bytes: &[u8], start: usize) -> Vec<(Vec<Price>, BlockPrice)> {
    let code = |address: u64, buffer: &mut [u8]| {
        let rest = bytes.get(address.wrapping_sub(ORIGIN) as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    };
    let decoder =
        Decoder::with_ip(64, &bytes[start..], ORIGIN + start as u64, DecoderOptions::NONE);
    let (instructions, mut pricer) = (Vec::from_iter(decoder), Pricer::new(&Machine::default()));
    let blocks = instructions.split_inclusive(|it| it.flow_control() != FlowControl::Next);
    let price = |block| {
        let mut prices = Vec::new();
        let whole = pricer.price(block, &code, &mut prices);
        (prices, whole)
    };
    blocks.map(price).collect()
}

fn prices(bytes: &[u8]) -> Vec<Price> {
    block_prices(bytes, 0).into_iter().flat_map(|block| block.0).collect()
}

fn loop_prices(body: &[&[u8]]) -> Vec<Price> {
    prices(&looping(body))
}

/// Once the loop is under way.
fn cycles(prices: &[Price]) -> f64 {
    f64::from(prices.iter().map(|price| price.cycles + price.stall).sum::<u32>()) / 100.0
}

fn round_cycles(body: &[&[u8]]) -> f64 {
    cycles(&loop_prices(body))
}

#[test]
fn a_round_takes_as_long_as_its_tightest_limit() {
    let cases: [(&str, &[&[u8]], u32); 9] = [
        ("a taken branch", &[], 1),
        ("dependent adds", &[ADD_RAX_RCX; 8], 8),
        ("one chain of multiplies", &[IMUL_RAX_RCX, IMUL_RAX_RCX], 6),
        ("two chains overlap", &[IMUL_RAX_RCX, IMUL_RDX_RCX], 3),
        ("zeroing breaks a chain", &[XOR_EAX_EAX, IMUL_RAX_RCX, IMUL_RAX_RCX], 2),
        ("a long way round beside a short one", &[IMUL_RAX_RCX_5, ADD_RCX_RAX], 4),
        ("a pointer chase", &[LOAD_RAX_AT_RAX], 4),
        ("a sum waits for the add, not the load", &[ADDSD_XMM0_AT_RSI, ADD_RSI_8], 3),
        ("a chain through two blocks", &[IMUL_RAX_RCX, JS_NEXT, IMUL_RAX_RCX], 6),
    ];
    for (name, body, cycles) in cases {
        assert!((round_cycles(body) - f64::from(cycles)).abs() < 0.05, "{name}");
    }
}

#[test]
fn a_chain_passes_through_memory_while_the_address_stays() {
    let sum_in_memory = [LOAD_XMM0_AT_RDI, ADDSD_XMM0_AT_RSI, STORE_XMM0_AT_RDI];
    assert_eq!(round_cycles(&sum_in_memory), 12.0);
    assert!(round_cycles(&[&sum_in_memory.concat(), ADD_RDI_8]) < 2.0);
    assert_eq!(round_cycles(&[MOV_RDI_RBX, &sum_in_memory.concat()]), 12.0, "a copied pointer");
    let prefix_sum = [LOAD_XMM0_AT_RDI, ADDSD_XMM0_AT_RSI, STORE_XMM0_AFTER_RDI, ADD_RDI_8];
    assert_eq!(round_cycles(&prefix_sum), 12.0, "the next round loads what this one stores");
}

#[test]
fn a_load_that_is_wider_than_the_store_before_it_stalls() {
    assert_eq!(round_cycles(&[STORE_ECX_AT_RDI, LOAD_ECX_AT_RDI]).round(), 1.0);
    assert_eq!(round_cycles(&[STORE_ECX_AT_RDI, LOAD_RAX_AT_RDI]).round(), 16.0);
}

#[test]
fn a_round_can_take_a_fraction_of_a_cycle() {
    // Eight issue slots of six a cycle, and a little for the branch.
    assert_eq!(round_cycles(&[NOP; 7]), 1.5);
}

#[test]
fn a_chain_through_a_function_is_charged_to_the_call() {
    let with_callee = |callee: &[&[u8]]| {
        cycles(&prices(&[&looping(&[&[0xe8, 5, 0, 0, 0]])[..], &callee.concat(), RET].concat()))
    };
    assert_eq!(with_callee(&[IMUL_RAX_RCX; 4]), 12.0);
    assert!(with_callee(&[IMUL_RAX_RCX_5; 4]) < 8.0);
}

#[test]
fn the_first_rounds_of_a_loop_overlap_the_last_loop_unless_its_chain_goes_on() {
    let inner = looping(&[IMUL_RAX_RCX, IMUL_RAX_RCX]);
    let rounds_ahead =
        |first: &[u8]| block_prices(&looping(&[first, &inner]), first.len())[0].1.rounds_ahead;
    assert_eq!([XOR_EAX_EAX, XOR_EDX_EDX].map(rounds_ahead), [Some(16), None]);
}

#[test]
fn a_loop_that_is_entered_in_its_middle_carries_its_chain_on() {
    let bytes = looping(&[&[0xeb, 4], &looping(&[IMUL_RAX_RCX, IMUL_RAX_RCX])]);
    let (prices, whole) = &block_prices(&bytes, 2)[0];
    assert_eq!((cycles(prices), whole.rounds_ahead), (6.0, None));
}

#[test]
fn any_bytes_can_be_priced() {
    let mut state = 1_u64;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 40) as usize
    };
    let pieces = [IMUL_RAX_RCX, LOAD_RAX_AT_RDI, STORE_ECX_AT_RDI, ADD_RDI_8, XOR_EAX_EAX, RET];
    for _ in 0..100 {
        let mut piece = || match (random() % 10, (random() % 32) as u8) {
            (6 | 7, offset) => vec![0x49, 0xff, 0xc8, 0x75, offset.wrapping_sub(24)],
            (8, offset) => vec![0xeb, offset.wrapping_sub(16)],
            (9, offset) => vec![0xe8, offset, 0, 0, 0],
            (index, _) => pieces[index].to_vec(),
        };
        let bytes = Vec::from_iter((0..100).flat_map(|_| piece()));
        assert!(cycles(&prices(&bytes)) > 0.0);
    }
}

#[test]
fn a_misprediction_costs_more_the_later_its_condition_is_known() {
    let penalty = |chain: &[&[u8]]| {
        block_prices(&[&chain.concat(), ADD_RCX_RAX, JS_NEXT].concat(), 0)[0].1.penalty
    };
    // Without a load, the condition is taken to come from one in the block before.
    let penalties = [0, 1, 2].map(|loads| penalty(&vec![LOAD_RAX_AT_RAX; loads]));
    assert_eq!(penalties, [2200, 2000, 2400].map(Some));
}

#[test]
fn a_signature_ignores_place_and_alignment() {
    let signature = |before: &[&[u8]], start| {
        block_prices(&[&before.concat(), ADD_RCX_RAX, JS_NEXT].concat(), start)[0].1.signature
    };
    assert_eq!(signature(&[NOP; 40], 33), signature(&[], 0));
    assert_ne!(signature(&[ADD_RSI_8], 0), signature(&[], 0));
}

#[test]
fn the_slow_instruction_gets_the_blame() {
    let prices = loop_prices(&[ADD_RSI_8, XOR_EDX_EDX, DIV_RCX, ADD_RDI_8]);
    assert_eq!(Vec::from_iter(prices.chunks(1).map(cycles)), [0.0, 0.0, 14.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_chase_is_told_from_a_scan() {
    let chase = loop_prices(&[LOAD_RAX_AT_RAX, IMUL_RDX_RCX, ADD_RAX_RCX]);
    let scan = loop_prices(&[LOAD_RAX_AT_RSI, IMUL_RDX_RCX, ADD_RSI_8]);
    assert!(format!("{:?}", chase[0].hint).contains("Chasing"));
    assert!(format!("{:?}", scan[0].hint).contains("Independent"));
    let prefetched = loop_prices(&[LOAD_RAX_AT_RSI, PREFETCH_AT_RDI, ADD_RSI_8]);
    assert!(format!("{:?}", prefetched[0].hint).contains("Prefetched"));
}

#[test]
fn an_unknown_instruction_is_marked() {
    let prices = loop_prices(&[CLZERO, ADD_RAX_RCX]);
    assert_eq!([prices[0].estimated, prices[1].estimated], [true, false]);
}

#[test]
fn a_block_copy_is_cheaper_than_a_scan() {
    let [rep_movsb, repne_scasb] = [[0xf3, 0xa4], [0xf2, 0xae]].map(|bytes| {
        let (prices, whole) = &block_prices(&bytes, 0)[0];
        (whole.start, prices[0].cycles)
    });
    assert_eq!([rep_movsb, repne_scasb], [(2500, 3), (2500, 300)]);
}

#[test]
fn counters_that_are_raised_in_turn_share_their_chain() {
    // `mov eax, r8d; and eax, mask; add [rdi + 4 * rax], ecx`
    let in_turn = |mask| round_cycles(&[&[0x44, 0x89, 0xc0, 0x83, 0xe0, mask, 0x01, 0x0c, 0x87]]);
    assert_eq!([1, 3].map(in_turn), [4.0, 2.0]);
    assert!(in_turn(127) < 1.5);
}

#[test]
fn a_scaled_index_adds_to_a_load() {
    const LOAD_RAX_AT_RDI_AND_8_RAX: &[u8] = &[0x48, 0x8b, 0x04, 0xc7];
    assert_eq!(round_cycles(&[LOAD_RAX_AT_RDI_AND_8_RAX]), 5.0);
}

#[test]
fn an_outer_round_has_no_chain_through_the_array_of_its_inner_loop() {
    let inner = looping(&[LOAD_XMM0_AT_RDI, ADDSD_XMM0_AT_RSI, STORE_XMM0_AT_RDI, ADD_RDI_8]);
    let entry = block_prices(&looping(&[MOV_RDI_RBX, &inner]), 0).remove(0).0;
    assert!(cycles(&entry) < 3.0, "{entry:?}");
}

#[test]
fn a_loop_knows_its_limit_and_its_stride() {
    use emul_cachesim::Stride;
    const ADD_RSI_64: &[u8] = &[0x48, 0x83, 0xc6, 0x40];
    const ADD_RSI_RCX: &[u8] = &[0x48, 0x01, 0xce];
    let cases: [(&[&[u8]], Cause, Stride); 4] = [
        (&[XOR_EDX_EDX, LOAD_RAX_AT_RSI, DIV_RCX, ADD_RSI_8], Cause::Divider, Stride::Unit),
        (&[ADDSD_XMM0_AT_RSI, ADD_RSI_64], Cause::FloatChain, Stride::Bytes(64)),
        (&[ADDSD_XMM0_AT_RSI, ADD_RSI_RCX], Cause::FloatChain, Stride::Fixed),
        (&[LOAD_RAX_AT_RAX], Cause::LoadChain, Stride::Indirect),
    ];
    for (body, cause, stride) in cases {
        let whole = block_prices(&looping(body), 0)[0].1;
        let shape = whole.shape.unwrap();
        let limit = whole.rounds_ahead.map_or(shape.limit, |_| whole.stall_cause);
        assert_eq!((limit, shape.stride), (cause, stride));
    }
}
