//! What can be wrong with one file.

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
}

impl Fault {
    pub fn unreadable(cause: impl Display) -> Self {
        Self::Unreadable(cause.to_string())
    }

    pub fn unsupported(cause: impl Display, fix: &'static str) -> Self {
        Self::Unsupported { cause: cause.to_string(), fix }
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
