//! Valgrind's ways of giving options, rewritten into ones that clap can parse.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Valgrind's options that cannot change a profile here. A `*` ends a prefix.
const IGNORED: &str = "\
    -d -s --alignment --allow-mismatched-debuginfo --aspace-minaddr \
    --avg-transtab-entry-size --command-line-only --core-redzone-size --ct-* --debug-dump \
    --debuginfo-server --default-suppressions --dsymutil --dump-error --enable-debuginfod \
    --error-exitcode --error-limit --error-markers --exit-on-first-error --fair-sched \
    --fullpath-after --gen-suppressions --input-fd --keep-debuginfo --kernel-variant \
    --max-guard-pages --max-stackframe --max-threads --merge-recursive-frames --modify-fds \
    --num-callers --num-transtab-sectors --profile-flags --profile-heap --profile-interval \
    --progress-interval --px-* --read-inline-info --read-var-info --realloc-zero-bytes-frees \
    --redzone-size --require-text-symbol --resync-filter --run-cxx-freeres --run-libc-freeres \
    --sanity-level --scheduling-quantum --show-emwarns --show-error-list --sigill-diagnostics \
    --sim-hints --skip-direct-rec --smc-check --soname-synonyms --stats --suppressions \
    --sym-offsets --time-stamp --trace-cfi --trace-flags --trace-malloc --trace-notabove \
    --trace-notbelow --trace-redir --trace-sched --trace-signals --trace-symtab* \
    --trace-syscalls --track-fds --unw-stack-scan-* --valgrind-stacksize --vex-* --vgdb --vgdb-* \
    --wait-for-gdb --xml-* --xtree-*";

/// Harmless with this value alone: no profiling tool of Valgrind's writes XML.
const NO_XML: &str = "--xml=no";

/// Options whose name may end in a number, as in `--separate-recs5=f`.
const NUMBERED: [&str; 2] = ["--separate-callers", "--separate-recs"];

const OPTIONS_FILE: &str = ".valgrindrc";
const LARGEST_OPTIONS_FILE: u64 = 1 << 20;

/// Divides the arguments into emul's options and the guest's command.
pub(super) fn split(
    mut arguments: Vec<OsString>,
    parser: &clap::Command,
) -> (Vec<OsString>, Vec<OsString>) {
    let mut end = 0;
    while let Some(word) = arguments.get(end).filter(|word| word.as_bytes().starts_with(b"-")) {
        if word == "--" {
            arguments.remove(end);
            break;
        }
        end += 1 + usize::from(value_follows(word, parser));
    }
    let command = arguments.split_off(end.min(arguments.len()));
    (arguments, command)
}

fn value_follows(word: &OsStr, parser: &clap::Command) -> bool {
    let is_named = |option: &&clap::Arg| match word.as_bytes() {
        [b'-', b'-', long @ ..] => option.get_long().is_some_and(|it| it.as_bytes() == long),
        [b'-', .., short] => option.get_short() == Some(char::from(*short)) && word.len() <= 3,
        _ => false,
    };
    let option = parser.get_arguments().find(is_named);
    option.is_some_and(|it| it.get_action().takes_values() && !it.is_require_equals_set())
}

/// The options in `~/.valgrindrc`, `VALGRIND_OPTS` and `./.valgrindrc`, in that order, unless
/// the `given` ones forbid them.
pub(super) fn stored(given: &[OsString]) -> Vec<OsString> {
    if last_value(given, "--command-line-only=") == Some("yes") {
        return Vec::new();
    }
    let home = std::env::var_os("HOME").map(|home| Path::new(&home).join(OPTIONS_FILE));
    let local = std::path::absolute(OPTIONS_FILE).ok().filter(|local| Some(local) != home.as_ref());
    let [home, local] = [home, local].map(|path| read_options_file(&path?));
    let texts = [home, std::env::var_os("VALGRIND_OPTS").map(OsString::into_vec), local];
    let words = texts.iter().flatten().flat_map(|text| text.split(u8::is_ascii_whitespace));
    words.filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Options name files to overwrite, so a file that others could have written is not trusted.
fn read_options_file(path: &Path) -> Option<Vec<u8>> {
    const WRITABLE_BY_OTHERS: u32 = 0o002;
    let metadata = fs::metadata(path).ok()?;
    let is_own = fs::metadata("/proc/self").is_ok_and(|own| own.uid() == metadata.uid());
    if !metadata.is_file() || !is_own || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
        eprintln!(
            "valgrind: {} is ignored: it must be a file of your own that others cannot write",
            path.display()
        );
        return None;
    }
    let mut text = Vec::new();
    File::open(path).ok()?.take(LARGEST_OPTIONS_FILE).read_to_end(&mut text).ok()?;
    Some(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}

pub(super) fn tool_in(options: &[OsString]) -> Option<&str> {
    last_value(options, "--tool=")
}

fn last_value<'a>(options: &'a [OsString], prefix: &str) -> Option<&'a str> {
    options.iter().rev().find_map(|word| word.to_str()?.strip_prefix(prefix))
}

/// Drops what means nothing here or is meant for another tool, and respells the numbered options.
pub(super) fn normalise(options: Vec<OsString>, tool: &str) -> Vec<OsString> {
    options.into_iter().filter_map(|word| normalise_one(word, tool)).collect()
}

fn normalise_one(word: OsString, tool: &str) -> Option<OsString> {
    let bytes = word.as_bytes();
    let (name, value) =
        bytes.split_at(bytes.iter().position(|&it| it == b'=').unwrap_or(bytes.len()));
    let Some(name) = str::from_utf8(name).ok().filter(|name| name.starts_with('-')) else {
        return Some(word);
    };
    let name = match name.strip_prefix("--").and_then(|name| name.split_once(':')) {
        Some((prefix, name)) => (prefix == tool).then(|| format!("--{name}"))?,
        None => name.to_owned(),
    };
    if is_ignored(&name) || word == NO_XML {
        return None;
    }
    let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
    let respelled = match (&name[stem.len()..], value) {
        (number, [b'=', pattern @ ..]) if !number.is_empty() && NUMBERED.contains(&stem) => {
            [format!("{stem}-of={number},").as_bytes(), pattern].concat()
        }
        _ => [name.as_bytes(), value].concat(),
    };
    Some(OsString::from_vec(respelled))
}

fn is_ignored(name: &str) -> bool {
    IGNORED.split_whitespace().any(|ignored| match ignored.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == ignored,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<OsString> {
        text.split_whitespace().map(OsString::from).collect()
    }

    #[test]
    fn the_command_starts_at_the_first_word_that_is_no_option_or_value() {
        let parser = crate::run::options::parser("emul");
        for (all, options, command) in [
            ("-q ls -l -- x", "-q", "ls -l -- x"),
            ("--tool none -qo out --cache-sim ls", "--tool none -qo out --cache-sim", "ls"),
            ("-q -- -odd", "-q", "-odd"),
            ("--tool", "--tool", ""),
        ] {
            assert_eq!(split(words(all), &parser), (words(options), words(command)));
        }
    }

    #[test]
    fn valgrinds_spellings_are_rewritten() {
        let given = "--vgdb=no --vex-iropt-level=0 --memcheck:leak-check=yes \
                     --callgrind:dump-instr=yes --separate-recs10=a::b --separate-recs=3 \
                     --I1=1,2,3 --tool=callgrind";
        let expected = "--dump-instr=yes --separate-recs-of=10,a::b --separate-recs=3 --I1=1,2,3 \
                        --tool=callgrind";
        assert_eq!(normalise(words(given), "callgrind"), words(expected));
    }
}
