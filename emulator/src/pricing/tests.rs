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

/// The prices of `body`, closed into a loop by `dec r8; jnz`.
fn loop_prices(body: &[&[u8]]) -> Vec<Price> {
    let mut bytes = body.concat();
    bytes.extend([0x49, 0xff, 0xc8, 0x75, (bytes.len() as u8 + 5).wrapping_neg()]);
    let code = |address: u64, buffer: &mut [u8]| {
        let rest = bytes.get((address - ORIGIN) as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    };
    let instructions = Vec::from_iter(Decoder::with_ip(64, &bytes, ORIGIN, DecoderOptions::NONE));
    let mut pricer = Pricer::new(&Machine::default());
    let stretches = instructions.split_inclusive(|it| it.flow_control() != FlowControl::Next);
    let price = |stretch| {
        let mut prices = Vec::new();
        pricer.price(stretch, &code, &mut prices);
        prices
    };
    stretches.flat_map(price).collect()
}

fn round_cycles(body: &[&[u8]]) -> u16 {
    loop_prices(body).iter().map(|price| price.cycles).sum()
}

#[test]
fn a_round_takes_as_long_as_its_tightest_limit() {
    let cases: [(&str, &[&[u8]], u16); 9] = [
        ("a taken branch", &[], 1),
        ("dependent adds", &[ADD_RAX_RCX; 8], 8),
        ("one chain of multiplies", &[IMUL_RAX_RCX, IMUL_RAX_RCX], 6),
        ("two chains overlap", &[IMUL_RAX_RCX, IMUL_RDX_RCX], 3),
        ("zeroing breaks a chain", &[XOR_EAX_EAX, IMUL_RAX_RCX, IMUL_RAX_RCX], 2),
        ("a long way round beside a short one", &[IMUL_RAX_RCX_5, ADD_RCX_RAX], 4),
        ("a pointer chase", &[LOAD_RAX_AT_RAX], 4),
        ("a sum waits for the add, not the load", &[ADDSD_XMM0_AT_RSI, ADD_RSI_8], 3),
        ("a chain through two stretches", &[IMUL_RAX_RCX, JS_NEXT, IMUL_RAX_RCX], 6),
    ];
    for (name, body, cycles) in cases {
        assert_eq!(round_cycles(body), cycles, "{name}");
    }
}

#[test]
fn a_chain_passes_through_memory_while_the_address_stays() {
    let sum_in_memory = [LOAD_XMM0_AT_RDI, ADDSD_XMM0_AT_RSI, STORE_XMM0_AT_RDI];
    assert_eq!(round_cycles(&sum_in_memory), 12);
    assert_eq!(round_cycles(&[&sum_in_memory.concat(), ADD_RDI_8]), 1);
}

#[test]
fn the_slow_instruction_gets_the_blame() {
    let prices = loop_prices(&[ADD_RSI_8, XOR_EDX_EDX, DIV_RCX, ADD_RDI_8]);
    assert_eq!(Vec::from_iter(prices.iter().map(|price| price.cycles)), [0, 0, 14, 0, 0, 0]);
}

#[test]
fn a_chase_is_told_from_a_scan() {
    let chase = loop_prices(&[LOAD_RAX_AT_RAX, IMUL_RDX_RCX, ADD_RAX_RCX]);
    let scan = loop_prices(&[LOAD_RAX_AT_RSI, IMUL_RDX_RCX, ADD_RSI_8]);
    assert!(format!("{:?}", chase[0].hint).contains("Chasing"));
    assert!(format!("{:?}", scan[0].hint).contains("Independent"));
}

#[test]
fn an_unknown_instruction_is_marked() {
    let prices = loop_prices(&[CLZERO, ADD_RAX_RCX]);
    assert_eq!([prices[0].estimated, prices[1].estimated], [true, false]);
}

#[test]
fn a_block_copy_is_cheaper_than_a_scan() {
    let decode = |bytes| Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let (rep_movsb, repne_scasb) = (decode(&[0xf3, 0xa4]), decode(&[0xf2, 0xae]));
    let pricer = Pricer::new(&Machine::default());
    assert_eq!(pricer.price_repeat(&rep_movsb, 3200), 125);
    assert_eq!(pricer.price_repeat(&repne_scasb, 3200), 9625);
}
