//! Which of NVIDIA's libraries are loaded, and what is said when there are none.

use super::rig::{DRIVER, SET_12, SET_13, stand_in};
use crate::program::{Folder, Outcome};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Folders with copies of the stand-in. Only the driver is on the library path.
struct Machine {
    folder: Folder,
    stand_in: &'static Path,
}

impl Machine {
    fn new() -> Self {
        let own = Self { folder: Folder::new(), stand_in: stand_in() };
        own.install("driver", &[DRIVER]);
        own
    }

    fn install(&self, place: &str, names: &[&str]) -> PathBuf {
        let place = self.folder.path(place);
        fs::create_dir_all(&place).unwrap();
        names
            .iter()
            .for_each(|name| _ = fs::copy(self.stand_in.join(DRIVER), place.join(name)).unwrap());
        place
    }

    /// Installs the wheels of both releases in a virtual environment, which is returned.
    fn install_wheels(&self) -> PathBuf {
        let packages = "venv/lib/python3.12/site-packages/nvidia";
        self.install(&format!("{packages}/cu13/lib"), &SET_13);
        for (package, name) in ["cublas", "cusolver", "cuda_nvrtc"].into_iter().zip(SET_12) {
            self.install(&format!("{packages}/{package}/lib"), &[name]);
        }
        self.folder.path("venv")
    }

    /// A command with these places on the library path, and these settings of the stand-in.
    fn command(&self, places: &[&str], settings: &[(&str, &str)], arguments: &str) -> Command {
        let path = std::env::join_paths(
            ["driver"].iter().chain(places).map(|place| self.folder.path(place)),
        );
        let mut command = self.folder.command(arguments);
        command.env("LD_LIBRARY_PATH", path.unwrap()).env("HOME", self.folder.path(""));
        ["CHOLLA_CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"]
            .iter()
            .for_each(|name| _ = command.env_remove(name));
        command.envs(settings.iter().map(|(name, value)| (format!("STAND_IN_{name}"), value)));
        command
    }

    /// The files of the set that a report lists, from this machine's folder on.
    fn files(&self, report: &Value) -> Vec<String> {
        let (libraries, root) = (report["libraries"].as_array().unwrap(), self.folder.path(""));
        let relative = |library: &Value| {
            Path::new(library["path"].as_str().unwrap())
                .strip_prefix(&root)
                .unwrap()
                .display()
                .to_string()
        };
        assert_eq!(relative(&libraries[0]), format!("driver/{DRIVER}"));
        libraries[1..].iter().map(relative).collect()
    }
}

const DEVICES: &str = "devices --json";

#[test]
fn one_set_is_loaded_that_suits_the_driver_and_the_gpu() {
    let machine = Machine::new();
    machine.install("12", &SET_12);
    machine.install("13", &SET_13);
    machine.install("part", &SET_13[..1]);
    // A toolkit's stubs have plain names, and cannot run.
    machine.install("stubs", &[]);
    ["libcuda.so", "libcublas.so"]
        .iter()
        .for_each(|name| machine.folder.write(&format!("stubs/{name}"), "stub"));
    let chosen = |places: &[&str], settings: &[(&str, &str)], place: &str, set: [&str; 3]| {
        let report = Outcome::of(&mut machine.command(places, settings, DEVICES)).json();
        assert_eq!(machine.files(&report), set.map(|name| format!("{place}/{name}")), "{report}");
        report
    };
    let report = chosen(&["stubs", "12", "13"], &[], "13", SET_13);
    assert_eq!(
        report["libraries"][0],
        json!({"name": "driver", "version": "13.0", "path": machine.folder.path("driver").join(DRIVER)})
    );
    chosen(&["13", "12"], &[("version", "12040")], "12", SET_12);
    chosen(&["part", "12"], &[], "12", SET_12);
    // CUDA 13 does not compile for a V100.
    chosen(&["13", "12"], &[("capability", "70")], "12", SET_12);
    chosen(&["13", "12"], &[("cards", "2"), ("other_capability", "70")], "12", SET_12);
}

#[test]
fn the_wheels_of_an_environment_are_found() {
    let machine = Machine::new();
    let environment = machine.install_wheels();
    let packages = environment.join("lib/python3.12/site-packages");
    for (variable, value) in [
        ("VIRTUAL_ENV", &environment),
        ("CONDA_PREFIX", &environment),
        ("CHOLLA_CUDA_PATH", &packages),
    ] {
        for (driver, end) in
            [("13000", "cu13/lib/libnvrtc.so.13"), ("12000", "cuda_nvrtc/lib/libnvrtc.so.12")]
        {
            let report = Outcome::of(
                machine.command(&[], &[("version", driver)], DEVICES).env(variable, value),
            )
            .json();
            let path = Path::new(report["libraries"][3]["path"].as_str().unwrap());
            // A set that this machine has on its library path comes first, unless the variable replaces that path.
            let is_the_systems = variable != "CHOLLA_CUDA_PATH" && !path.starts_with(&environment);
            assert!(is_the_systems || machine.files(&report)[2].ends_with(end), "{report}");
        }
    }
}

#[test]
fn what_is_missing_is_named() {
    let machine = Machine::new();
    let check = |place: &Path, settings: &[(&str, &str)], words: &str| {
        let run = |arguments| {
            Outcome::of(machine.command(&[], settings, arguments).env("CHOLLA_CUDA_PATH", place))
        };
        assert!(run("devices").succeeds().stdout.contains(words), "{:?}", run("devices"));
        let report = run(DEVICES).json();
        assert!(report["devices"] == json!([]) && report["reason"].is_string());
        run("solve clean.mtx --device cuda").fails(5, &[words, "--device"]);
        assert_eq!(run("solve clean.mtx --device auto --json").json()["device"], "cpu");
    };
    let (twelve, thirteen) = (machine.install("12", &SET_12), machine.install("13", &SET_13));
    check(
        &thirteen,
        &[("cards", "0")],
        "no GPU that it can use (cuInit returned CUDA_ERROR_NO_DEVICE)",
    );
    check(&twelve, &[("version", "11080")], "CUDA 11.8");
    check(&thirteen, &[("version", "12040")], "driver is for CUDA 12.4, and there is no set");
    check(&twelve, &[("cusolver", "110401")], "libcusolver.so.11 is of CUDA 11");
    check(&thirteen, &[("capability", "70")], "does not compile for compute capability 7.0");
    check(&machine.install("empty", &[]), &[], "pip install \"cholla[cuda]\"");
    check(&machine.install("part", &SET_13[..2]), &[], "has no libnvrtc.so.13 with it");
    // The system's own reason, for a file of the set and for one that the set needs.
    for name in [SET_13[1], "libnvJitLink.so.13", "libnvrtc-builtins.so.13.0"] {
        let place = machine.install(&format!("bad-{name}"), &SET_13);
        fs::write(place.join(name), "cut off").unwrap();
        check(&place, &[], &format!("{name}: file too short"));
    }
    fs::write(machine.folder.path("driver").join(DRIVER), "cut off").unwrap();
    check(&thirteen, &[], "libcuda.so.1: file too short");
}

#[test]
fn a_gpu_that_the_compiler_does_not_know_is_not_listed() {
    let machine = Machine::new();
    let (place, settings) =
        (machine.install("13", &SET_13), [("cards", "2"), ("capability", "70")]);
    let run = |arguments| {
        Outcome::of(machine.command(&[], &settings, arguments).env("CHOLLA_CUDA_PATH", &place))
    };
    let report = run(DEVICES).json();
    assert!(
        report["devices"][0]["device"] == "cuda:1" && report["devices"][1].is_null(),
        "{report}"
    );
    assert!(report["unusable"][0].as_str().unwrap().contains("cuda:0"));
    run("solve clean.mtx --device cuda").fails(5, &["compute capability 7.0"]);
}
