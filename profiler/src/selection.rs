//! Which functions the user's patterns pick out, and for what.

use emul_callgraph::{FunctionId, FunctionTraits};
use emul_emulator::CopyMark;
use emul_profile::{Filter, Spellings};
use emul_symbols::SectionKind;
use rustc_hash::FxHashMap;

use crate::code::Code;
use crate::process_tree::ProcessTree;
use crate::{Dialect, Graph, Pattern, Settings};

/// The functions by which control leaves a signal handler other than by returning.
const ESCAPES: &[&str] = &["*longjmp", "__longjmp_chk", "setcontext", "_Unwind_RaiseException"];

/// What an option does to the functions that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Toggle,
    Region,
    DumpBefore,
    DumpAfter,
    ZeroBefore,
    Skip,
    Callers(u16),
    RecursionLevels(u16),
    /// The call meter does its own matching; the rule is there to be reported if it has no effect.
    Measure,
    /// The function may leave a signal handler for good.
    Escape,
}

impl Effect {
    /// `None` if the pattern is not the user's.
    fn option(self) -> Option<String> {
        Some(match self {
            Self::Escape => return None,
            Self::Measure => "--calls".into(),
            Self::Toggle => "--toggle-collect".into(),
            Self::Region => "--region".into(),
            Self::DumpBefore => "--dump-before".into(),
            Self::DumpAfter => "--dump-after".into(),
            Self::ZeroBefore => "--zero-before".into(),
            Self::Skip => "--fn-skip".into(),
            Self::Callers(count) => format!("--separate-callers{count}"),
            Self::RecursionLevels(count) => format!("--separate-recs{count}"),
        })
    }

    fn needs_hook(self) -> bool {
        !matches!(self, Self::Skip | Self::Callers(_) | Self::RecursionLevels(_))
    }
}

struct Rule {
    pattern: Pattern,
    effect: Effect,
}

impl Rule {
    /// Callgrind's options keep Callgrind's meaning, in which `f` does not match `f(int)`.
    fn matches(&self, name: &str) -> bool {
        match self.effect {
            Effect::Region | Effect::Measure | Effect::Escape => {
                self.pattern.names(&Spellings::of(name))
            }
            _ => self.pattern.matches(name),
        }
    }
}

pub(crate) struct Selection {
    rules: Vec<Rule>,
    /// The rules that match each hooked function that has been entered.
    hooks: FxHashMap<FunctionId, Vec<usize>>,
}

impl Selection {
    pub(crate) fn new(settings: &Settings) -> Self {
        let Settings { collection, graph, measurements, .. } = settings;
        let lists = [
            (&collection.toggles, Effect::Toggle),
            (&collection.regions, Effect::Region),
            (&collection.dump_before, Effect::DumpBefore),
            (&collection.dump_after, Effect::DumpAfter),
            (&collection.zero_before, Effect::ZeroBefore),
            (&graph.skipped, Effect::Skip),
        ];
        let plain =
            lists.iter().flat_map(|&(list, effect)| list.iter().map(move |it| (it, effect)));
        let callers = graph.callers.exceptions.iter().map(|(it, n)| (it, Effect::Callers(*n)));
        let levels = graph.recursion_levels.exceptions.iter();
        let given =
            plain.chain(callers).chain(levels.map(|(it, n)| (it, Effect::RecursionLevels(*n))));
        // These come first, so that the call meter's numbers for them are right here too.
        let measured = measurements.calls.iter().map(|it| (&it.pattern, Effect::Measure));
        let escapes = ESCAPES.iter().filter(|_| !collection.toggles.is_empty());
        let built_in = escapes.map(|name| (Pattern::new(name), Effect::Escape));
        let rules = (measured.chain(given).map(|(pattern, effect)| (pattern.clone(), effect)))
            .chain(built_in)
            .map(|(pattern, effect)| Rule { pattern, effect });
        Self { rules: rules.collect(), hooks: FxHashMap::default() }
    }

    pub(crate) fn traits(
        &self,
        function: FunctionId,
        code: &mut Code,
        settings: &Settings,
    ) -> FunctionTraits {
        let Graph { callers, recursion_levels, filter, .. } = &settings.graph;
        let mut traits = FunctionTraits {
            recursion_levels: recursion_levels.usual,
            callers: callers.usual,
            skipped: is_skipped_stub(function, code, settings)
                || is_in_skipped_object(function, code, settings)
                || filter
                    .as_ref()
                    .is_some_and(|filter| code.ask(filter, function, Filter::excludes)),
            leaves_by_jump: code.is_lazy_binding_resolver(function),
            ..FunctionTraits::default()
        };
        for rule in self.matching(function, code) {
            match self.rules[rule].effect {
                Effect::Skip => traits.skipped = true,
                Effect::Callers(count) => traits.callers = count,
                Effect::RecursionLevels(count) => traits.recursion_levels = count,
                _ => traits.hooked = true,
            }
        }
        traits
    }

    fn matching(&self, function: FunctionId, code: &mut Code) -> Vec<usize> {
        let rules = &self.rules;
        let mut matches = |rule: &Rule| {
            rule.effect != Effect::Measure
                && code.own_name(function).is_some_and(|it| rule.matches(it))
        };
        (0..rules.len()).filter(|&index| matches(&rules[index])).collect()
    }

    pub(crate) fn note_entered(
        &mut self,
        function: FunctionId,
        code: &mut Code,
        processes: &ProcessTree,
    ) {
        if !self.hooks.contains_key(&function) {
            let rules = self.matching(function, code);
            rules.iter().for_each(|&rule| processes.mark_matched(rule));
            self.hooks.insert(function, rules);
        }
    }

    /// At the end of a program, for the rules that act without a hook.
    pub(crate) fn note_matches(
        &self,
        filter: Option<&Filter>,
        code: &mut Code,
        processes: &ProcessTree,
    ) {
        for (filter, function) in filter.into_iter().cycle().zip(0..code.functions.len() as u32) {
            let rules = code.ask(filter, FunctionId(function), Filter::matching_rules);
            rules.into_iter().for_each(|rule| processes.mark_matched(self.rules.len() + rule));
        }
        let is_unhooked = |rule: &usize| !self.rules[*rule].effect.needs_hook();
        if (0..self.rules.len()).any(|rule| is_unhooked(&rule)) {
            for function in (0..code.functions.len() as u32).map(FunctionId) {
                let rules = self.matching(function, code).into_iter().filter(is_unhooked);
                rules.for_each(|rule| processes.mark_matched(rule));
            }
        }
    }

    /// Each `--region` rule with the bit that marks its inlined copies. Any after the 32nd share one.
    fn regions(&self) -> impl Iterator<Item = (usize, CopyMark)> {
        let rules = (0..self.rules.len()).filter(|&rule| self.rules[rule].effect == Effect::Region);
        rules.zip((0..).map(|number: u32| CopyMark(1 << number.min(u32::BITS - 1))))
    }

    /// The mark of an inlined function of this name.
    pub(crate) fn copy_mark(&self, name: &str) -> CopyMark {
        let matching = self.regions().filter(|&(rule, _)| self.rules[rule].matches(name));
        CopyMark(matching.fold(0, |bits, (_, mark)| bits | mark.0))
    }

    pub(crate) fn note_entered_copy(&self, entered: CopyMark, processes: &ProcessTree) {
        let matching = self.regions().filter(|(_, mark)| mark.0 & entered.0 != 0);
        matching.for_each(|(rule, _)| processes.mark_matched(rule));
    }

    pub(crate) fn has(&self, function: FunctionId, effect: Effect) -> bool {
        self.hooks_of(function).iter().any(|&rule| self.rules[rule].effect == effect)
    }

    fn hooks_of(&self, function: FunctionId) -> &[usize] {
        self.hooks.get(&function).map_or(&[], Vec::as_slice)
    }

    /// A warning for each pattern that had no effect in any process.
    pub(crate) fn unmatched(
        &self,
        filter: Option<&Filter>,
        code: &Code,
        processes: &ProcessTree,
    ) -> Vec<String> {
        let rules =
            self.rules.iter().enumerate().filter(|&(index, _)| !processes.has_matched(index));
        let unmatched: Vec<_> =
            rules.filter_map(|(index, it)| Some((index, it, it.effect.option()?))).collect();
        let names = if unmatched.is_empty() { Vec::new() } else { code.all_function_names() };
        let warning = |(index, rule, option): (usize, &Rule, String)| {
            let is_inlined =
                self.regions().any(|(it, mark)| it == index && code.has_inlined_copy(mark));
            format!(
                "{option}={} {}",
                rule.pattern,
                explain_no_match(rule, is_inlined, &names, code)
            )
        };
        let has_matched = |rule| processes.has_matched(self.rules.len() + rule);
        let of_filter = filter.into_iter().flat_map(|filter| filter.complaints(has_matched));
        unmatched.into_iter().map(warning).chain(of_filter).collect()
    }
}

fn explain_no_match(rule: &Rule, is_inlined: bool, names: &[String], code: &Code) -> String {
    if is_inlined {
        return "matches an inlined function, but that never ran".into();
    }
    if let Some(late) =
        code.binaries.generated.names().functions().iter().find(|it| rule.matches(&it.name))
    {
        return format!(
            "matches {}, but that was never called after the perf map had named it",
            late.name
        );
    }
    if let Some(name) = names.iter().find(|name| rule.matches(name)) {
        return format!(
            "matches {name}, but that was never called; its callers may have inlined it"
        );
    }
    match &rule.pattern.nearest(names.iter().map(String::as_str))[..] {
        [] if rule.effect == Effect::Region => {
            "matched no function; an inlined one needs debug information".into()
        }
        [] => "matched no function; an inlined one cannot be matched".into(),
        nearest => format!("matched no function; the nearest names are: {}", nearest.join("; ")),
    }
}

fn is_skipped_stub(function: FunctionId, code: &Code, settings: &Settings) -> bool {
    let function = code.functions[function];
    let object = code.binaries.object(function.start.binary);
    let section = object.and_then(|object| object.section_at(function.start.address));
    // Valgrind knows only the one section of stubs.
    let is_known = settings.dialect == Dialect::Emul
        || section.is_some_and(|section| section.kind == SectionKind::Plt);
    settings.graph.skip_plt && function.is_stub() && is_known
}

fn is_in_skipped_object(function: FunctionId, code: &Code, settings: &Settings) -> bool {
    let path = code.binaries.path(code.functions[function].start.binary);
    settings.graph.skipped_objects.iter().any(|skipped| Some(&**skipped) == path)
}
