//! What can be wrong with one file.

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

    /// For a fault in one of several files that are read as one.
    pub fn of(self, file: impl Display) -> Self {
        match self {
            Self::Unreadable(cause) => Self::Unreadable(format!("{file}: {cause}")),
            Self::Unsupported { cause, fix } => Self::Unsupported { cause: format!("{cause}: {file}"), fix },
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

    pub fn nifti() -> Self {
        Self::unsupported(
            "NIfTI volumes are not supported yet",
            "save each volume as slices, which stay in one split: tifffile.imwrite(\"case.tif\", \
             nibabel.load(\"case.nii.gz\").get_fdata(dtype=\"f4\").transpose(2, 1, 0), photometric=\"minisblack\")",
        )
    }

    pub fn dicom() -> Self {
        Self::unsupported(
            "DICOM files are not supported yet",
            "save each as an array, which keeps its depth: np.save(\"scan.npy\", pydicom.dcmread(\"scan.dcm\").pixel_array)",
        )
    }
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::unreadable(error.to_string().trim())
    }
}

/// A fault, with the file that has it.
pub type FileFault = (String, Fault);
