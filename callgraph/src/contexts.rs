//! Which context a call leads to.
//!
//! Every path of calls would get a context of its own, but for three things. Recursion folds back
//! on to the ancestor that it repeats. Paths past the depth limit, or met when memory is short, go
//! to their function's *shared* context. And whatever Callgrind names apart (recursion level,
//! callers, thread) or does not collect is never folded together.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::edges::EdgeKey;
use crate::pages::Pages;
use crate::{ContextId, FunctionId, FunctionTraits, Site};

/// What a context inherits from its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode {
    pub collecting: bool,
    /// Set where threads are kept apart.
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Root,
    Call { caller: ContextId, site: Site },
    Shared,
}

#[derive(Clone, Debug)]
pub struct ContextInfo {
    pub origin: Origin,
    pub function: Option<FunctionId>,
    pub recursion: u16,
    pub callers: Rc<[FunctionId]>,
    pub mode: Mode,
    /// The length of its path, or `None` if that passes through a shared context.
    pub(crate) depth: Option<u32>,
}

type Identity = (Option<FunctionId>, u16, Rc<[FunctionId]>, Mode);

#[derive(Default)]
pub(crate) struct Contexts {
    pub all: Vec<ContextInfo>,
    pub pages: Pages,
    traits: Vec<Option<FunctionTraits>>,
    /// Roots and shared contexts.
    pathless: FxHashMap<Identity, ContextId>,
    /// Skipped functions, by the first skipped context on their path.
    under_skipped: FxHashMap<(ContextId, FunctionId), ContextId>,
    no_callers: Rc<[FunctionId]>,
}

impl Contexts {
    pub(crate) fn get(&self, context: ContextId) -> &ContextInfo {
        &self.all[context.0 as usize]
    }

    pub(crate) fn functions(&self) -> usize {
        self.traits.len()
    }

    pub(crate) fn declared(&self, function: FunctionId) -> Option<FunctionTraits> {
        self.traits.get(function.0 as usize).copied().flatten()
    }

    pub(crate) fn traits(&self, function: FunctionId) -> FunctionTraits {
        self.declared(function).unwrap_or_default()
    }

    pub(crate) fn declare(&mut self, function: FunctionId, traits: FunctionTraits) {
        let index = function.0 as usize;
        if self.traits.len() <= index {
            self.traits.resize(index + 1, None);
        }
        self.traits[index] = Some(traits);
    }

    pub(crate) fn root(&mut self, mode: Mode) -> ContextId {
        let callers = self.no_callers.clone();
        self.without_path(ContextInfo {
            origin: Origin::Root,
            function: None,
            recursion: 1,
            callers,
            mode,
            depth: Some(0),
        })
    }

    /// The context that a new edge leads to. It may have its own path if `deepest` allows.
    pub(crate) fn callee(&mut self, key: EdgeKey, deepest: u32) -> ContextId {
        let traits = self.traits(key.function);
        let caller = self.get(key.caller);
        let callee = ContextInfo {
            origin: Origin::Call { caller: key.caller, site: key.site },
            function: Some(key.function),
            recursion: key.already_open as u16 + 1,
            callers: self.callers_of(key, traits.callers.into()),
            mode: caller.mode,
            depth: caller.depth.map(|depth| depth + u32::from(!traits.skipped)),
        };
        if let Some(ancestor) = self.repeated_ancestor(key.caller, &callee, traits.skipped) {
            ancestor
        } else if traits.skipped {
            self.skipped(key, callee)
        } else if callee.depth.is_some_and(|depth| depth <= deepest) {
            self.add(callee)
        } else {
            self.without_path(ContextInfo { origin: Origin::Shared, depth: None, ..callee })
        }
    }

    /// All that runs under one call of a skipped function goes to the same caller, so the paths
    /// among skipped functions, which no limit holds back, are not told apart.
    fn skipped(&mut self, key: EdgeKey, callee: ContextInfo) -> ContextId {
        let chain = self.path(key.caller).take_while(|(_, context)| self.is_skipped(context));
        let Some((first, _)) = chain.last() else { return self.add(callee) };
        self.under_skipped.get(&(first, key.function)).copied().unwrap_or_else(|| {
            let added = self.add(callee);
            self.under_skipped.insert((first, key.function), added);
            added
        })
    }

    /// From `context` up to its root, or to a shared context.
    fn path(&self, context: ContextId) -> impl Iterator<Item = (ContextId, &ContextInfo)> {
        let parent = |&context: &ContextId| match self.get(context).origin {
            Origin::Call { caller, .. } => Some(caller),
            Origin::Root | Origin::Shared => None,
        };
        std::iter::successors(Some(context), parent).map(|context| (context, self.get(context)))
    }

    fn is_skipped(&self, context: &ContextInfo) -> bool {
        context.function.is_some_and(|function| self.traits(function).skipped)
    }

    fn repeated_ancestor(
        &self,
        caller: ContextId,
        callee: &ContextInfo,
        skipped: bool,
    ) -> Option<ContextId> {
        // A skipped function must keep the caller that takes its cost.
        let mut ancestors =
            self.path(caller).take_while(|(_, ancestor)| !skipped || self.is_skipped(ancestor));
        let repeats = |ancestor: &ContextInfo| {
            ancestor.function == callee.function
                && ancestor.recursion == callee.recursion
                && ancestor.callers == callee.callers
        };
        ancestors.find(|(_, ancestor)| repeats(ancestor)).map(|(context, _)| context)
    }

    fn callers_of(&self, key: EdgeKey, wanted: usize) -> Rc<[FunctionId]> {
        if wanted == 0 {
            return self.no_callers.clone();
        }
        let mut chain = vec![key.function];
        for (_, context) in self.path(key.caller).filter(|(_, context)| !self.is_skipped(context)) {
            chain.extend(context.function);
            chain.dedup();
            // Recursion may have folded the path above, but never the recorded callers.
            if chain.len() + context.callers.len() > wanted || context.origin == Origin::Shared {
                chain.extend(context.callers.iter());
                break;
            }
        }
        chain.into_iter().skip(1).take(wanted).collect()
    }

    fn without_path(&mut self, context: ContextInfo) -> ContextId {
        let identity = (context.function, context.recursion, context.callers.clone(), context.mode);
        self.pathless.get(&identity).copied().unwrap_or_else(|| {
            let added = self.add(context);
            self.pathless.insert(identity, added);
            added
        })
    }

    fn add(&mut self, context: ContextInfo) -> ContextId {
        self.pages.add(context.function);
        self.all.push(context);
        ContextId(self.all.len() as u32 - 1)
    }
}
