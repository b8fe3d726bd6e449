//! Each case is a script of what a guest does, and the calls that the graph then holds.
//!
//! Functions are letters. `f@90` calls `f` with its return address at 90, `>f` jumps to it, and
//! `<90` returns through that address. A number is that much work, and `!` one miss. `~90,50` loads
//! the stack pointer, `^50` jumps with it there, and `+f@50` starts a stack. `[80` and `]80`
//! bracket a signal handler, and `#` veils the top frame.

use std::collections::{BTreeMap, HashMap};

use crate::*;

#[derive(Default)]
struct Stack(HashMap<u64, Site>);

impl GuestStack for Stack {
    fn returns_to(&self, slot: u64, site: Site) -> bool {
        self.0.get(&slot) == Some(&site)
    }
}

struct Guest {
    graph: CallGraph,
    shadow: ShadowStack,
    stack: Stack,
}

impl Guest {
    fn new(limits: Limits) -> Self {
        let mut graph = CallGraph::new(2, 1, Some(limits));
        let shadow = graph.new_stack(Mode { collecting: true, thread: None });
        let mut guest = Self { graph, shadow, stack: Stack::default() };
        guest.graph.begin(&mut guest.shadow, FunctionId(b'm'.into()), 1 << 40, None, true);
        guest
    }

    fn run(&mut self, script: &str) -> &mut Self {
        let Self { graph, shadow, stack } = self;
        let address = |text: &str| text.parse::<u64>().unwrap() << 20;
        let function = |text: &str| FunctionId(text.as_bytes()[0].into());
        for step in script.split_whitespace() {
            let (sign, rest) = step.split_at(1);
            if matches!(sign, "<" | "^") || sign.starts_with(char::is_alphabetic) {
                graph.complete_switch(shadow, !matches!(sign, "<" | "^"), stack);
            }
            match sign {
                ">" => graph.tail_call(shadow, Site(0), function(rest)),
                "<" => _ = graph.return_from(shadow, address(rest)),
                "^" => graph.unwind(shadow, address(rest)),
                "+" => graph.begin(
                    shadow,
                    function(rest),
                    address(&rest[2..]),
                    Some(address(&rest[2..])),
                    true,
                ),
                "[" => graph.interrupt(shadow, address(rest)),
                "]" => graph.end_interrupt(shadow, address(rest), stack),
                "~" => {
                    let (from, to) = rest.split_once(',').unwrap();
                    graph.note_switch(shadow, address(from), address(to));
                }
                "#" => {
                    shadow.watch_return();
                    graph.veil(shadow);
                }
                "!" => {
                    graph.prepare_current_charge(shadow);
                    shadow.totals()[1] += 1;
                }
                _ if rest.starts_with('@') => {
                    stack.0.insert(address(&rest[1..]), Site(function(sign).0));
                    graph.call(shadow, Site(function(sign).0), function(sign), address(&rest[1..]));
                }
                _ => shadow.totals()[0] += step.parse::<u64>().unwrap(),
            }
        }
        self
    }

    /// `path calls work misses` for each edge, where a path that recursion folded ends in `*`.
    fn calls(&mut self) -> Vec<String> {
        let mut edges = Vec::new();
        let take = |it: EdgeCosts| {
            edges.push((it.caller, it.callee, [it.calls, it.inclusive[0], it.inclusive[1]]))
        };
        let (contexts, _) = self.graph.take(&mut [&mut self.shadow], |_| true, &[], take);
        let mut paths: Vec<String> = Vec::new();
        for context in &contexts {
            let name = context
                .function
                .map_or(String::new(), |function| char::from(function.0 as u8).into());
            paths.push(match context.origin {
                Origin::Root => name,
                Origin::Shared => format!("?{name}"),
                Origin::Call { caller, .. } => format!("{}{name}", paths[caller.0 as usize]),
            });
        }
        let mut sums = BTreeMap::<String, [u64; 3]>::new();
        for (caller, callee, costs) in edges {
            let origin = contexts[callee.0 as usize].origin;
            let folded = matches!(origin, Origin::Call { caller: first, .. } if first != caller);
            let sum = sums
                .entry(paths[callee.0 as usize].clone() + if folded { "*" } else { "" })
                .or_default();
            *sum = std::array::from_fn(|column| sum[column] + costs[column]);
        }
        sums.iter()
            .map(|(path, [calls, work, misses])| format!("{path} {calls} {work} {misses}"))
            .collect()
    }
}

fn check(script: &str, expected: &[&str]) {
    assert_eq!(Guest::new(Limits::default()).run(script).calls(), expected);
}

#[test]
fn a_veiled_call_is_counted_and_adds_nothing_to_its_callers() {
    check(
        "a@90 1 ! v@80 # 20 ! c@70 300 ! <70 ! <80 2 c@80 4 ! <80 v@80 # 50 <80 <90",
        &["?c 1 300 1", "m 1 7 2", "ma 1 7 2", "mac 1 4 1", "mav 2 0 0"],
    );
}

#[test]
fn counts_that_are_taken_under_a_veil_leave_its_costs_out() {
    check("a@90 1 ! v@80 # 20 ! c@70 300 !", &["?c 1 300 1", "m 1 1 1", "ma 1 1 1", "mav 1 0 0"]);
}

#[test]
fn a_shared_callee_is_split_by_its_callers() {
    check(
        "a@90 c@80 5 ! <80 <90 b@90 1 c@80 2 <80 c@80 ! 2 ! <80 <90 !",
        &["m 1 10 4", "ma 1 5 1", "mac 1 5 1", "mb 1 5 2", "mbc 2 4 2"],
    );
}

#[test]
fn a_tail_call_ends_with_its_caller() {
    check("a@90 1 >b 2 <90 4", &["m 1 7 0", "ma 1 3 0", "mab 1 2 0"]);
}

#[test]
fn only_deep_recursion_folds_and_each_call_sums_its_own_cost() {
    let script = "a@90 a@80 a@70 a@60 1 ! <60 <70 <80 <90";
    check(script, &["m 1 1 1", "ma 1 1 1", "maa 1 1 1", "maaa 1 1 1", "maaaa 1 1 1"]);
    let calls = Guest::new(Limits { depth: 2, ..Limits::default() }).run(script).calls();
    assert_eq!(calls, ["m 1 1 1", "ma 1 1 1", "maa 1 1 1", "maa* 2 2 2"]);
}

#[test]
fn a_long_jump_closes_the_frames_that_it_passes() {
    check(
        "a@90 b@80 c@70 1 ~70,85 ^85 2 <90 4",
        &["m 1 7 0", "ma 1 3 0", "mab 1 1 0", "mabc 1 1 0"],
    );
}

#[test]
fn a_signal_handler_is_no_part_of_what_it_interrupts() {
    check("a@90 1 [88 +h@80 2 ! <80 ]88 4 <90", &["h 1 2 1", "m 1 5 0", "ma 1 5 0"]);
}

#[test]
fn a_coroutine_costs_only_its_own_stack() {
    check(
        "s@90 ~90,50 <50 +c@50 1 s@40 ~40,90 <90 2 s@90 ~90,40 <40 4 !",
        &["c 1 5 1", "cs 1 0 0", "m 1 2 0", "ms 2 0 0"],
    );
}

#[test]
fn a_loop_of_tail_calls_keeps_the_stack_short() {
    let mut guest = Guest::new(Limits::default());
    guest.run("a@90").run(&">b 1 >a ".repeat(10_000));
    assert!(guest.shadow.depth() < 300);
    let calls = guest.run("<90 1").calls();
    assert_eq!(calls[..2], ["m 1 10001 0", "ma 1 10000 0"]);
}

#[test]
fn without_memory_the_paths_to_a_function_share_a_context() {
    let script = "a@90 c@80 1 <80 <90 b@90 c@80 2 <80 <90";
    let calls = Guest::new(Limits { bytes: 0, ..Limits::default() }).run(script).calls();
    assert_eq!(calls, ["?a 1 1 0", "?b 1 2 0", "?c 2 3 0", "?m 1 3 0"]);
}

#[test]
fn a_worker_s_paths_hang_from_its_parent_and_its_calls_do_not() {
    let mut guest = Guest::new(Limits::default());
    guest.run("a@90 1");
    let parent = guest.graph.place(&mut guest.shadow);
    guest.run("[88 +w@80 2");
    guest.graph.set_parent(&mut guest.shadow, Some(crate::Parent::Own(parent)), false);
    guest.run("b@70 4 <70");
    guest.graph.set_parent(&mut guest.shadow, None, false);
    let calls = guest.run("8").calls();
    assert_eq!(calls, ["m 1 1 0", "ma 1 1 0", "maw* 0 4 0", "mawb 1 4 0", "w 1 10 0"]);
}
