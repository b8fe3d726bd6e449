//! Does what the kernel's `execve` does: finds a program, maps it and builds its stack.

mod elf;
mod obstacle;
mod program;
mod shifts;
mod stack;
mod sysroot;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) use obstacle::Obstacle;
pub(super) use program::Program;
pub(super) use sysroot::Sysroot;

use super::address_space::MemoryPlan;
use super::arch::Cpu;
use super::host::{self, SysResult};
use super::random::Random;
use super::resume::Resume;
use super::{AddressSpace, HiddenFile, Launch, LaunchError, procfs};
use crate::GuestAddr;
use crate::registers::Registers;

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// What the guest can ask about the program that it is running.
pub(super) struct Image {
    /// The target of `/proc/self/exe`.
    executable: HiddenFile,
    /// The path that was executed, whose last part names the process.
    pub executed_as: PathBuf,
    pub code: Range<u64>,
    pub stack: stack::InitialStack,
    pub sysroot: Option<Sysroot>,
}

impl Image {
    /// A link to the program that behaves as `/proc/self/exe` should.
    pub(super) fn executable_link(&self) -> PathBuf {
        link_to(&self.executable)
    }

    /// The program's path, unless it has been deleted.
    pub(super) fn executable_path(&self) -> Option<PathBuf> {
        procfs::descriptor_path(None, self.executable.number())
    }
}

/// The path that is executed, and what that leads to.
pub(super) fn find(
    launch: &Launch,
    resume: Option<&Resume>,
) -> Result<(PathBuf, Program), LaunchError> {
    let Some(resume) = resume else { return search(launch) };
    let path = PathBuf::from(&launch.program);
    let program = Program::open(&path, &|asked| resume.locate(&path, asked), launch)?;
    Ok((path, program))
}

pub(super) fn load(
    launch: &Launch,
    resume: Option<&Resume>,
    executed_as: PathBuf,
    mut program: Program,
    cpu: &mut Cpu,
    random: &mut Random,
) -> Result<(AddressSpace, Registers, Image), LaunchError> {
    let first_argument = resume.map_or(&launch.program, |resume| &resume.first_argument);
    let mut arguments = program.leading_arguments.clone();
    if arguments.is_empty() {
        arguments.push(first_argument.clone());
    }
    arguments.extend(launch.arguments.iter().cloned());

    let shifts = shifts::Shifts::of(launch.deterministic_seed);
    let mut memory = AddressSpace::new(shifts.move_mappings(MemoryPlan::new(launch.layout)));
    let cannot_map = |error: syscalls::Errno| {
        let reason = error.description().unwrap_or("unknown error");
        LaunchError::NotRunnable(format!("{}: cannot be loaded: {reason}", quoted(&executed_as)))
    };
    let executable =
        HiddenFile::duplicate(program.file()).map_err(host::errno_of).map_err(cannot_map)?;
    program.main.path.get_or_insert_with(|| link_to(&executable).into());
    let base = memory.plan().program_base;
    let main = program.main.map(&mut memory, Some(base)).map_err(cannot_map)?;
    let interpreter = program.interpreter.as_ref().map(|file| file.map(&mut memory, None));
    let interpreter = interpreter.transpose().map_err(cannot_map)?;
    memory.start_heap(main.extent.end + shifts.heap);

    let is_deterministic = launch.deterministic_seed.is_some();
    cpu.map_support_code(&mut memory).map_err(cannot_map)?;
    let has_vdso = launch.vdso && !is_deterministic && !launch.uses_unicorn(program.architecture());
    let vdso = has_vdso.then(|| share_vdso(&mut memory).ok()).flatten();
    let mut random_bytes = [0; 16];
    random.fill(&mut random_bytes);
    if !is_deterministic {
        let _ = memory.read(GuestAddr(host::auxiliary_value(libc::AT_RANDOM)), &mut random_bytes);
    }
    let contents = stack::StackContents {
        arguments: &arguments,
        environment: &launch.inheritance.environment,
        executed_as: executed_as.as_os_str(),
        random_bytes,
        machine: cpu.auxiliary_values(),
        program: &main,
        interpreter_base: interpreter.as_ref().map_or(0, |mapped| mapped.bias),
        vdso,
        layout: launch.layout,
        fixed_size: is_deterministic,
        shift: shifts.stack + launch.stack_shift,
        size: launch.stack_size,
    };
    let stack = contents.build(&mut memory, program.main.wants_executable_stack());
    let stack = stack.map_err(cannot_map)?;

    let entry = interpreter.as_ref().unwrap_or(&main).entry;
    let registers = cpu.initial_registers(GuestAddr(entry), stack.pointer);
    let sysroot = program.sysroot;
    Ok((memory, registers, Image { executable, executed_as, code: main.extent, stack, sysroot }))
}

#[cfg(fuzzing)]
impl Launch {
    /// Checks and maps the program, and unmaps it again.
    pub fn can_be_mapped(&self) -> bool {
        let Ok((_, program)) = find(self, None) else { return false };
        let mut memory = AddressSpace::new(MemoryPlan::new(self.layout));
        let base = memory.plan().program_base;
        let mapped = program.main.map(&mut memory, Some(base));
        memory.unmap(0..u64::MAX).is_ok() && mapped.is_ok()
    }
}

fn link_to(file: &HiddenFile) -> PathBuf {
    format!("/proc/self/fd/{}", file.number()).into()
}

/// Looks a program up as a shell does.
fn search(launch: &Launch) -> Result<(PathBuf, Program), LaunchError> {
    let (name, environment) = (&launch.program, &launch.inheritance.environment);
    let open = |path: PathBuf| Program::open_or_shell(&path, launch).map(|program| (path, program));
    if name.as_bytes().contains(&b'/') {
        return Ok(open(name.into())?);
    }
    let folders = environment.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    let mut denied = None;
    for folder in std::env::split_paths(folders.map_or(DEFAULT_PATH.as_ref(), OsStr::from_bytes)) {
        let candidate = if folder.as_os_str().is_empty() { ".".into() } else { folder }.join(name);
        if candidate.is_file() {
            match open(candidate) {
                Err(refusal) if refusal.is_denial() => denied = denied.or(Some(refusal)),
                result => return Ok(result?),
            }
        }
    }
    Err(denied.map_or_else(
        || {
            let hint = match Path::new(name).is_file() {
                true => format!(" (did you mean ./{}?)", quoted(name.as_ref())),
                false => String::new(),
            };
            LaunchError::NotFound(format!("{}: command not found{hint}", quoted(name.as_ref())))
        },
        LaunchError::from,
    ))
}

/// Lets the guest run the host's vDSO, and returns its address.
fn share_vdso(memory: &mut AddressSpace) -> SysResult {
    let start = host::auxiliary_value(libc::AT_SYSINFO_EHDR);
    let size = elf::image_size(memory, GuestAddr(start))?;
    memory.share_vdso(start..start + super::address_space::round_to_pages(size)?);
    Ok(start)
}

/// A path for a one-line message.
pub(super) fn quoted(path: &Path) -> String {
    let escape = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}
