//! One floating-point mode on every worker.
//!
//! A new thread inherits the mode of whichever thread starts it, and a host program may have set
//! any. Results would then depend on who ran which task. So each worker, the caller included,
//! rounds to nearest with all traps masked, and flushes subnormal numbers or not as the run asks.
//! On processors other than x86-64 and AArch64 the mode is left alone.

use std::hint::black_box;

/// Calls `work` in the workers' mode, and restores the thread's own afterwards, also on a panic.
pub fn with_float_mode(flush_subnormals: bool, work: &mut dyn FnMut()) {
    struct Restore(register::Bits);
    impl Drop for Restore {
        fn drop(&mut self) {
            register::write(self.0);
        }
    }

    let own = register::read();
    let wanted = own & !register::CONTROLS
        | register::STANDARD
        | if flush_subnormals { register::FLUSH } else { 0 };
    // Writing the register stalls the pipeline, so it is done only for a change.
    let _restore = (wanted != own).then(|| {
        register::write(wanted);
        Restore(own)
    });
    // The compiler knows of no modes. An opaque call keeps it from moving arithmetic out.
    black_box(work)();
}

/// MXCSR: bits 0 to 5 are status, 6 reads subnormals as zero, 7 to 12 mask the traps, 13 and 14
/// choose the rounding, and 15 flushes subnormal results.
#[cfg(target_arch = "x86_64")]
pub(crate) mod register {
    use std::arch::asm;

    pub type Bits = u32;
    pub const CONTROLS: Bits = 0xffc0;
    pub const STANDARD: Bits = 0x1f80;
    pub const FLUSH: Bits = 1 << 15 | 1 << 6;

    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: the instruction writes four bytes, to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: Bits) {
        // SAFETY: the instruction reads four bytes, and callers set no reserved bit. Flushing
        // departs from the mode that Rust assumes only in the values of subnormal numbers, and
        // `RunOptions::flush_subnormals` tells its user so.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR: bits 0 to 2 choose alternative handling, 8 to 12 and 15 enable the traps, 22 and 23 choose
/// the rounding, 24 flushes subnormals, and 25 replaces each NaN by the default one.
#[cfg(target_arch = "aarch64")]
pub(crate) mod register {
    use std::arch::asm;

    pub type Bits = u64;
    pub const CONTROLS: Bits = 0x03c0_9f07;
    pub const STANDARD: Bits = 0;
    pub const FLUSH: Bits = 1 << 24;

    pub fn read() -> Bits {
        let bits;
        // SAFETY: any program may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: Bits) {
        // SAFETY: any program may write this register, and callers set no reserved bit. Flushing
        // departs from the mode that Rust assumes only in the values of subnormal numbers, and
        // `RunOptions::flush_subnormals` tells its user so.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Bits = u32;
    pub const CONTROLS: Bits = 0;
    pub const STANDARD: Bits = 0;
    pub const FLUSH: Bits = 0;

    pub fn read() -> Bits {
        0
    }

    pub fn write(_: Bits) {}
}
