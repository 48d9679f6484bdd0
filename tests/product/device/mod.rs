//! The device back end. One test body runs on the CPU, on the stand-in for NVIDIA's libraries, and on a GPU.

/// Declares the tests of bodies that take a [`rig::Backend`]: `BODY::cpu`, `BODY::stand_in` and `BODY::gpu`.
macro_rules! device_tests {
    (everywhere: $($name:ident),+ $(,)?) => { $(device_tests!(@body $name cpu stand_in gpu);)+ };
    (on_devices: $($name:ident),+ $(,)?) => { $(device_tests!(@body $name stand_in gpu);)+ };
    (on_stand_in: $($name:ident),+ $(,)?) => { $(device_tests!(@body $name stand_in);)+ };
    (@body $name:ident $($backend:ident)+) => {
        mod $name {
            use super::super::rig;
            $(device_tests!(@$backend $name);)+
        }
    };
    (@cpu $name:ident) => {
        #[test]
        fn cpu() {
            super::$name(rig::Backend::Cpu)
        }
    };
    (@stand_in $name:ident) => {
        #[test]
        #[cfg_attr(not(target_os = "linux"), ignore = "the stand-in needs Linux")]
        fn stand_in() {
            rig::on_stand_in(concat!(module_path!(), "::stand_in"), super::$name)
        }
    };
    (@gpu $name:ident) => {
        #[test]
        #[ignore = "needs a GPU"]
        fn gpu() {
            super::$name(rig::Backend::Gpu)
        }
    };
}

mod accuracy;
mod arrays;
mod calls;
#[cfg(target_os = "linux")]
mod command_line;
mod failures;
mod iterations;
mod kronmult;
#[cfg(target_os = "linux")]
mod loading;
pub mod rig;
mod saving;
mod sharing;
mod solves;
mod trial;
