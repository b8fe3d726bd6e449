//! Reads `programs/forms/forms.txt`, whose header explains it, and fills the placeholders in.

use std::ops::AddAssign;

use fastrand::Rng;

use crate::seeds::pick;

const TABLE: &str = include_str!("../../../programs/forms/forms.txt");
const LEGACY: [&str; 8] = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"];
const RSP: usize = 4;
const R11: usize = 11;
/// Those that the translator borrows come up more often than the rest.
const REGISTERS: [usize; 24] =
    [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 9, 10, 11, 9, 10, 11, 9, 10, 11];
const CONDITIONS: [&str; 16] =
    ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"];

#[derive(Clone, Copy, Default)]
pub(super) struct Accesses {
    pub(super) reads: u64,
    pub(super) writes: u64,
    pub(super) modifies: u64,
}

impl AddAssign for Accesses {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.writes += other.writes;
        self.modifies += other.modifies;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Form {
    accesses: Option<Accesses>,
    sizes: &'static str,
    text: &'static str,
}

pub(super) fn forms() -> Vec<Form> {
    let lines = TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .filter(|line| has_avx512() || !(line.contains("zmm") || line.contains("%k")))
        .map(|line| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
            [accesses, sizes, text] => Form { accesses: parse_accesses(accesses), sizes, text },
            _ => panic!("not a form: {line}"),
        })
        .collect()
}

pub(super) fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

fn parse_accesses(text: &str) -> Option<Accesses> {
    let count = |kind| {
        let found = text.split(' ').find_map(|word| word.strip_suffix(kind));
        found.map_or(0, |number| number.parse().unwrap_or(1))
    };
    (text != "?").then(|| Accesses { reads: count('R'), writes: count('W'), modifies: count('M') })
}

/// Forms strung together. One register points into the data throughout.
pub(super) struct Sequence {
    pub(super) text: String,
    /// Unless the data decides.
    pub(super) accesses: Option<Accesses>,
}

impl Sequence {
    pub(super) fn new(random: &mut Rng, forms: &[Form]) -> Self {
        let pointer = pick(random, &[8, 9, 10, 11, 12, 13]);
        let set_pointer = format!("mov $arena + 4096, {}\n", name(pointer, "q"));
        let mut text = set_pointer.clone();
        let mut accesses = Some(Accesses::default());
        for form in forms {
            text += &Filler::new(random, form, pointer).fill();
            if form.text.contains("syscall") && pointer == R11 {
                text += &set_pointer;
            }
            match (&mut accesses, form.accesses) {
                (Some(total), Some(more)) => *total += more,
                _ => accesses = None,
            }
        }
        Self { text, accesses }
    }

    /// How many instructions run, if they run straight through.
    pub(super) fn instructions(&self) -> Option<u64> {
        let straight = !self.text.contains("1:") && !self.text.contains(" rep");
        straight.then(|| self.text.matches([';', '\n']).count() as u64)
    }
}

fn name(register: usize, size: &str) -> String {
    match (LEGACY.get(register), size) {
        (Some(name), "b") => format!("%{}l", name.trim_end_matches('x')),
        (Some(name), "w") => format!("%{name}"),
        (Some(name), "l") => format!("%e{name}"),
        (Some(name), _) => format!("%r{name}"),
        (None, "b" | "w") => format!("%r{register}{size}"),
        (None, "l") => format!("%r{register}d"),
        (None, _) => format!("%r{register}"),
    }
}

/// One use of a form.
struct Filler<'a> {
    random: &'a mut Rng,
    form: &'a Form,
    /// The sequence's pointer, or `RSP` where that cannot be encoded.
    pointer: usize,
    /// The registers that placeholders may still use.
    free: Vec<usize>,
}

impl<'a> Filler<'a> {
    fn new(random: &'a mut Rng, form: &'a Form, pointer: usize) -> Self {
        let named = |register| ["l", "q"].iter().any(|s| form.text.contains(&name(register, s)));
        let free = REGISTERS.into_iter().filter(|&r| r != pointer && !named(r)).collect();
        Self { random, form, pointer, free }
    }

    fn fill(mut self) -> String {
        let at = self.random.usize(..self.form.sizes.len());
        let size = &self.form.sizes[at..=at];
        let mut text = self.choose_words().replace("<s>", size);
        for (placeholder, exclusive) in [("T", true), ("U", true), ("A", false), ("B", false)] {
            let register = pick(self.random, &self.free);
            self.free.retain(|&other| !exclusive || other != register);
            let usual_size = if exclusive { "q" } else { size };
            text = text.replace(&format!("<{placeholder}>"), &name(register, usual_size));
            for size in ["b", "w", "l", "q"] {
                text = text.replace(&format!("<{placeholder}.{size}>"), &name(register, size));
            }
        }
        for (placeholders, count) in [(&["<X>", "<Y>", "<Z>"][..], 16), (&["<V>", "<W>"], 32)] {
            let mut vectors: Vec<u8> = (0..count).collect();
            self.random.shuffle(&mut vectors);
            for (placeholder, number) in placeholders.iter().zip(vectors) {
                text = text.replace(placeholder, &number.to_string());
            }
        }
        text = replace_each(&text, "<addr>", || format!("arena + {}", self.offset(1)));
        text = replace_each(&text, "<imm>", || self.random.i8(..).to_string());
        text = replace_each(&text, "<cc>", || pick(self.random, &CONDITIONS).into());
        self.fill_memory(text) + "\n"
    }

    fn choose_words(&mut self) -> String {
        let mut text = self.form.text.to_owned();
        while let (Some(open), Some(close)) = (text.find('{'), text.find('}')) {
            let words: Vec<&str> = text[open + 1..close].split(',').collect();
            let word = pick(self.random, &words).to_owned();
            text.replace_range(open..=close, &word);
        }
        text.replace('[', "{").replace(']', "}")
    }

    /// Puts the instructions that prepare the operand first. They leave the flags alone.
    fn fill_memory(&mut self, text: String) -> String {
        let placeholders = ["<mem>", "<aligned>", "<legacy>"];
        let Some(placeholder) = placeholders.into_iter().find(|p| text.contains(p)) else {
            return text;
        };
        let (setup, operand) = match placeholder {
            "<mem>" if self.random.u8(..8) == 0 => {
                (String::new(), format!("{}({})", self.random.i8(..), name(RSP, "q")))
            }
            "<legacy>" => {
                self.free.retain(|&register| register < 8);
                self.pointer = RSP;
                self.operand(1)
            }
            _ => self.operand(if placeholder == "<aligned>" { 32 } else { 1 }),
        };
        setup + &text.replace(placeholder, &operand)
    }

    fn offset(&mut self, alignment: i64) -> i64 {
        (4096 * self.random.i64(1..8) + self.random.i64(-48..48)) / alignment * alignment
    }

    fn operand(&mut self, alignment: i64) -> (String, String) {
        let offset = self.offset(alignment);
        let (segment, address) = match self.random.u8(..6) {
            0 => ("%fs:", format!("arena + {offset} - fs_base")),
            1 => ("%gs:", format!("arena + {offset} - gs_base")),
            _ => ("", format!("arena + {offset}")),
        };
        let [base, index] = [(); 2].map(|()| pick(self.random, &self.free));
        let (b, i) = (name(base, "q"), name(index, "q"));
        let (scale, steps) = (pick(self.random, &[1, 2, 4, 8]), self.random.i64(-40..40));
        let (displacement, scaled) = (pick(self.random, &[0, 8, -100, 0x12345]), scale * steps);
        let set_base = |less: i64| format!("mov ${address} - {less}, {b}; ");
        let set_index = format!("mov ${steps}, {i}; ");
        let (setup, operand) = match self.random.u8(..9) {
            0 => (String::new(), address.clone()),
            1 | 2 if segment.is_empty() => (String::new(), format!("{address}(%rip)")),
            3 if segment.is_empty() && self.pointer != RSP => {
                (String::new(), format!("{}({})", offset - 4096, name(self.pointer, "q")))
            }
            4 => (set_index, format!("{address} - {scaled}(,{i},{scale})")),
            5 | 6 if base != index => (
                set_base(displacement + scaled) + &set_index,
                format!("{displacement}({b},{i},{scale})"),
            ),
            // A 32-bit address ignores the register's upper half, and wraps.
            7 if segment.is_empty() => (
                format!("mov ${address} - 0x7fff0000, {b}; "),
                format!("0x7fff0000({})", name(base, "l")),
            ),
            _ => (set_base(displacement), format!("{displacement}({b})")),
        };
        (setup, format!("{segment}{operand}"))
    }
}

fn replace_each(text: &str, placeholder: &str, mut value: impl FnMut() -> String) -> String {
    let mut pieces = text.split(placeholder);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + &value() + piece)
}
