//! Where a file says that its pixels are: in a patient, on the Earth, or nowhere.

use super::volume::Grid;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Place {
    #[default]
    Nowhere,
    /// Its image holds the planes one below the other.
    Volume(Scan),
    /// The grid has one plane, and its positions are the projection's.
    Map(Grid, Projection),
}

/// What a volume's header says. It holds nothing about the patient.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scan {
    pub grid: Grid,
    pub is_ct: bool,
    /// A TIFF stack has a spacing at most.
    pub has_position: bool,
    /// NIfTI's qform and sform give different positions.
    pub has_two_positions: bool,
}

impl Scan {
    pub(super) fn new(grid: Grid) -> Self {
        Self { grid, is_ct: false, has_position: true, has_two_positions: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Projection {
    Epsg(u32),
    /// By a checksum of its parameters.
    Custom(u64),
    Unstated,
}

impl Projection {
    /// Longitude and latitude, which GeoJSON has unless it says otherwise.
    pub const DEGREES: Self = Self::Epsg(4326);

    pub fn contradicts(self, other: Self) -> bool {
        self != other && self != Self::Unstated && other != Self::Unstated
    }
}

impl Display for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Epsg(code) => write!(f, "EPSG:{code}"),
            Self::Custom(_) | Self::Unstated => f.write_str("a projection without an EPSG code"),
        }
    }
}

impl Place {
    /// `None` unless it is a volume's.
    pub fn volume(&self) -> Option<Grid> {
        self.scan().map(|scan| scan.grid)
    }

    pub(crate) fn scan(&self) -> Option<Scan> {
        if let Self::Volume(scan) = self { Some(*scan) } else { None }
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(..))
    }
}
