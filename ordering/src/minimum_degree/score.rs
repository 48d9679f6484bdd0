//! The scores by which pivots are chosen. The fill score is that of Rothberg and Eisenstat, SIAM J.
//! Matrix Anal. Appl. 19 (1998).

/// What the next pivot minimizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Score {
    /// The weight of its neighbours.
    Degree,
    /// The fill that it makes outside its newest clique, for each row that it eliminates.
    MeanFill,
}

impl Score {
    /// For a variable of `weight` whose neighbours weigh `degree`, of which `clique` are known to
    /// be joined to one another.
    #[inline]
    pub(super) fn of(self, degree: u32, clique: u32, weight: u32) -> u64 {
        let (degree, clique) = (u64::from(degree), u64::from(clique.min(degree)));
        match self {
            Self::Degree => degree,
            Self::MeanFill => {
                let twice_fill = (degree - clique) * (degree + clique).saturating_sub(1);
                (twice_fill as f32 / (weight as f32).sqrt()) as u64
            }
        }
    }

    /// The same in floating point.
    #[inline(always)]
    pub(super) fn approximately(self, degree: u32, clique: u32, weight: u32) -> f32 {
        let (degree, clique) = (degree as i32 as f32, clique.min(degree) as i32 as f32);
        match self {
            Self::Degree => degree,
            Self::MeanFill => {
                (degree - clique) * (degree + clique - 1.0).max(0.0) / (weight as i32 as f32).sqrt()
            }
        }
    }

    /// Degrees are kept exact up to 1,024. Fills span twice the range and are rougher estimates.
    pub(super) fn precision(self) -> u32 {
        match self {
            Self::Degree => 9,
            Self::MeanFill => 5,
        }
    }
}
