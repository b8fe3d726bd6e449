//! How the call graph names things.

/// Chosen by whoever knows the symbols: dense, counting from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

/// One path of calls, or all the paths to a function that have no context of their own. Dense, counting from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContextId(pub u32);

/// How one function takes part in the graph. Fixed from the first time it is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionTraits {
    /// Depths of recursion that are told apart (`--separate-recs`), at least 1.
    pub recursion_levels: u16,
    /// Callers that are told apart (`--separate-callers`).
    pub callers: u16,
    /// A PLT stub or a skipped function: each of its contexts keeps its one caller and call site,
    /// so that its cost and calls can be handed to that caller.
    pub skipped: bool,
    /// The lazy-binding resolver: a jump out of it ends its frame instead of nesting under it.
    pub leaves_by_jump: bool,
    /// Entering and leaving it is reported to the tool.
    pub hooked: bool,
    /// Set if the tool only wants to time its calls, which generated code may then do in its place.
    pub timing: Option<Timing>,
    /// Set if the tool may give it a standing answer: how many arguments it has.
    pub answerable: Option<u8>,
    /// It is passed over in the search for a timed allocator's caller.
    pub allocates_for_its_caller: bool,
}

/// What a tool needs to know of a call, besides its caller and its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Plain,
    /// The result and the first arguments, at least one.
    Arguments {
        count: u8,
        allocates: bool,
    },
}

impl Timing {
    pub const MOST_ARGUMENTS: usize = 4;
    /// Among how many frames a caller is looked for.
    pub const CALLER_SEARCH: usize = 16;
}

impl FunctionTraits {
    /// How many frames of the function, below a new one, its edges tell apart. The outermost frame
    /// always has edges of its own, since they add up to the function's inclusive cost.
    pub fn most_already_open(self) -> u32 {
        u32::from(self.recursion_levels.max(2)) - 1
    }
}

impl Default for FunctionTraits {
    fn default() -> Self {
        Self {
            recursion_levels: 2,
            callers: 0,
            skipped: false,
            leaves_by_jump: false,
            hooked: false,
            timing: None,
            answerable: None,
            allocates_for_its_caller: false,
        }
    }
}

/// The instruction that makes a call, numbered by the emulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site(pub u32);

impl Site {
    /// For a frame that no instruction opened, such as a thread's first.
    pub const NONE: Self = Self(u32::MAX);
}
