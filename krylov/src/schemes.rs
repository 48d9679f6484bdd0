//! One step of an exponential integrator for y' = F(y), from its table of weights.
//!
//! With f = F(y), J = F'(y) and D(u) = F(u) − f − J·(u − y), a step makes seven *stages*. Each is a
//! φ-function of h·J times f, D(u₁) or D(u₂), so three Krylov spaces serve them all. The two points u
//! and the result are y plus h times a combination of stages.

use cholla_kernels::general::Store;

use crate::arnoldi::{self, Function};
use crate::space::magnitude;
use crate::{Failure, Limits, Space};

/// The autonomous system y' = F(y).
pub trait System<E> {
    /// Sets `rate` to F(y).
    fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> Result<(), E>;

    /// Sets `product` to F'(y)·v.
    fn jacobian_times(&mut self, y: &[f64], v: &[f64], product: &mut [f64]) -> Result<(), E>;
}

pub(crate) const STAGES: usize = 7;

/// The products with J that the stages of one vector may take. A step that needs more is too long.
const MOST_PRODUCTS: usize = 20_000;

/// An integrator of order 4, with an estimate of order 3.
pub struct Scheme {
    /// For f, D(u₁) and D(u₂): the functions of it, with their times as fractions of the step.
    functions: [&'static [Function]; 3],
    /// The weights of u₁ and u₂ on the stages before them.
    points: [&'static [f64]; 2],
    pub(crate) result: [f64; STAGES],
    pub(crate) estimate: [f64; STAGES],
}

impl Scheme {
    /// Hochbruck, Ostermann and Schweitzer, SIAM J. Numer. Anal. 47 (2009).
    pub const EXPRB43: Self = Self {
        functions: [&[(1, 0.5), (1, 1.0)], &[(1, 1.0), (3, 1.0), (4, 1.0)], &[(3, 1.0), (4, 1.0)]],
        points: [&[0.5, 0.0], &[0.0, 1.0, 1.0, 0.0, 0.0]],
        result: [0.0, 1.0, 0.0, 16.0, -48.0, -2.0, 12.0],
        estimate: [0.0, 1.0, 0.0, 16.0, 0.0, -2.0, 0.0],
    };

    /// Hochbruck, Lubich and Selhofer, SIAM J. Sci. Comput. 19 (1998).
    pub const EXP4: Self = Self {
        functions: [THIRDS, THIRDS, &[(1, 1.0 / 3.0)]],
        points: [
            &[-7.0 / 300.0, 97.0 / 150.0, -37.0 / 300.0],
            &[59.0 / 300.0, -7.0 / 75.0, 269.0 / 300.0, 2.0 / 3.0, 2.0 / 3.0, 2.0 / 3.0],
        ],
        result: [0.0, 0.0, 1.0, 1.0, -4.0 / 3.0, 1.0, 1.0 / 6.0],
        estimate: [0.0, 0.0, 1.0, -0.5, -2.0 / 3.0, 0.5, 0.5],
    };
}

const THIRDS: &[Function] = &[(1, 1.0 / 3.0), (1, 2.0 / 3.0), (1, 1.0)];

/// The vectors of a step.
pub(crate) struct Stepper<'a> {
    space: Space<'a>,
    scheme: &'a Scheme,
    stages: Vec<f64>,
    /// f, J·(u − y), F(u) or D(u), and u − y or u.
    work: Vec<f64>,
}

impl<'a> Stepper<'a> {
    pub fn new<E: Failure>(space: Space<'a>, scheme: &'a Scheme) -> Result<Self, E> {
        Ok(Self { space, scheme, stages: space.zeros(STAGES)?, work: space.zeros(4)? })
    }

    /// Makes the stages of a step of length h from y, each to within `accuracy` in the 2-norm.
    /// Tells whether it could: a step that is too long may overflow or need too many products.
    pub fn prepare<E: Failure>(
        &mut self,
        system: &mut dyn System<E>,
        y: &[f64],
        h: f64,
        accuracy: f64,
    ) -> Result<bool, E> {
        let (space, n, mut made) = (self.space, self.space.len, 0);
        let (known, rest) = self.work.split_at_mut(2 * n);
        let (v, u) = rest.split_at_mut(n);
        for (group, functions) in self.scheme.functions.iter().enumerate() {
            if group == 0 {
                system.rate(y, v)?;
                known[..n].copy_from_slice(v);
            } else {
                let weights: Vec<f64> =
                    self.scheme.points[group - 1].iter().map(|w| h * w).collect();
                space.combine(&self.stages[..made * n], &weights, u, Store::Set);
                system.jacobian_times(y, u, &mut known[n..])?;
                space.combine(y, &[1.0], u, Store::Add);
                system.rate(u, v)?;
                space.subtract(known, &[1.0, 1.0], v);
            }
            if !v.iter().all(|value| value.is_finite()) {
                return Ok(false);
            }
            let functions: Vec<Function> =
                functions.iter().map(|&(k, part)| (k, part * h)).collect();
            let length = magnitude(v).map_or(0.0, |unit| 2.0 * unit * (n as f64).sqrt());
            // However small a vector is, one digit of its stages is asked for.
            let tolerance = (accuracy / length.max(f64::MIN_POSITIVE)).clamp(f64::EPSILON, 0.1);
            let limits = Limits { tolerance, iterations: MOST_PRODUCTS };
            let stages = &mut self.stages[made * n..][..functions.len() * n];
            let mut j = |v: &[f64], product: &mut [f64]| system.jacobian_times(y, v, product);
            if !arnoldi::apply(space, &mut j, &functions, v, stages, limits)?.converged {
                return Ok(false);
            }
            made += functions.len();
        }
        Ok(true)
    }

    /// h times a combination of the stages, into `result`.
    pub fn combine(&self, weights: [f64; STAGES], h: f64, result: &mut [f64], store: Store) {
        self.space.combine(&self.stages, &weights.map(|weight| h * weight), result, store);
    }
}
