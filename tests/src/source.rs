//! Compiling guest programs. A build is kept under `target` until its source or command changes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, cache_dir, repository};

/// A program in C, C++, assembly (`.S`, without libc), Rust or Go.
///
/// It is optimised and has debug information, unless a comment in it gives another shell command:
/// `// build: musl-gcc -O2 $SRC -o $OUT`.
pub struct Source {
    path: PathBuf,
    text: String,
    command: Option<String>,
    flags: String,
}

impl Source {
    /// `path` is relative to the repository's root.
    pub fn file(path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        Self { path, text, command: None, flags: String::new() }
    }

    /// A source given in the test itself. `name` has the language's extension.
    pub fn text(name: &str, text: &str) -> Self {
        let dir = cache_dir(&format!("sources/{:016x}", hash(text)));
        let _lock = lock(&dir);
        if !dir.join(name).exists() {
            fs::write(dir.join(name), text).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        Self::file(dir.join(name))
    }

    /// Adds words to the end of the build command.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags = format!("{} {flags}", self.flags);
        self
    }

    /// Replaces the build command with a shell command that makes `$OUT` from `$SRC`.
    pub fn command(mut self, command: &str) -> Self {
        self.command = Some(command.to_owned());
        self
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What follows `// NAME: ` or `# NAME: ` on a line of its own.
    pub fn directive(&self, name: &str) -> Option<&str> {
        self.text.lines().find_map(|line| {
            let comment = line.strip_prefix("// ").or(line.strip_prefix("# "))?;
            comment.strip_prefix(name)?.strip_prefix(": ")
        })
    }

    /// Gives the executable, which is named after the source.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        let script = format!("{}{}", self.build_command(), self.flags);
        let stem = self.path.file_stem().expect("a source has a name").to_string_lossy();
        let key = hash((&self.path, &self.text, &script, self.headers()));
        let dir = cache_dir(&format!("programs/{stem}-{key:016x}"));
        let (executable, done) = (dir.join(&*stem), dir.join(".built"));

        let _lock = lock(&dir);
        if !done.exists() {
            // Quoted, so that the checkout's path may hold spaces.
            let script = script.replace("$SRC", "\"$SRC\"").replace("$OUT", "\"$OUT\"");
            let mut shell = Command::new("sh");
            shell.args(["-c", &script]).env("SRC", &self.path).env("OUT", &executable);
            shell.current_dir(&dir).succeed();
            File::create(done).expect("the cache is writable");
        }
        executable
    }

    pub(crate) fn build_command(&self) -> &str {
        self.command.as_deref().or(self.directive("build")).unwrap_or_else(|| self.usual_command())
    }

    fn usual_command(&self) -> &'static str {
        match self.path.extension().and_then(|extension| extension.to_str()) {
            Some("c") => "cc -O2 -g -Wall -pthread $SRC -o $OUT -lm",
            Some("cpp") => "c++ -std=c++17 -O2 -g -Wall -pthread $SRC -o $OUT",
            Some("S") => "cc -nostdlib -static $SRC -o $OUT",
            Some("rs") => "rustc --edition 2021 -O -g $SRC -o $OUT",
            Some("go") => "go build -o $OUT $SRC",
            _ => panic!("no compiler is known for {}", self.path.display()),
        }
    }

    /// The contents of the files that the source includes from beside itself.
    fn headers(&self) -> Vec<Vec<u8>> {
        let names = self.text.lines().filter_map(|line| line.strip_prefix("#include \""));
        names
            .filter_map(|name| fs::read(self.path.with_file_name(name.split('"').next()?)).ok())
            .collect()
    }
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Keeps other threads and processes out of `dir` until dropped.
fn lock(dir: &Path) -> File {
    let file = File::create(dir.join(".lock")).expect("the cache is writable");
    file.lock().expect("the cache's file system has locks");
    file
}
