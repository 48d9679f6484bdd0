//! The tasks of one factorization, in a lane for each thread.

use super::{legend, percent};
use crate::units::{count, counted, seconds};
use cholla::{Device, Trace, TracedTask};
use std::collections::BTreeMap;

/// More lanes than these would fill several screens, so only the busiest are drawn.
const MOST_LANES: usize = 64;

/// The most bars in all lanes, at about 110 bytes each, and in one lane, where it is one a pixel.
const MOST_BARS: usize = 10_000;
const MOST_BARS_IN_A_LANE: usize = 1_000;

/// The kinds of task that have a colour in `style.css`, and what they do.
const KINDS: [(&str, &str); 6] = [
    ("panels", "whole subtrees and panels"),
    ("herk", "updates of a diagonal block"),
    ("potrf", "its factorization"),
    ("gemm", "updates of a block under it"),
    ("trsm", "its triangular solve"),
    ("gather", "updates for the device"),
];

pub struct Timeline {
    pub trace: Trace,
    pub device: Device,
    /// Whether it is of another matrix with the same pattern.
    pub is_stand_in: bool,
}

fn length(task: &TracedTask) -> f64 {
    (task.end() - task.start()).as_secs_f64()
}

fn busy<'a>(tasks: impl IntoIterator<Item = &'a TracedTask>) -> f64 {
    tasks.into_iter().map(length).sum()
}

pub fn draw(&Timeline { ref trace, device, is_stand_in }: &Timeline) -> String {
    let tasks: Vec<_> = trace.tasks().collect();
    let (Some(start), Some(end)) =
        (tasks.iter().map(TracedTask::start).min(), tasks.iter().map(TracedTask::end).max())
    else {
        return "<p>There were no tasks.</p>".into();
    };
    let span = (end - start).as_secs_f64().max(f64::MIN_POSITIVE);
    let position = |time: std::time::Duration| (time - start).as_secs_f64() / span;

    let mut lanes = BTreeMap::<usize, Vec<TracedTask>>::new();
    tasks.iter().for_each(|&task| lanes.entry(task.worker()).or_default().push(task));
    let (used, mut lanes) = (lanes.len(), Vec::from_iter(lanes));
    lanes.sort_by(|a, b| busy(&b.1).total_cmp(&busy(&a.1)));
    lanes.truncate(MOST_LANES);
    lanes.sort_by_key(|lane| lane.0);

    let slots = (MOST_BARS / lanes.len()).min(MOST_BARS_IN_A_LANE) as f64;
    let slot = |task: &TracedTask| (position(task.start()) * slots) as usize;
    let mut html = String::new();
    for (worker, tasks) in &lanes {
        html += &format!(
            "<span>{worker}</span><svg viewBox=\"0 0 1000 1\" preserveAspectRatio=\"none\">\n"
        );
        // Tasks that start together are one bar, in the colour of the longest.
        for together in tasks.chunk_by(|a, b| slot(a) == slot(b)) {
            let longest = together.iter().max_by(|a, b| length(a).total_cmp(&length(b)));
            let kind = longest.map_or("", TracedTask::kind);
            let (left, right) =
                (position(together[0].start()), position(together[together.len() - 1].end()));
            let others = match together.len() - 1 {
                0 => String::new(),
                more => format!(" and {} more", count(more)),
            };
            html += &format!(
                "<rect class=\"{kind}\" x=\"{:.2}\" width=\"{:.2}\" height=\"1\"><title>{kind}{others}, {}</title></rect>\n",
                1e3 * left,
                // A gap sets a bar apart from the next, without swallowing a thin one.
                (1e3 * (right - left) - 1.0).max(850.0 * (right - left)),
                seconds(busy(together)),
            );
        }
        html += &format!("</svg><span>{}</span>\n", percent(busy(tasks) / span));
    }

    let mut notes = String::new();
    if used > lanes.len() {
        notes += &format!(" Only the {MOST_LANES} busiest threads are drawn.");
    }
    if device != Device::Cpu {
        notes += &format!(
            " The tasks of {device} show only as the moments at which they were handed over."
        );
    }
    let legend = legend(KINDS.into_iter().filter_map(|(kind, meaning)| {
        let time = busy(tasks.iter().filter(|task| task.kind() == kind));
        (time > 0.0)
            .then(|| (kind, format!("<b>{kind}</b> {meaning}, {}", percent(time / busy(&tasks)))))
    }));
    let subject = if is_stand_in {
        "The factorization of a definite matrix with the same pattern"
    } else {
        "A second factorization"
    };
    let axis =
        [0.5, 1.0].map(|fraction| format!("<span>{}</span>", seconds(fraction * span))).concat();
    format!(
        "<p>{subject}: {} on {}.{notes}</p>\n\
         <div class=\"lanes\" style=\"--lanes:{}\">\n<span>thread</span><span></span><span>busy</span>\n\
         {html}<div class=\"axis\"><span>0</span>{axis}</div>\n</div>\n{legend}",
        counted(tasks.len(), "task"),
        counted(used, "thread"),
        lanes.len(),
    )
}
