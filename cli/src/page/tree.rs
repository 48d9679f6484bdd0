//! The supernode tree as boxes whose areas are their work. Each has its subtrees side by side under
//! it. O(supernodes) time, and no recursion.
//!
//! Supernodes too small to see are put together: along a chain into one box, and whole subtrees into
//! another. That bounds the number of boxes whatever the tree's shape.

use super::{legend, percent};
use crate::units::{count, counted};
use cholla::Supernode;

/// A subtree with less than this fraction of the work is not taken apart. It is about three pixels
/// wide, and there are at most a few boxes for each such fraction.
const LEAST_SHARE: f64 = 1.0 / 400.0;

/// Some supernodes.
#[derive(Clone, Copy, Default)]
struct Load {
    supernodes: usize,
    columns: usize,
    flops: f64,
}

impl Load {
    fn add(&mut self, more: Self) {
        self.supernodes += more.supernodes;
        self.columns += more.columns;
        self.flops += more.flops;
    }

    fn describe(self, total: f64) -> String {
        let (nodes, columns) =
            (counted(self.supernodes, "supernode"), counted(self.columns, "column"));
        format!("{nodes}, {columns}, {} of the operations", percent(self.flops / total))
    }
}

/// A chain of supernodes, and all that is under it.
#[derive(Default)]
struct Branch {
    chain: Load,
    /// The subtrees that are not taken apart.
    twigs: Load,
    /// The others.
    branches: Vec<usize>,
    flops: f64,
}

/// The branches, each after those under it. The last stands for the whole forest, and has no chain.
fn branches(supernodes: &[Supernode], least: f64) -> Vec<Branch> {
    let top = supernodes.len();
    let mut twigs = vec![Load::default(); top + 1];
    // The finished branches whose parent is yet to come, each with that parent.
    let (mut all, mut waiting) = (Vec::<Branch>::new(), Vec::<(usize, usize)>::new());
    for index in 0..=top {
        let node = supernodes.get(index);
        let mut chain = node.map_or(Load::default(), |node| Load {
            supernodes: 1,
            columns: node.columns().len(),
            flops: node.flops(),
        });
        let parent = node.and_then(Supernode::parent).unwrap_or(top);
        let below: Vec<_> =
            waiting.extract_if(.., |pair| pair.0 == index).map(|pair| pair.1).collect();
        let flops =
            chain.flops + twigs[index].flops + below.iter().map(|&b| all[b].flops).sum::<f64>();
        match below[..] {
            [] if index < top && flops < least => {
                chain.add(twigs[index]);
                twigs[parent].add(chain);
            }
            [only]
                if index < top
                    && all[only].chain.flops + all[only].twigs.flops < least
                    && chain.flops < least =>
            {
                all[only].chain.add(chain);
                all[only].twigs.add(twigs[index]);
                all[only].flops = flops;
                waiting.push((parent, only));
            }
            _ => {
                waiting.push((parent, all.len()));
                all.push(Branch { chain, twigs: twigs[index], branches: below, flops });
            }
        }
    }
    all
}

pub fn draw(supernodes: &[Supernode]) -> String {
    let total: f64 = supernodes.iter().map(Supernode::flops).sum();
    if supernodes.is_empty() {
        return "<p>The matrix has no rows.</p>".into();
    }
    let all = branches(supernodes, LEAST_SHARE * total);
    // The least columns of each colour but the first, which `style.css` knows as `w0` to `w3`.
    let widest = supernodes.iter().map(|node| node.columns().len()).fold(0, usize::max);
    let widths = [4, 2, 1].map(|part| (widest / 3).next_power_of_two().max(8) / part);
    let mut boxes = String::new();
    let mut add_box = |load: Load, class: &str, label: &str, [left, top, width]: [f64; 3]| {
        let height = 1e4 * load.flops / total / width;
        if load.supernodes > 0 {
            boxes += &format!(
                "<div class=\"{class}\" style=\"left:{left:.3}%;top:{top:.3}%;width:{width:.3}%;height:{height:.3}%\" \
                 title=\"{}\">{label}</div>\n",
                load.describe(total)
            );
        }
        height
    };
    let mut pending = vec![(all.len() - 1, [0.0, 0.0, 100.0])];
    while let Some((index, [mut left, top, width])) = pending.pop() {
        let Branch { chain, twigs, ref branches, flops } = all[index];
        let mean = chain.columns / chain.supernodes.max(1);
        let class = format!("w{}", widths.iter().filter(|&&least| mean >= least).count());
        let label = format!(
            "<span>{}<span> · {}</span></span>",
            percent(chain.flops / total),
            counted(chain.columns, "column")
        );
        let top = top + add_box(chain, &class, &label, [left, top, width]);
        let for_a_flop = width / (flops - chain.flops);
        for &branch in branches {
            pending.push((branch, [left, top, all[branch].flops * for_a_flop]));
            left += all[branch].flops * for_a_flop;
        }
        add_box(twigs, "twigs", "", [left, top, twigs.flops * for_a_flop]);
    }
    let [narrow, middling, wide] = widths.map(count);
    let legend = legend([
        ("w3", format!("from {wide} columns")),
        ("w2", format!("from {middling}")),
        ("w1", format!("from {narrow}")),
        ("w0", "narrower".into()),
        ("twigs", "small subtrees together".into()),
    ]);
    format!(
        "<p>{}, with the root at the top. A box’s area is its fraction of the operations. It waits for the \
         boxes under it, and boxes side by side are independent.</p>\n<div class=\"tree\">\n{boxes}</div>\n{legend}",
        counted(supernodes.len(), "supernode")
    )
}
