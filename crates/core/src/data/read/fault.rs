//! What can be wrong with one file.

use crate::config::setting;
use crate::diagnostic::{Code, Diagnostic};
use std::fmt::Display;

/// Why a file gives no picture.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Unreadable(String),
    /// Recognised and sound, but not something that Surefoot reads.
    Unsupported {
        cause: String,
        fix: &'static str,
    },
    /// Its positions make no sense, or can't be compared with its partner's.
    Geometry {
        cause: String,
        fix: &'static str,
    },
    /// A mask that doesn't lie on its image.
    Misplaced {
        cause: String,
        has_same_shape: bool,
    },
    Machine(MachineFault),
}

/// No fault of the file's, and so never a reason to leave it out.
#[derive(Clone, Debug, PartialEq)]
pub enum MachineFault {
    Memory,
    Cache(String),
}

impl MachineFault {
    pub fn diagnostic(&self, file: &str) -> Diagnostic {
        match self {
            Self::Memory => Diagnostic::error(Code::Memory, "there isn't enough memory to read a file")
                .file(file)
                .help("free some memory, raise the limit that this process runs under, or pass a lower `--threads`"),
            Self::Cache(cause) => Diagnostic::error(Code::CannotWrite, format!("can't unpack into the cache: {cause}"))
                .file(file)
                .help("`surefoot cache clean` empties the cache, and the environment variable SUREFOOT_CACHE moves it"),
        }
    }
}

impl Fault {
    pub fn unreadable(cause: impl Display) -> Self {
        Self::Unreadable(cause.to_string())
    }

    pub fn unsupported(cause: impl Display, fix: &'static str) -> Self {
        Self::Unsupported { cause: cause.to_string(), fix }
    }

    pub fn geometry(cause: impl Display, fix: &'static str) -> Self {
        Self::Geometry { cause: cause.to_string(), fix }
    }

    /// For a fault in one of several files that are read as one.
    pub fn of(self, file: impl Display) -> Self {
        match self {
            Self::Unreadable(cause) => Self::Unreadable(format!("{file}: {cause}")),
            Self::Unsupported { cause, fix } => Self::Unsupported { cause: format!("{cause}: {file}"), fix },
            Self::Geometry { cause, fix } => Self::Geometry { cause: format!("{cause}: {file}"), fix },
            Self::Misplaced { cause, has_same_shape } => {
                Self::Misplaced { cause: format!("{file}: {cause}"), has_same_shape }
            }
            Self::Machine(_) => self,
        }
    }

    pub fn matlab() -> Self {
        Self::unsupported(
            "MATLAB files are not supported",
            "run this in the data folder, which saves each one's arrays beside it as .npz: \
             import glob, numpy, scipy.io; \
             a = lambda k, v: [p for i in v.items() for p in a(*i)] if isinstance(v, dict) \
             else [p for w in v for p in a(k, w)] if isinstance(v, list) else [(k, v)] * (numpy.ndim(v) > 1); \
             [numpy.savez(f[:-4], **dict(a(0, scipy.io.loadmat(f, simplify_cells=True)))) \
             for f in glob.glob(\"**/*.mat\", recursive=True)]",
        )
    }

    pub fn cache(cause: impl Display) -> Self {
        Self::Machine(MachineFault::Cache(cause.to_string()))
    }

    pub fn lfs_pointer() -> Self {
        Self::unsupported("this is a Git LFS pointer", "run `git lfs pull`")
    }

    /// For one file. Those of one cause can be merged.
    pub fn diagnostic(self, file: &str) -> Diagnostic {
        match self {
            Self::Unreadable(cause) => Diagnostic::error(Code::Unreadable, "a file can't be read")
                .findings([(file, cause)])
                .help("copy or export it again"),
            Self::Unsupported { cause, fix } => Diagnostic::error(Code::Unsupported, cause).file(file).help(fix),
            Self::Geometry { cause, fix } => Diagnostic::error(Code::Geometry, cause).file(file).help(fix),
            Self::Misplaced { cause, has_same_shape: true } => {
                Diagnostic::error(Code::Misplaced, "a mask and its image disagree on where they lie")
                    .findings([(file, cause)])
                    .note("this happens when a script saves the mask's array with a new header, such as np.eye(4)")
                    .fix("if the two arrays match voxel for voxel, set", [setting("data.mask_grid", "image")])
                    .fix("if the mask's header is right, set", [setting("data.mask_grid", "own")])
            }
            Self::Misplaced { cause, .. } => Diagnostic::error(Code::Misplaced, "a mask doesn't lie on its image")
                .findings([(file, cause)])
                .help("check that they are of one scan or scene, and export the mask again on the image's grid"),
            Self::Machine(fault) => fault.diagnostic(file),
        }
    }
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::unreadable(error.to_string().trim())
    }
}

/// A fault, with the file that has it.
pub type FileFault = (String, Fault);
