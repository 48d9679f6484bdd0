//! The control of an exponential integrator's step length: Hairer, Nørsett and Wanner, *Solving
//! Ordinary Differential Equations I*, §II.4.

use cholla_kernels::general::Store;
use cholla_kernels::vectors::scaled_squares;

use crate::schemes::Stepper;
use crate::space::BAND;
use crate::{Breakdown, Failure, Scheme, Space, System};

/// The fraction of a step's allowed error that each φ-function may make. Their weights add up to 79.
const KRYLOV_FRACTION: f64 = 1e-3;

/// How the steps are chosen.
#[derive(Clone, Copy, Debug)]
pub struct Control {
    /// Entry i may be off by `absolute + relative·|yᵢ|` in each step, in the root mean square.
    pub absolute: f64,
    /// See `absolute`.
    pub relative: f64,
    /// The length of the first step to try.
    pub first_step: f64,
    /// If given, this many equal steps are taken, whatever their errors, in place of adaptive ones.
    pub equal_steps: Option<usize>,
    /// The most steps to try.
    pub most_steps: usize,
}

/// How far an integration got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reached {
    /// The time of the state, which is exactly the end unless it gave up.
    pub time: f64,
    /// Steps taken.
    pub accepted: usize,
    /// Steps that were tried and rejected.
    pub rejected: usize,
}

/// Advances y from time 0 to `end`, or until the steps run out or grow too short to move the time.
pub fn integrate<E: Failure>(
    space: Space,
    scheme: &Scheme,
    system: &mut dyn System<E>,
    y: &mut [f64],
    end: f64,
    control: Control,
) -> Result<Reached, E> {
    let Control { absolute, relative, equal_steps, .. } = control;
    let mut stepper = Stepper::new::<E>(space.part(0.0), scheme)?;
    let (mut next, mut difference) = (space.zeros(1)?, space.zeros(1)?);
    let mut proposed = equal_steps.map_or(control.first_step, |steps| end / steps as f64);
    let (mut reached, root_n) = (Reached::default(), (space.len as f64).sqrt());
    while reached.time < end && reached.accepted + reached.rejected < control.most_steps {
        space.progress.check().map_err(Breakdown::from)?;
        let left = end - reached.time;
        let is_last = equal_steps.map_or(proposed >= left, |steps| reached.accepted + 1 == steps);
        let h = if is_last { left } else { proposed };
        if reached.time + h == reached.time {
            break;
        }
        let least = y.iter().fold(f64::INFINITY, |least, value| least.min(value.abs()));
        let accuracy = KRYLOV_FRACTION * root_n * (absolute + relative * least) / h;
        let mut error = f64::INFINITY;
        if stepper.prepare(system, y, h, accuracy)? {
            next.copy_from_slice(y);
            stepper.combine(scheme.result, h, &mut next, Store::Add);
            let weights =
                std::array::from_fn(|stage| scheme.result[stage] - scheme.estimate[stage]);
            stepper.combine(weights, h, &mut difference, Store::Set);
            let bands = difference.chunks(BAND).zip(y.chunks(BAND)).zip(next.chunks(BAND));
            let sums = space.map(3, bands, |((difference, y), next)| {
                let is_finite = next.iter().all(|value| value.is_finite());
                is_finite.then(|| scaled_squares(difference, y, next, absolute, relative))
            });
            let sum = sums.into_iter().sum::<Option<f64>>().filter(|sum| !sum.is_nan());
            error = sum.map_or(error, |sum| sum.min(f64::MAX).sqrt() / root_n);
        }
        if error <= 1.0 || (equal_steps.is_some() && error.is_finite()) {
            y.copy_from_slice(&next);
            reached.time = if is_last { end } else { reached.time + h };
            reached.accepted += 1;
            space.progress.advance(h / end);
        } else {
            reached.rejected += 1;
        }
        match equal_steps {
            None => proposed = h * (0.9 * error.powf(-0.25)).clamp(0.2, 5.0),
            Some(_) if reached.rejected > 0 => break,
            Some(_) => {}
        }
    }
    Ok(reached)
}
