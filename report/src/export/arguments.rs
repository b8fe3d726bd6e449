//! Exports are made to be sent, and a command line can hold a password.

use std::path::Path;

use emul_profile::Loaded;

use crate::threads::Scaling;

/// Cuts every command in the profile and its other runs down to its program, before any exporter can
/// see it.
pub fn remove_arguments(loaded: &mut Loaded, scaling: Option<&mut Scaling>) {
    let Loaded { profile, notes, .. } = loaded;
    let binaries: Vec<_> = profile.objects.iter().map(|it| profile.names.path(it.path)).collect();
    let thread_profiles = profile.measurements.thread_profiles.iter_mut();
    let thread_profiles = thread_profiles.chain(scaling.into_iter().flat_map(|it| &mut it.runs));
    for command in thread_profiles
        .map(|thread_profile| &mut thread_profile.command)
        .chain([&mut profile.header.command])
    {
        let program = program_of(command, &binaries).to_owned();
        if program != *command {
            notes.iter_mut().for_each(|note| *note = note.replace(&**command, &program));
            *command = program;
        }
    }
}

/// A command's words are joined by spaces, so only the binaries that ran can tell that the
/// program's own path has one.
fn program_of<'a>(command: &'a str, binaries: &[impl AsRef<Path>]) -> &'a str {
    /// Bounds the search in a long command.
    const MOST_SPACES: usize = 16;
    let ends = command.match_indices(' ').map(|(at, _)| at).chain([command.len()]);
    let mut starts = ends.take(MOST_SPACES).map(|end| &command[..end]).peekable();
    let first_word = starts.peek().copied().unwrap_or_default();
    let has_run = |start: &&str| {
        let path = start.trim_start_matches("./");
        binaries.iter().any(|binary| binary.as_ref().ends_with(path))
    };
    starts.find(has_run).unwrap_or(first_word)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_starts_with_its_program() {
        let binaries = ["/home/my work/app", "/usr/bin/python3.11", "/lib/libc.so.6"];
        for (command, program) in [
            ("", ""),
            ("./app --password x", "./app"),
            ("/home/my work/app x", "/home/my work/app"),
            ("./my work/app x", "./my work/app"),
            ("python3 /lib/libc.so.6", "python3"),
        ] {
            assert_eq!(super::program_of(command, &binaries), program);
        }
    }
}
