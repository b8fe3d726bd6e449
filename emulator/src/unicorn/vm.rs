//! Unicorn's C interface, made safe.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

use unicorn_engine_sys as sys;
use unicorn_engine_sys::{ControlType, HookType, MemType, Prot, uc_engine, uc_error};

use crate::address::PAGE_SIZE;
use crate::{Architecture, Foreign};

pub(super) const USER_SPACE_END: u64 = 1 << 47;
/// A range that ends before it starts means every address.
const EVERYWHERE: (u64, u64) = (1, 0);
/// The first release with the virtual TLB as it is used here.
const OLDEST_VERSION: u32 = 0x0201_0000;

/// What Unicorn reports while it runs.
pub(super) trait Hooks {
    /// One of Unicorn's translations is about to run.
    fn translation(&mut self, code: Range<u64>);

    /// The instruction at a checkpoint is about to run.
    fn checkpoint(&mut self, address: u64);

    /// Comes once for each piece of an access.
    fn access(&mut self, address: u64);

    /// An exception, by Unicorn's number for it.
    fn exception(&mut self, number: u32);

    /// x86-64's `syscall`; elsewhere that is an exception.
    fn system_call(&mut self);

    /// Where a page is, and its `PROT_*` bits. `None` stops the guest, and is to be followed by
    /// [`Vm::forget_pages`].
    fn page(&mut self, address: u64, wanted: i32) -> Option<(u64, i32)>;

    /// How far into the page that was denied a data access was.
    fn denied_at(&mut self, offset: u64);
}

/// Holds the hooks while Unicorn runs.
type Listener = Cell<Option<NonNull<dyn Hooks>>>;

/// Lives as long as the process.
pub(super) struct Vm {
    cpu: Cpu,
    listener: &'static Listener,
    initial_state: *mut sys::uc_context,
}

/// The part of a [`Vm`] that hooks may use.
#[derive(Clone, Copy)]
pub(super) struct Cpu(*mut uc_engine);

impl Cpu {
    /// For a register of up to 16 bytes.
    #[inline]
    pub(super) fn read_wide(self, register: i32) -> u128 {
        let mut value = 0_u128;
        // SAFETY: none of the registers that are named in `state` is larger.
        unsafe { sys::uc_reg_read(self.0, register, (&raw mut value).cast()) };
        value
    }

    #[inline]
    pub(super) fn read(self, register: i32) -> u64 {
        self.read_wide(register) as u64
    }

    pub(super) fn write(self, register: i32, value: impl Into<u128>) {
        let value: u128 = value.into();
        // SAFETY: as for reading.
        unsafe { sys::uc_reg_write(self.0, register, (&raw const value).cast()) };
    }

    /// From a hook, stops before the instruction that it is about.
    pub(super) fn stop(self) {
        // SAFETY: the handle is never closed.
        unsafe { sys::uc_emu_stop(self.0) };
    }
}

/// The request that `UC_CTL_WRITE` makes.
fn control(kind: ControlType, arguments: u32) -> ControlType {
    ControlType(kind.0 | arguments << 26 | 1 << 30)
}

fn check(status: uc_error) -> Result<(), String> {
    Result::from(status).map_err(|error| format!("cannot start Unicorn: {error}"))
}

impl Vm {
    pub(super) fn new(architecture: Architecture, reports_accesses: bool) -> Result<Self, String> {
        use sys::{Arch, Mode};
        let (arch, mode, model) = match architecture {
            Architecture::X86_64 => (Arch::X86, Mode::MODE_64, sys::X86CpuModel::NEHALEM as i32),
            Architecture::Foreign(Foreign::Aarch64) => {
                (Arch::ARM64, Mode::ARM, sys::Arm64CpuModel::MAX as i32)
            }
            Architecture::Foreign(Foreign::Riscv64) => {
                (Arch::RISCV, Mode::RISCV64, sys::Riscv64CpuModel::ANY as i32)
            }
        };
        let (mut handle, mut initial_state) = (null_mut(), null_mut());
        // SAFETY: each control gets the arguments that `unicorn.h` gives it. Unicorn touches a page
        // of the region only after `Hooks::page` has said that it is the guest's.
        unsafe {
            if sys::uc_version(null_mut(), null_mut()) < OLDEST_VERSION {
                return Err("this emul was linked with a Unicorn older than 2.1; build it again with UNICORN_NO_PKG_CONFIG=1".into());
            }
            check(sys::uc_open(arch, mode, &mut handle))?;
            check(sys::uc_ctl(handle, control(ControlType::CPU_MODEL, 1), model))?;
            check(sys::uc_ctl(
                handle,
                control(ControlType::TLB_TYPE, 1),
                sys::TlbType::VIRTUAL as i32,
            ))?;
            // With a list of exits, and none in it, no address ends a run.
            check(sys::uc_ctl(handle, control(ControlType::UC_USE_EXITS, 1), 1))?;
            let (size, memory) = (USER_SPACE_END - PAGE_SIZE, PAGE_SIZE as *mut c_void);
            check(sys::uc_mem_map_ptr(handle, PAGE_SIZE, size, Prot::ALL.0, memory))?;
            super::state::enable_features(Cpu(handle), architecture);
            check(sys::uc_context_alloc(handle, &mut initial_state))?;
            check(sys::uc_context_save(handle, initial_state))?;
        }
        let vm = Self { cpu: Cpu(handle), listener: Box::leak(Box::default()), initial_state };
        vm.hook(HookType::BLOCK, on_translation as _, EVERYWHERE)?;
        vm.hook(HookType::INTR, on_exception as _, EVERYWHERE)?;
        vm.hook(HookType::TLB_FILL, on_page as _, EVERYWHERE)?;
        vm.hook(
            HookType::MEM_READ_UNMAPPED | HookType::MEM_WRITE_UNMAPPED,
            on_unmapped as _,
            EVERYWHERE,
        )?;
        if reports_accesses {
            vm.hook(HookType::MEM_READ | HookType::MEM_WRITE, on_access as _, EVERYWHERE)?;
        }
        if architecture == Architecture::X86_64 {
            vm.hook(HookType::INSN, on_system_call as _, EVERYWHERE)?;
        }
        Ok(vm)
    }

    fn hook(
        &self,
        kind: HookType,
        callback: *mut c_void,
        (first, last): (u64, u64),
    ) -> Result<(), String> {
        let listener = std::ptr::from_ref(self.listener).cast_mut().cast();
        let instruction = sys::X86Insn::SYSCALL as i32;
        // SAFETY: each callback has the signature of its kind, and the listener is never freed.
        // Only an instruction hook reads the last argument.
        check(unsafe {
            sys::uc_hook_add(
                self.cpu.0,
                &mut 0,
                kind.0 as i32,
                callback,
                listener,
                first,
                last,
                instruction,
            )
        })
    }

    pub(super) fn cpu(&self) -> Cpu {
        self.cpu
    }

    /// Runs from `pc` until a hook stops it or the guest faults.
    pub(super) fn start(&mut self, pc: u64, hooks: &mut dyn Hooks) -> uc_error {
        // SAFETY: only the lifetime changes, and the pointer is taken away before that ends.
        self.listener
            .set(Some(unsafe { std::mem::transmute::<&mut dyn Hooks, NonNull<dyn Hooks>>(hooks) }));
        // SAFETY: the guest reaches only its own pages.
        let status = unsafe { sys::uc_emu_start(self.cpu.0, pc, 0, 0, 0) };
        self.listener.set(None);
        status
    }

    /// Takes effect in code that is translated from now on.
    pub(super) fn add_checkpoint(&mut self, address: u64) {
        self.hook(HookType::CODE, on_checkpoint as _, (address, address))
            .expect("there is memory for a hook");
    }

    /// To be followed by [`Self::forget_pages`], as it may put any page in the TLB.
    pub(super) fn forget_code(&mut self, code: Range<u64>) {
        // SAFETY: the control takes two addresses, and nothing is running.
        unsafe {
            sys::uc_ctl(self.cpu.0, control(ControlType::TB_REMOVE_CACHE, 2), code.start, code.end)
        };
    }

    pub(super) fn forget_pages(&mut self) {
        // SAFETY: the control takes no arguments.
        unsafe { sys::uc_ctl(self.cpu.0, control(ControlType::TLB_FLUSH, 0)) };
    }

    /// Otherwise x86's next exception would be a double fault. The registers are lost.
    pub(super) fn forget_exception(&mut self) {
        // SAFETY: the context is this VM's.
        unsafe { sys::uc_context_restore(self.cpu.0, self.initial_state) };
    }
}

/// Gives `None` outside [`Vm::start`].
#[inline(always)]
fn notify<T>(listener: &Listener, call: impl FnOnce(&mut dyn Hooks) -> T) -> Option<T> {
    // SAFETY: `start` holds the only other reference, and no hook does what would call another.
    listener.get().map(|mut hooks| call(unsafe { hooks.as_mut() }))
}

extern "C" fn on_translation(_: *mut uc_engine, address: u64, size: u32, listener: &Listener) {
    notify(listener, |hooks| hooks.translation(address..address + u64::from(size)));
}

extern "C" fn on_checkpoint(_: *mut uc_engine, address: u64, _: u32, listener: &Listener) {
    notify(listener, |hooks| hooks.checkpoint(address));
}

extern "C" fn on_access(
    _: *mut uc_engine,
    _: MemType,
    address: u64,
    _: i32,
    _: i64,
    listener: &Listener,
) {
    notify(listener, |hooks| hooks.access(address));
}

extern "C" fn on_exception(_: *mut uc_engine, number: u32, listener: &Listener) {
    notify(listener, |hooks| hooks.exception(number));
}

extern "C" fn on_system_call(_: *mut uc_engine, listener: &Listener) {
    notify(listener, |hooks| hooks.system_call());
}

extern "C" fn on_unmapped(
    _: *mut uc_engine,
    _: MemType,
    offset: u64,
    _: i32,
    _: i64,
    listener: &Listener,
) -> bool {
    notify(listener, |hooks| hooks.denied_at(offset));
    false
}

/// Unicorn's permission bits are the kernel's.
extern "C" fn on_page(
    _: *mut uc_engine,
    address: u64,
    kind: MemType,
    entry: &mut sys::TlbEntry,
    listener: &Listener,
) -> bool {
    let wanted = match kind {
        MemType::WRITE => libc::PROT_WRITE,
        MemType::FETCH => libc::PROT_EXEC,
        _ => libc::PROT_READ,
    };
    // Forgetting code looks its page up, which may be gone, and does not touch it.
    let page =
        notify(listener, |hooks| hooks.page(address, wanted)).unwrap_or(Some((address, wanted)));
    // Only an access to the first page, which is not in the region, tells its exact address.
    let page = page.or((wanted != libc::PROT_EXEC).then_some((0, wanted)));
    page.map(|(paddr, rights)| *entry = sys::TlbEntry { paddr, perms: Prot(rights as u32) })
        .is_some()
}
