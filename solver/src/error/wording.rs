//! Numbers and sizes as messages give them.

use num_complex::Complex64;

pub(super) fn not_symmetric(
    row: usize,
    column: usize,
    value: Complex64,
    mirror: Complex64,
) -> String {
    let complex = value.im != 0.0 || mirror.im != 0.0;
    let property = if complex { "Hermitian (conjugate symmetric)" } else { "symmetric" };
    let (row, column, value, mirror) = (row + 1, column + 1, number(value), number(mirror));
    let start = format!("the matrix is not {property}: entry ({row}, {column}) is {value}");
    if row == column {
        format!("{start}, but the diagonal must be real")
    } else {
        format!(
            "{start} but entry ({column}, {row}) is {mirror}; if one triangle is right, use it alone"
        )
    }
}

pub(super) fn inertia_in_doubt(replaced: usize, row: Option<usize>) -> String {
    let cause = match row.map(|row| row + 1) {
        None => "the factor is not accurate enough to tell it".into(),
        Some(row) if replaced == 1 => format!("the pivot of row {row} was replaced"),
        Some(row) => format!("{replaced} pivots were replaced, that of row {row} among them"),
    };
    format!(
        "the inertia is in doubt, since {cause}: the matrix is singular or needs numerical pivoting, \
         which cholla does not do; regularise it, or try another ordering"
    )
}

pub(super) fn real(value: f64) -> String {
    if value == 0.0 || (1e-4..1e15).contains(&value.abs()) {
        format!("{value}")
    } else {
        format!("{value:e}")
    }
}

pub(super) fn number(value: Complex64) -> String {
    if value.im == 0.0 {
        return real(value.re);
    }
    let sign = if value.im < 0.0 { '-' } else { '+' };
    format!("{}{sign}{}i", real(value.re), real(value.im.abs()))
}

pub(super) fn size(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} bytes"),
        power => {
            let scaled = bytes as f64 / 1024f64.powi(power as i32);
            format!("{scaled:.1} {} ({bytes} bytes)", units[power as usize - 1])
        }
    }
}
