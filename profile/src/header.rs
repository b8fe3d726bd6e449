//! What a profile says about its run.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Own costs by file, function name and line. Everything else is left out when writing.
    Cachegrind,
    Callgrind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub creator: Option<String>,
    pub pid: Option<u64>,
    /// The program and its arguments, joined by spaces.
    pub command: String,
    pub part: Option<u64>,
    pub thread: Option<u64>,
    pub descriptions: Vec<Description>,
}

/// A `desc: KEY: VALUE` line, such as `I1 cache` or `Trigger`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub key: String,
    pub value: String,
}

impl Description {
    /// The key that names the modelled machine and the version of the model.
    pub const MACHINE: &str = "Machine";
    /// The key that names the processor that the guest was shown.
    pub const CPU: &str = "CPU";

    /// The key that gives the number of simulated cores.
    pub const CORES: &str = "Cores";

    /// Whether counts are comparable only between profiles that agree on this.
    pub fn is_of_model(&self) -> bool {
        !self.value.is_empty()
            && (self.key.ends_with(" cache")
                || [Self::MACHINE, Self::CPU, Self::CORES].contains(&&*self.key))
    }
}

/// Says how two machine models differ, in what both describe.
pub fn model_difference(first: &[Description], second: &[Description]) -> Option<String> {
    first.iter().filter(|first| first.is_of_model()).find_map(|first| {
        let second =
            second.iter().find(|second| second.key == first.key && second.is_of_model())?;
        (!first.value.split_whitespace().eq(second.value.split_whitespace()))
            .then(|| format!("{} is `{}` against `{}`", first.key, first.value, second.value))
    })
}

impl Header {
    pub fn describe(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.descriptions.push(Description { key: key.into(), value: value.into() });
    }
}
