//! `cholla devices`: the CUDA GPUs that `--device` can name.

use crate::report::Report;
use crate::units::bytes;
use serde_json::json;

/// List the CUDA GPUs, or say why there are none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cholla devices --json
  cholla solve stiffness.mtx --device cuda:1")]
pub struct Devices {}

impl Devices {
    pub fn run(&self) -> Report {
        let (mut report, found) = (Report::default(), cholla::devices());
        let mut list = Vec::new();
        for gpu in found.iter().flatten() {
            let (device, (major, minor)) = (gpu.device().to_string(), gpu.capability());
            let (name, memory, fast) = (gpu.name(), gpu.memory(), gpu.has_fast_double());
            let note = if fast { "" } else { "; slow in double precision, so auto passes it over" };
            let size = bytes(memory);
            report
                .line(&device, format!("{name}, {size}, compute capability {major}.{minor}{note}"));
            list.push(json!({
                "device": device,
                "name": name,
                "memory": memory,
                "capability": format!("{major}.{minor}"),
                "fast_double": fast,
            }));
        }
        let reason = found.err().map(|error| error.to_string());
        if let Some(reason) = &reason {
            report.bare_line(reason);
        }
        report.key("devices", list).key("reason", reason);
        report
    }
}
